"""Making and changing subscriptions."""

import pytest

from factbus.events.signatures import verify_webhook
from tests.features.webhooks.conftest import EVENTING

WRONG = [
    ("name", {"name": "a\x00b"}),
    ("endpoint", {"endpoint": "not a url"}),
    ("event_types", {"event_types": []}),
    ("event_types", {"event_types": ["cost.sample"]}),
    ("event_types", {"event_types": ["wrok.*"]}),
    ("role", {"role": "king"}),
    ("secret", {"secret": "short"}),
    ("retry_delays", {"retry_delays": ["soon"]}),
    ("timeout_seconds", {"timeout_seconds": 0}),
    ("max_in_flight", {"max_in_flight": 10**30}),
    ("batch_size", {"batch_size": 10, "format": "slack"}),
    ("auth_type", {"auth_value": "token"}),
    ("auth_value", {"auth_type": "bearer"}),
    ("auth_value", {"auth_type": "bearer", "auth_value": "a\r\nX-Other: b"}),
    ("auth_header_name", {"auth_type": "header", "auth_value": "a", "auth_header_name": "X-Olivares-Event"}),
    ("ordred", {"ordred": True}),
]


async def test_a_wrong_field_is_refused_by_name_and_changes_nothing(owner, subscribe, receiver):
    hook = await subscribe()
    right = {"name": "hook", "endpoint": receiver.url, "event_types": ["cost.sampled"]}
    for field, wrong in WRONG:
        for method, path in ("POST", f"{EVENTING}/subscriptions"), ("PUT", hook.path), ("PATCH", hook.path):
            answer = await owner.request(method, path, json=right | wrong)
            assert (answer.status_code, answer.json()["error"].get("field")) == (400, field), (method, answer.text)
    [listed] = (await owner.ok("GET", f"{EVENTING}/subscriptions"))["items"]
    assert listed == {name: value for name, value in hook.answer.items() if name != "secret"}


@pytest.mark.one_database
async def test_patch_changes_what_it_names_and_put_resets_the_rest(owner, subscribe, receiver):
    hook = await subscribe(batch_size=5, ordered=True, retry_delays=["1s", 2.5])
    changed = await hook.change(batch_size=None, description="ours")
    assert (changed["batch_size"], changed["ordered"], changed["retry_delays"]) == (None, True, ["1s", 2.5])
    assert (await owner.ok("PUT", hook.path, changed | {"name": "renamed"}))["description"] == "ours"
    replaced = await owner.ok("PUT", hook.path, {"name": "a", "endpoint": receiver.url, "event_types": ["*"]})
    assert (replaced["ordered"], replaced["secret_hint"]) == (False, hook.answer["secret_hint"])

    assert (await owner.delete(hook.path)).status_code == 204
    assert (await owner.get(hook.path)).status_code == 404
    acts = [event["Payload"] for event in await owner.events("admin.recorded")]
    acts = [act for act in acts if act["subject_id"] == hook.id]
    assert [act["action"].partition(".")[2] for act in acts] == ["created", "updated", "updated", "updated", "deleted"]
    assert acts[1]["details"] == {"changed": "description,batch_size"}


@pytest.mark.one_database
async def test_secrets_are_in_no_later_answer_and_no_file(server, subscribe, receiver):
    hook = await subscribe(endpoint=f"{receiver.url}/canary-path", auth_type="bearer", auth_value="canary-token")
    answers = (await server.owner.get(hook.path)).text + (await server.owner.get("/v1/events")).text
    await server.stop()
    stored = b"".join(path.read_bytes() for path in server.data.rglob("*") if path.is_file())
    assert hook.secret not in answers
    assert "canary-token" not in answers
    assert hook.secret.encode() not in stored
    assert b"canary" not in stored


@pytest.mark.one_database
async def test_the_endpoint_gets_its_credential_until_its_url_changes(subscribe, receiver):
    hook = await subscribe(auth_type="bearer", auth_value="token")
    for change in [
        {"name": "renamed"},
        {"auth_type": "basic", "auth_value": "ann:pw"},
        {"auth_type": "header", "auth_header_name": "X-Api-Key", "auth_value": "key"},
        {"endpoint": f"{receiver.url}/other"},
    ]:
        changed = await hook.change(**change)
        await hook.do("test")
    given = [request.headers.get("authorization") or request.headers.get("x-api-key") for request in receiver.requests]
    assert given == ["Bearer token", "Basic YW5uOnB3", "key", None]
    assert changed["auth_type"] == "none"


@pytest.mark.one_database
async def test_a_test_is_signed_and_neither_stored_nor_retried(owner, subscribe, receiver):
    receiver.answers(204, 503)
    hook = await subscribe()
    results = [await hook.do("test") for _ in range(2)]
    assert [(result["delivered"], result["outcome"]) for result in results] == [(True, "http_204"), (False, "http_503")]
    request = receiver.requests[0]
    assert verify_webhook(request.body, request.headers, hook.secret).type == "eventing.test"
    assert await hook.deliveries() == await owner.events("eventing.*") == []


@pytest.mark.one_database
async def test_a_forbidden_address_is_refused_by_create_update_and_test(server, subscribe, receiver, start_receiver):
    forbidden = await start_receiver(host="127.0.0.2", port=receiver.port)
    addresses = ["127.0.0.1"]

    async def resolver(host):
        return addresses

    server.services.guard.resolver = resolver
    named = f"http://hooks.test:{receiver.port}/"
    hook = await subscribe(endpoint=named)
    addresses[:] = ["127.0.0.2"]

    for endpoint in forbidden.url, f"{named}other", f"http://[::ffff:127.0.0.2]:{receiver.port}/":
        wanted = {"name": "hook", "endpoint": endpoint, "event_types": ["*"]}
        for method, path in ("POST", f"{EVENTING}/subscriptions"), ("PUT", hook.path), ("PATCH", hook.path):
            assert (await server.owner.request(method, path, json=wanted)).json()["error"]["code"] == "address_refused"
    assert (await hook.do("test"))["outcome"] == "address_refused"
    assert forbidden.connections == 0


@pytest.mark.one_database
async def test_each_event_type_is_listed_with_its_permission(owner):
    listed = {entry["type"]: entry for entry in (await owner.ok("GET", f"{EVENTING}/event-types"))["event_types"]}
    assert listed["edge.observed"]["permission"] == "accessgraph:read"
    assert listed["audit.recorded"]["stability"] == "stable"
