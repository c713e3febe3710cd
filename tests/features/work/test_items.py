"""A work item moves only as its table allows, and each move leaves one numbered event."""

import pytest

from factbus.features.work.api.lifecycles import FINAL, ITEM, OPEN
from tests.support.work import EVIDENCE, ITEMS, Worker, facts, person, refusal, refused, types

sqlite_only = pytest.mark.one_database

ARGUMENTS = {
    "item.assign": {"owner": "agent:bob"},
    "acceptance.add": {"statement": "It balances"},
    "acceptance.update": {"key": "spare", "statement": "It adds up"},
    "acceptance.evaluate": {"key": "spare", "state": "failed"},
    "decision.set": {"key": "fresh", "statement": "Go ahead"},
    "decision.supersede": {"key": "go-ahead", "statement": "Hold on"},
    "decision.revoke": {"key": "go-ahead"},
}


async def item_in(admin, status, done):
    """An item with this status, on which any command that the table allows can succeed."""
    id = await admin.draft(acceptance=[{"key": "spare", "statement": "It is tidy", "required": False}])
    await admin.decide(id)
    await admin.do(id, "dependency.add", depends_on=done[0])
    if status in {"failed", "canceled"}:
        await admin.do(id, {"failed": "item.fail", "canceled": "item.cancel"}[status], reason="No need")
    elif status != "draft":
        await admin.do(id, "item.ready")
    if status == "blocked":
        await admin.do(id, "item.block", reason="Not yet")
    if status in {"active", "review", "completed"}:
        await admin.lease(id)
        await admin.do(id, "acceptance.evaluate", key="spare", state="failed")
    if status in {"review", "completed"}:
        await admin.do(id, "item.submit", fence=1)
    if status == "completed":
        await admin.do(id, "item.complete")
    return id


async def completed(admin):
    id = await admin.ready()
    await admin.do(id, "item.submit", fence=(await admin.lease(id))["fence"])
    return (await admin.do(id, "item.complete"))["id"]


@sqlite_only
async def test_every_command_from_every_state_does_what_the_table_says(server, admin):
    done = [await completed(admin), await completed(admin)]
    arguments = ARGUMENTS | {"dependency.add": {"depends_on": done[1]}, "dependency.remove": {"depends_on": done[0]}}
    commands = [name for name in ITEM.moves if name != "item.create" and not name.startswith("lease.")]
    expected = {}
    for status in OPEN + FINAL:
        untouched = await admin.item(await item_in(admin, status, done))
        for command in commands:
            fields = {"reason": "For a test", **arguments.get(command, {})}
            if not ITEM.allows(status, command):
                error = (await refusal(admin.do(untouched["id"], command, **fields))).error
                assert error["code"] == "illegal_transition"
                assert f"is {status}" in error["message"]
                assert ", ".join(ITEM.commands_from(status)) in error["message"]
                continue
            fence = {"fence": 1} if command == "item.submit" else {}
            item = await admin.do(await item_in(admin, status, done), command, **fields, **fence)
            released = (status, command) == ("active", "item.assign")
            assert item["status"] == ("ready" if released else ITEM.after(status, command))
            expected[item["id"]] = command, ITEM.moves[command].event.removeprefix("work."), item["status"]
        assert await admin.item(untouched["id"]) == untouched
    told = {(it["work_item_id"], it["command"], it["type"], it["status"]) for it in await facts(server)}
    assert {(id, *move) for id, move in expected.items()} <= told


