"""Each form does what the API would, and a refusal keeps what was typed."""

import re

import pytest
from standardwebhooks import Webhook

from tests.support.approvals import ask, read
from tests.support.cli import run_cli
from tests.support.facts import an_event

pytestmark = pytest.mark.one_database

SUBSCRIPTIONS = "/v1/m/eventing/subscriptions"


def shown_once(answer, prefix):
    return re.search(rf"<pre>({prefix}[^<]+)</pre>", answer.text)[1]


async def test_a_subscription_is_made_tested_rotated_paused_replayed_and_deleted(console, owner, receiver):
    [earlier] = await owner.publish(an_event(id="earlier"))
    made = await console.submit("/console/webhooks/new/save", name="a", endpoint=receiver.url, event_types="cost.*")
    secret, page = shown_once(made, "whsec_"), re.search(r'data-address="([^"]*)"', made.text)[1]
    assert secret not in await console.page(page)

    assert "The test arrived" in (await console.submit(f"{page}/test")).text
    rotated = shown_once(await console.submit(f"{page}/rotate"), "whsec_")
    assert "Resume" in (await console.submit(f"{page}/switch")).text
    await console.submit(f"{page}/replay", from_seq=earlier["seq"])
    assert len(receiver.requests) == 1
    await console.submit(f"{page}/switch", enabled="true")
    test, replayed = await receiver.received(2)
    assert Webhook(secret).verify(test.body, dict(test.headers))["Type"] == "eventing.test"
    assert Webhook(rotated).verify(replayed.body, dict(replayed.headers))["ID"] == "earlier"

    await console.submit(f"{page}/delete")
    assert (await owner.ok("GET", SUBSCRIPTIONS))["items"] == []


async def test_a_refused_form_keeps_what_was_typed_and_marks_the_field(console, owner, receiver):
    typed = {"name": "Søren's", "endpoint": receiver.url, "event_types": "cost.sampled"}
    for field, value in [("event_types", "cost"), ("endpoint", "nowhere"), ("batch_size", "x"), ("retry_delays", "1")]:
        answer = await console.submit("/console/webhooks/new/save", **typed | {field: value})
        assert (answer.status_code, 'value="Søren&#39;s"' in answer.text) == (400, True)
        assert re.findall(r'name="(\w+)"[^>]* aria-invalid="true" value="(\w*)"', answer.text) == [(field, value)]
    assert (await owner.ok("GET", SUBSCRIPTIONS))["items"] == []


async def test_a_token_is_shown_once_and_revoking_it_ends_its_session(console, visit, owner):
    made = await console.submit("/console/settings/tokens/create", name="ana", role="viewer", expires_in_seconds=86400)
    token = shown_once(made, "fb_")
    ana, listed = await visit(token), (await owner.ok("GET", "/v1/tokens"))["items"][-1]
    assert (listed["role"], bool(listed["expires_at"])) == ("viewer", True)
    assert token not in await console.page("/console/settings/tokens")
    assert (await ana.submit("/console/settings/tokens/create", name="mine", role="viewer")).status_code == 403
    await console.submit("/console/settings/tokens/revoke", id=listed["id"])
    assert (await ana.get("/")).url.path == "/console/sign-in"


async def test_the_example_policies_can_be_saved_switched_off_and_deleted(server, console, visit, owner):
    viewer, policies = await visit((await server.caller("viewer")).token), "/console/settings/policies"
    specs = {}
    for kind in ("abac", "approval"):
        specs[kind] = re.search(r"(?:Cedar|JSON) (forbid.*;|{.*})", await console.read(f"{policies}/new?kind={kind}"))[
            1
        ]
        broken = await console.submit(f"{policies}/new/save?kind={kind}", kind=kind, name=kind, spec=specs[kind][:-9])
        assert (broken.status_code, 'aria-invalid="true"' in broken.text) == (400, True)
        await console.submit(f"{policies}/new/save", kind=kind, name=kind, spec=specs[kind], enabled="true")
    access, approval = (await owner.ok("GET", "/v1/m/governance/policies"))["items"]
    assert (await viewer.get("/console/spend")).status_code == 403
    assert "Spend" not in await viewer.read("/console/ledger")
    await console.submit(f"{policies}/{access['id']}/save", kind="abac", name="off", spec=specs["abac"])
    assert (await viewer.get("/console/spend")).status_code == 200
    assert "git push" not in (await console.submit(f"{policies}/{approval['id']}/delete")).text


async def test_two_people_decide_a_critical_request_and_a_latecomer_is_told_so(server, visit):
    agent = await server.caller("agent", agent="deployer")
    approval = await ask(agent, risk_tier="critical")
    dana, eli, fay = [await visit((await server.caller("approver", user=name)).token) for name in "def"]
    decide = f"/console/approvals/{approval['id']}/decide"
    assert "needs someone else" in (await dana.submit(decide, decision="approve")).text
    assert "Not on a Friday" in (await eli.submit(decide, decision="reject", note="Not on a Friday")).text
    late = await fay.submit(decide, decision="approve")
    assert (late.status_code, "Not on a Friday" in late.text) == (409, True)
    assert (await read(agent, approval))["status"] == "rejected"


async def test_an_export_verifies_with_the_command_that_the_page_gives(console, owner, tmp_path):
    await owner.publish(an_event(), an_event())
    key = re.search(r"factbus verify export.zip --key '(\S+)'", await console.read("/console/ledger"))[1]
    (tmp_path / "export.zip").write_bytes((await console.submit("/console/ledger/export", from_seq=2)).content)
    assert run_cli("verify", tmp_path / "export.zip", "--key", key).code == 0
    refused = await console.submit("/console/ledger/export", from_seq="soon")
    assert (refused.status_code, "not a whole number" in refused.text) == (400, True)
