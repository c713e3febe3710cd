"""A natural guess at a body is understood, and a wrong one is told what to write."""

import pytest

from tests.support.work import refusal, refused

pytestmark = pytest.mark.one_database


async def test_item_goes_its_whole_way_on_guesses(admin, ada):
    criteria = ["It builds", {"text": "It is fast", "required": False}, {"key": "tests"}]
    id = await admin.draft(description="The details", criteria=criteria, owner={"kind": "agent", "ref": "ada"})
    item = await admin.do(id, "ready")
    assert item["brief_md"] == "The details"
    assert [it["statement"] for it in item["acceptance"]] == ["It builds", "It is fast", "tests"]

    lease = await ada.call("POST", "/work-items/claim")
    assert lease["holder_sid"] == ada.caller.token_id
    for criterion in item["acceptance"]:
        evidence = {"evidence": "ci://run/7", "evidence_hash": "AB" * 32}
        await ada.do(id, "acceptance.evaluate", criterion_id=criterion["id"], status="passed", **evidence)
    await ada.do(id, "submit", fence=lease["fence"])
    assert (await admin.do(id, "complete"))["status"] == "completed"


async def test_priority_has_names(admin, ada):
    ids = {priority: await admin.ready(priority=priority) for priority in ("low", None, 5, "high", "p0")}
    assert [(await ada.claim())["work_item_id"] for _ in ids] == list(ids.values())[::-1]


async def test_refusal_teaches_the_right_form(admin):
    id = await admin.draft()
    for command, field, lesson in [
        (admin.draft(due="today"), "due", "{title, brief_md?, priority?"),
        (admin.draft(priority="soon"), "priority", "urgent"),
        (admin.draft(owner={"kind": "agent"}), "owner.ref", "{kind, ref}"),
        (admin.draft(acceptance=[{"text": "One", "statement": "Two"}]), "acceptance[0].text", "given too"),
        (admin.draft(workspace_id="main"), "workspace_id", "a UUID"),
        (admin.do(id, "start"), "command", "item.ready"),
        (admin.do(id, "lease.acquire"), "command", "/lease/acquire"),
        (admin.do(id, "dependency.add"), "depends_on", "missing"),
    ]:
        error = (await refusal(command)).error
        assert (error["code"], error["field"]) == ("invalid", field)
        assert lesson in error["message"] + error["hint"]


async def test_admin_who_names_a_lease_does_not_end_its_successor(admin, ada, bob):
    id = await admin.ready()
    await ada.lease(id)
    await ada.lease(id, "release", fence=1)
    await bob.lease(id)
    for command, named in ("revoke", {"fence": 1}), ("revoke", {"holder_sid": ada.sid}), ("takeover", {"fence": 1}):
        assert await refused(admin.lease(id, command, reason="It hangs", **named)) == (409, "stale_fence")
    assert (await admin.lease(id, "revoke", reason="It hangs", fence=3, holder_sid=bob.sid))["status"] == "blocked"
