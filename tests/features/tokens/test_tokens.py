from hashlib import sha256

import pytest

from factbus.features.tokens.tenants import recover_owner
from tests.support.facts import an_event


async def test_a_token_is_shown_once_stored_hashed_and_put_on_the_record(server):
    issued = await server.owner.ok("POST", "/v1/tokens", {"name": "ci", "role": "producer"})
    await server.using(issued["token"]).publish(an_event())
    [listed] = [it for it in (await server.owner.ok("GET", "/v1/tokens"))["items"] if it["id"] == issued["id"]]
    assert "token" not in listed
    assert listed["last_seen_at"]
    assert (await server.owner.events("admin.recorded"))[-1]["Payload"]["subject_id"] == issued["id"]
    assert not [file for file in server.data.glob("factbus.db*") if issued["token"].encode() in file.read_bytes()]


async def test_a_revoked_or_expired_token_is_refused(server, clock):
    revoked, brief = await server.caller("viewer"), await server.caller("viewer", expires_in_seconds=60)
    assert [(await it.get("/v1/events")).status_code for it in (revoked, brief)] == [200, 200]
    await server.owner.ok("DELETE", f"/v1/tokens/{revoked.token_id}")
    clock.advance(seconds=61)
    assert [(await it.get("/v1/events")).status_code for it in (revoked, brief)] == [401, 401]


async def test_another_services_spool_is_handed_over_only_once_its_token_has_expired(server, clock):
    old = await server.caller("producer", name="billing", expires_in_seconds=60)
    new = await server.caller("producer", name="search")
    asked = {"fingerprints": [sha256(old.token.encode()).hexdigest()[:16]]}
    assert await new.ok("POST", "/v1/tokens/predecessors", asked) == {"fingerprints": []}
    clock.advance(seconds=61)
    assert await new.ok("POST", "/v1/tokens/predecessors", asked) == asked


async def test_a_token_holds_no_more_than_its_maker(server):
    admin = await server.caller("admin", user="ada", expires_in_seconds=3600)

    async def status(**fields):
        return (await admin.post("/v1/tokens", json={"name": "new", "role": "viewer", **fields})).status_code

    assert await status(role="owner") == 403
    assert await status(user="grace") == 403
    assert await status(system_permissions=["system:read"]) == 403
    made = await admin.ok("POST", "/v1/tokens", {"name": "mine", "role": "admin", "user": "ada"})
    assert made["expires_at"] == (await admin.ok("GET", f"/v1/tokens/{admin.token_id}"))["expires_at"]
    first = (await admin.ok("GET", "/v1/tokens", limit=1))["items"][0]
    assert (await admin.delete(f"/v1/tokens/{first['id']}")).status_code == 403


async def test_a_token_keeps_its_makers_labels(server, cli):
    admin = (await cli("tokens", "create", "lead", "--role", "admin", "--label", "team=search")).out.strip()
    made = await cli("tokens", "create", "ci", "--role", "agent", "--label", "env=a=b", "--json", token=admin)
    principal = await server.services.authenticator.token(made.json["id"])
    assert principal.labels == made.json["labels"] == {"team": "search", "env": "a=b"}
    assert "env=a=b, team=search" in (await cli("tokens", "list")).out
    for wrong in ("team=other", "team", "password=hunter2hunter2"):
        refused = await cli("tokens", "create", "ci", "--role", "agent", "--label", wrong, token=admin)
        assert refused.code
        assert "label" in refused.err


async def test_only_the_first_owner_has_the_system_permissions_and_can_pass_them_on(server):
    acme = await server.tenant("acme")
    assert (await acme.post("/v1/tenants", json={"name": "more"})).status_code == 403
    assert (await acme.get("/metrics")).status_code == 403
    scraper = await server.caller("producer", system_permissions=["system:read"])
    assert "factbus_events_total" in (await scraper.get("/metrics")).text
    assert (await acme.get(f"/v1/tokens/{scraper.token_id}")).status_code == 404
    assert (await server.owner.post("/v1/tenants", json={"name": "acme"})).status_code == 409


@pytest.mark.one_database
@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"name": "x"}, "role"),
        ({"name": "x", "role": "root"}, "role"),
        ({"name": "x\x00", "role": "viewer"}, "name"),
        ({"name": "x", "role": "viewer", "expires_in": 5}, "expires_in"),
        ({"name": "x", "role": "viewer", "expires_in_seconds": 10**30}, "expires_in_seconds"),
    ],
)
async def test_a_bad_request_names_its_field(owner, body, field):
    answer = await owner.post("/v1/tokens", json=body)
    assert (answer.status_code, answer.json()["error"]["field"]) == (400, field)
    assert "regex" not in answer.text


@pytest.mark.one_database
@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b'{"name": "\\ud800"}', b"[" * 100_000, b"null"])
async def test_a_body_that_is_no_json_object_is_refused(owner, body):
    answer = await owner.post("/v1/tokens", content=body)
    assert (answer.status_code, answer.json()["error"]["code"]) == (400, "invalid")


async def test_the_master_key_recovers_an_owner_whether_or_not_the_server_runs(server):
    while_running = await recover_owner(server.settings)
    await server.stop()
    while_stopped = await recover_owner(server.settings)
    await server.restart()
    assert server.owner_token == while_stopped.token
    assert len((await server.using(while_running.token).ok("GET", "/v1/tokens"))["items"]) == 3
    assert (await server.owner.post("/v1/tokens/recover", json={"name": "default"})).status_code == 401


@pytest.mark.one_database
@pytest.mark.settings(rate_limit=0.01)
async def test_a_token_over_its_rate_is_told_when_to_return(server, clock):
    viewer = await server.caller("viewer")
    assert (await viewer.get("/v1/events")).status_code == 200
    refused = await viewer.get("/v1/events")
    assert refused.status_code == 429
    clock.advance(seconds=int(refused.headers["retry-after"]))
    assert (await viewer.get("/v1/events")).status_code == 200


async def test_revoking_lists_what_a_token_made_and_cascade_stops_it(server, cli, receiver):
    leaver, bystander = await server.caller("admin"), await server.caller("viewer")
    child = await leaver.ok("POST", "/v1/tokens", {"name": "child", "role": "admin"})
    as_child = server.using(child["token"])
    grandchild = await as_child.ok("POST", "/v1/tokens", {"name": "grandchild", "role": "viewer"})
    wanted = {"name": "out", "endpoint": receiver.url, "event_types": ["cost.sampled"]}
    subscription = await as_child.ok("POST", "/v1/m/eventing/subscriptions", wanted)
    assert (await as_child.delete(f"/v1/tokens/{leaver.token_id}?cascade=true")).status_code == 409
    await server.owner.ok("DELETE", f"/v1/tokens/{child['id']}")

    listed = (await cli("tokens", "revoke", leaver.token_id)).out
    assert all(text in listed for text in ("still works", grandchild["id"], subscription["id"], "--cascade"))
    assert (await server.using(grandchild["token"]).get("/v1/events")).status_code == 200

    stopped = (await cli("tokens", "revoke", leaver.token_id, "--cascade", "--json")).json
    assert {each["name"] for each in stopped["made"]} == {"grandchild", "out"}
    assert (await server.using(grandchild["token"]).get("/v1/events")).status_code == 401
    assert not (await server.owner.ok("GET", f"/v1/m/eventing/subscriptions/{subscription['id']}"))["enabled"]
    assert (await bystander.get("/v1/events")).status_code == 200
