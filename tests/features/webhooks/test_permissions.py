"""What a subscription may read, and who may steer one."""

import pytest

from tests.features.webhooks.conftest import EVENTING
from tests.support.facts import an_event

POLICIES = "/v1/m/governance/policies"

pytestmark = pytest.mark.one_database


async def forbid(owner, action, when):
    cedar = f'forbid (principal, action == Action::"{action}", resource) when {{ {when} }};'
    return await owner.ok("POST", POLICIES, {"name": "rule", "spec": {"cedar": cedar}})


async def test_a_type_that_the_role_may_not_read_is_shown_as_denied(owner, subscribe, receiver):
    hook = await subscribe(event_types=["edge.observed"])
    assert hook.answer["left_out"] == ["edge.observed"]
    await owner.publish(an_event("edge.observed"))
    denied = await hook.delivery(status="denied", last_status="rbac_denied", attempts=0)
    assert "accessgraph:read" in denied["reason"]
    assert not receiver.requests

    await hook.change(role="auditor")
    await owner.ok("POST", f"{EVENTING}/deliveries/{denied['id']}/redeliver")
    await hook.reaches(delivered=1, denied=0)


async def test_a_new_policy_or_a_lower_role_stops_what_is_already_queued(owner, subscribe, receiver, clock):
    receiver.answers(503, 503, 503, 200)
    hook = await subscribe(event_types=["cost.sampled", "edge.observed"], role="auditor", max_in_flight=1)
    await owner.publish(an_event(source="secret"), an_event("edge.observed"), an_event(id="allowed"))
    await hook.delivery(event_id="allowed", attempts=1)
    await hook.change(role="viewer")
    await forbid(owner, "finops:spend:read", 'principal.kind == "subscription" && resource.source == "secret"')
    clock.advance(minutes=1)
    await hook.reaches(denied=2, delivered=1)
    assert [found["last_status"] for found in await hook.deliveries()] == ["policy_denied", "rbac_denied", "http_200"]
    assert len(receiver.requests) == 4


async def test_a_subscription_stays_under_the_policies_that_limit_its_maker(server, subscribe, receiver):
    await forbid(server.owner, "finops:spend:read", 'principal.name == "editor"')
    hook = await subscribe(by=await server.caller("editor"))
    await server.owner.publish(an_event())
    await hook.delivery(last_status="policy_denied")


async def test_redirecting_a_subscription_brings_the_editors_policies_with_it(server, subscribe, receiver):
    await forbid(server.owner, "finops:spend:read", 'principal.name == "editor" && resource.source == "secret"')
    hook = await subscribe()
    await (await server.caller("editor")).ok("PATCH", hook.path, {"endpoint": f"{receiver.url}/mine"})
    await server.owner.publish(an_event(source="secret"))
    await hook.delivery(last_status="policy_denied")


async def test_nobody_steers_a_subscription_that_may_read_more_than_they_may(server, subscribe, receiver):
    hook = await subscribe()
    await forbid(server.owner, "finops:spend:read", 'principal.name == "admin"')
    limited = await server.caller("admin")
    for method, path, body in [
        ("PATCH", "", {"enabled": False}),
        ("PUT", "", hook.answer),
        ("DELETE", "", None),
        ("POST", "/rotate-secret", None),
        ("POST", "/replay", {"from_seq": 1}),
        ("POST", "/redeliver", None),
        ("POST", "/test", None),
    ]:
        assert (await limited.request(method, hook.path + path, json=body)).status_code == 403, path
    assert (await limited.ok("GET", hook.path))["endpoint"] == receiver.url.removesuffix("/hook")


async def test_roles_and_tenants_bound_every_route(server, subscribe, receiver):
    hook = await subscribe()
    await server.owner.publish(an_event())
    delivery = f"{EVENTING}/deliveries/{(await hook.delivery(status='delivered'))['id']}"
    viewer, editor, stranger = (
        await server.caller("viewer"),
        await server.caller("editor"),
        await server.tenant("other"),
    )
    wanted = {"name": "mine", "endpoint": receiver.url, "event_types": ["*"]}

    assert (await viewer.post(f"{EVENTING}/subscriptions", json=wanted)).status_code == 403
    assert (await editor.post(f"{EVENTING}/subscriptions", json=wanted | {"role": "admin"})).status_code == 403
    assert (await editor.patch(hook.path, json={"role": "admin"})).status_code == 403
    assert (await editor.post(f"{hook.path}/replay", json={"from_seq": 1})).status_code == 403
    assert (await editor.post(f"{delivery}/redeliver")).status_code == 403
    assert "/hook" not in (await viewer.get(f"{EVENTING}/subscriptions")).text
    assert (await editor.ok("GET", hook.path))["endpoint"] == receiver.url

    for path in hook.path, delivery, f"{EVENTING}/deliveries?subscription={hook.id}":
        assert (await stranger.get(path)).status_code == 404
    assert (await stranger.post(f"{delivery}/redeliver")).status_code == 404
    for path in "subscriptions", "deliveries":
        assert (await stranger.ok("GET", f"{EVENTING}/{path}"))["items"] == []
    await stranger.publish(an_event())
    await server.owner.publish(an_event())
    await hook.reaches(delivered=2, lag=0)
    assert {event["Tenant"] for event in receiver.events} == {"default"}