async def test_item_goes_from_draft_to_completed(server, admin, ada, editor):
    made = await admin.caller.post(ITEMS, json={"title": "Close the books", "acceptance": ["The totals agree"]})
    item = made.json()
    assert (made.status_code, made.headers["etag"]) == (201, '"1"')
    assert (item["status"], item["owner_epoch"], item["fence"]) == ("draft", 1, 0)
    id = item["id"]
    await admin.do(id, "item.ready")
    fence = (await ada.claim())["fence"]
    assert await refused(ada.do(id, "item.submit", fence=fence)) == (409, "criteria_pending")
    assert (await refusal(ada.do(id, "acceptance.evaluate", key="c1", state="passed"))).error["field"] == "evidence_ref"
    await ada.do(id, "acceptance.evaluate", key="c1", state="passed", fence=fence, **EVIDENCE)
    await ada.do(id, "item.submit", fence=fence)
    assert await refused(ada.do(id, "item.complete")) == (403, "forbidden")
    await editor.do(id, "item.complete")
    assert await refused(editor.do(id, "item.archive")) == (403, "forbidden")
    await admin.do(id, "item.archive")
    assert await refused(admin.do(id, "item.archive")) == (409, "illegal_transition")

    assert [(it["event_seq"], it["type"], it["status"]) for it in await facts(server)] == [
        (1, "item.created", "draft"),
        (2, "item.transitioned", "ready"),
        (3, "lease.acquired", "active"),
        (4, "acceptance.changed", "active"),
        (5, "item.transitioned", "review"),
        (6, "lease.ended", "review"),
        (7, "item.transitioned", "completed"),
        (8, "item.transitioned", "completed"),
    ]
    assert await admin.list("/work-items") == []
    assert len(await admin.list("/work-items", archived=True)) == 1


@sqlite_only
async def test_editor_cannot_complete_their_own_work_under_a_second_token(server, editor, ada):
    id = await editor.ready(acceptance=["The totals agree"])
    await editor.lease(id)
    await editor.do(id, "acceptance.evaluate", key="c1", state="passed", **EVIDENCE)
    await editor.do(id, "item.submit", fence=1)
    assert await refused((await person(server, "erin")).do(id, "item.complete")) == (403, "own_work")

    plain = await editor.ready()
    await ada.do(plain, "item.submit", fence=(await ada.lease(plain))["fence"])
    assert (await ada.do(plain, "item.complete"))["status"] == "completed"


async def test_waiver_lasts_as_long_as_its_decision(server, admin, ada, editor):
    id = await admin.ready(acceptance=[{"key": "tests", "statement": "The tests pass"}])
    await ada.lease(id)
    waive = {"key": "tests", "state": "waived"}
    assert await refused(ada.do(id, "acceptance.evaluate", **waive)) == (400, "invalid")
    assert await refused(ada.decide(id)) == (403, "forbidden")
    elsewhere = await editor.decide(await admin.draft())
    assert await refused(ada.do(id, "acceptance.evaluate", decision_id=elsewhere, **waive)) == (409, "no_decision")
    await ada.do(id, "acceptance.evaluate", decision_id=await editor.decide(id), **waive)
    await ada.do(id, "item.submit", fence=1)

    assert await refused(editor.decide(id)) == (409, "decision_exists")
    item = await editor.do(id, "decision.revoke", key="go-ahead", reason="It was a mistake")
    assert item["acceptance"][0]["state"] == "pending"
    assert types(await facts(server, command="decision.revoke")) == ["decision.recorded", "acceptance.changed"]
    assert await refused(editor.do(id, "item.complete")) == (409, "criteria_unmet")
    await editor.decide(id)
    await editor.do(id, "decision.supersede", key="go-ahead", statement="Hold on")
    history = [(it["operation"], it["effective"]) for it in await editor.list(f"/work-items/{id}/decisions")]
    assert history == [("set", False), ("revoke", False), ("set", False), ("supersede", True)]


