"""Each form does what the API would, and a refusal keeps what was typed."""

import asyncio
import html
import re

import pytest
from standardwebhooks import Webhook

from tests.support.approvals import add_policy, ask, read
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
    refused = await viewer.get("/console/spend")
    assert (refused.status_code, "The policy “abac” forbids" in refused.text) == (403, True)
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


async def test_a_form_that_is_sent_twice_without_scripts_is_carried_out_once(console, owner, receiver):
    for address, listed, fields in [
        ("/console/webhooks/new/save", SUBSCRIPTIONS, {"endpoint": receiver.url, "event_types": "*"}),
        ("/console/settings/tokens/create", "/v1/tokens", {"role": "viewer"}),
    ]:
        assert (await console.submit(address, nonce="n", **fields)).status_code == 400
        answers = await asyncio.gather(*(console.submit(address, nonce="n", name="twice", **fields) for _ in range(2)))
        assert sorted(answer.status_code for answer in answers) == [200, 409]
        assert [each["name"] for each in (await owner.ok("GET", listed))["items"]].count("twice") == 1


async def test_an_error_names_fields_and_permissions_as_the_page_does(server, console, visit, receiver):
    def said(answer):
        return html.unescape(re.search(r'role="alert">.*?<(?:b|h2)>(.*?)<', answer.text, re.DOTALL)[1])

    typed = {"name": "a", "endpoint": receiver.url, "event_types": "*"}
    for wrong, message in [
        ({"max_in_flight": "many"}, "“Requests at once” must be a whole number."),
        ({"rate_per_second": "0"}, "“Requests a second” must be at least 0.001."),
        ({"event_types": ","}, "“Event types” is required."),
        ({"name": ""}, "“Name” is required."),
        ({"auth_type": "basic"}, "“Credential” is required when “Authentication” is basic."),
    ]:
        assert said(await console.submit("/console/webhooks/new/save", **typed | wrong)) == message
    spec = '{\n"match": {},\n}'
    refused = await console.submit("/console/settings/policies/new/save", kind="approval", name="a", spec=spec)
    assert said(refused) == "This is not valid JSON, at line 3."
    viewer = await visit((await server.caller("viewer")).token)
    assert "does not have the permission “Read the access map" in said(await viewer.get("/console/access"))


async def test_a_save_says_so_when_it_clears_the_credential(console, subscribe, receiver):
    id = await subscribe(auth_type="bearer", auth_value="old")
    moved = {"name": "a", "endpoint": f"{receiver.url}2", "event_types": "*", "auth_type": "bearer"}
    assert "its credential was cleared" in (await console.submit(f"/console/webhooks/{id}/edit/save", **moved)).text


async def test_a_policy_that_changed_since_it_was_opened_is_not_deleted(console, owner):
    id = await add_policy(owner, {"action": "Bash"})
    address = f"/v1/m/governance/policies/{id}"
    await owner.ok("PUT", address, {"name": "theirs", "kind": "approval", "spec": {"match": {}}})
    assert (await console.submit(f"/console/settings/policies/{id}/delete", version=1)).status_code == 409
    assert (await owner.ok("GET", address))["name"] == "theirs"


async def test_controls_that_the_server_would_refuse_are_not_offered(server, visit, owner):
    await add_policy(owner, {"action": "refund"}, approvers=["group:finance"])
    agent = await server.caller("agent", agent="deployer", user="Dana")
    own, refund, usual = [await ask(agent, **each) for each in ({"risk_tier": "critical"}, {"action": "refund"}, {})]
    dana = await visit((await server.caller("admin", user="dana")).token)
    assert re.findall(r"/approvals/([^/]+)/decide", await dana.page("/console/approvals")) == [usual["id"]]
    assert "its agent's own user" in await dana.read(f"/console/approvals/{own['id']}")
    made = await (await visit(server.owner_token)).submit(
        "/console/settings/tokens/create", name="fay", role="approver", user="fay", groups="on-call, finance"
    )
    assert "/decide" in await (await visit(shown_once(made, "fb_"))).page(f"/console/approvals/{refund['id']}")

    await add_policy(owner, {"action": "deploy"}, effect="deny")
    assert re.findall(r'name="decision" value="(\w+)"', await dana.page("/console/approvals")) == ["reject"]

    assert "Person Nobody dana Agent" in await dana.read("/console/settings/tokens")
    nameless = await visit((await server.caller("admin")).token)
    assert 'name="user"' not in await nameless.page("/console/settings/tokens")