async def test_dependencies_hold_an_item_back_and_never_form_a_cycle(admin):
    first, second, third = await admin.ready(), await admin.draft(), await admin.ready()
    await admin.do(second, "dependency.add", depends_on=first)
    added = await admin.do(third, "dependency.add", depends_on=second)
    assert added["status"] == "blocked"
    for other in (first, third):
        assert await refused(admin.do(first, "dependency.add", depends_on=other)) == (409, "dependency_cycle")
    assert await refused(admin.do(second, "item.ready")) == (409, "dependencies_unmet")
    assert await refused(admin.do(third, "item.unblock")) == (409, "dependencies_unmet")
    assert await refused(admin.do(third, "dependency.add", depends_on=second)) == (409, "dependency_exists")

    await admin.do(third, "dependency.remove", depends_on=second)
    assert await admin.list(f"/work-items/{third}/dependencies") == []
    await admin.do(third, "item.unblock")
    assert (await admin.do(third, "dependency.add", depends_on=second))["result_id"] == added["result_id"]

    await admin.do(first, "item.submit", fence=(await admin.lease(first))["fence"])
    await admin.do(first, "item.complete")
    assert (await admin.do(second, "item.ready"))["status"] == "ready"


@sqlite_only
async def test_agent_has_no_say_in_what_is_anothers(server, admin, ada, bob, editor):
    owned = await admin.ready(owner="ada", acceptance=["It balances"])
    assert await refused(bob.do(owned, "item.assign", owner="agent:bob")) == (403, "not_owner")
    for outsider in (bob, editor):
        assert await refused(outsider.do(owned, "item.cancel", reason="I say so")) == (403, "not_owner")
    await ada.do(owned, "item.update", priority=5)
    assert await refused(ada.do(owned, "acceptance.update", key="c1", required=False)) == (403, "forbidden")
    assert (await ada.do(owned, "item.cancel", reason="Not needed"))["status"] == "canceled"

    held = await admin.ready()
    await ada.lease(held)
    assert await refused(bob.do(held, "item.block", reason="I say so")) == (409, "lease_held")
    viewer, producer = Worker(await server.caller("viewer")), Worker(await server.caller("producer"))
    assert await refused(viewer.draft()) == await refused(producer.item(held)) == (403, "forbidden")
    stranger = Worker(await server.tenant("other"))
    assert await refused(stranger.item(held)) == await refused(stranger.do(held, "item.ready")) == (404, "not_found")


async def test_lists_are_filtered_and_paged(admin):
    workspace = "018f0000-0000-7000-8000-000000000001"
    ids = [await admin.draft(), await admin.ready(owner="agent:ada"), await admin.ready(workspace_id=workspace)]
    for query, expected in [
        ({"status": "ready,blocked"}, ids[:0:-1]),
        ({"owner": "agent:ada"}, [ids[1]]),
        ({"workspace_id": workspace}, [ids[2]]),
    ]:
        assert [item["id"] for item in await admin.list("/work-items", **query)] == expected
    page = await admin.get("/work-items", limit=2)
    assert [item["id"] for item in await admin.list("/work-items", cursor=page["cursor"])] == [ids[0]]
    assert (await refusal(admin.get("/work-items", status="redy"))).error["field"] == "status"


async def test_bad_input_names_its_field_and_changes_nothing(server, admin):
    for field, value in [
        ("title", " "),
        ("title", "a\x00b"),
        ("brief_md", "a\x00b"),
        ("brief_md", "é" * 40_000),
        ("priority", 10**30),
        ("owner", "nobody"),
        ("owner", "team:red"),
        ("owner", "session:unknown"),
        ("workspace_id", "main"),
        ("acceptance", ["It works"] * 51),
        ("titel", "Misspelt"),
    ]:
        error = await refusal(admin.post("/work-items", **{"title": "A title", field: value}))
        assert (error.status in {400, 413}, error.error["field"]) == (True, field)
    id = await admin.ready()
    for command, field in [("item.finish", "command"), ("item.block", "reason"), ("item.assign", "owner")]:
        error = await refusal(admin.do(id, command))
        assert (error.status, error.error["field"]) == (400, field)
    assert (await refusal(admin.item("no%00such"))).status in {400, 404}
    assert len(await facts(server)) == 2
