"""Order, batches, rates, outages and the findings that tell of them."""

import pytest
import standardwebhooks

from factbus.events.signatures import verify_webhook_batch
from factbus.features.webhooks.retry import MAX_FINDINGS_AN_HOUR, EndpointHealth
from tests.support.facts import an_event, eventually


def numbered(count):
    return [an_event(id=str(number)) for number in range(count)]


def order(receiver):
    return [int(event["ID"]) for event in receiver.events]


async def test_an_ordered_subscription_lets_nothing_overtake_a_retry_even_across_a_restart(
    server, subscribe, receiver, clock
):
    receiver.answers(200, 503, 200)
    hook = await subscribe(ordered=True)
    await server.owner.publish(*numbered(4))
    await hook.delivery(last_status="http_503")
    await server.restart()
    await server.owner.publish(an_event(id="4"))
    await hook.delivery(event_id="4", status="queued")
    assert order(receiver) == [0, 1]
    clock.advance(minutes=1)
    await hook.reaches(delivered=5)
    assert order(receiver) == [0, 1, 1, 2, 3, 4]


@pytest.mark.one_database
async def test_a_dead_letter_does_not_block_the_order_and_ordering_can_be_turned_off(owner, subscribe, receiver):
    receiver.decides(lambda request: {"0": 400, "2": 503}.get(request.json()["ID"], 200))
    hook = await subscribe(ordered=True)
    await owner.publish(*numbered(4))
    await hook.reaches(dead=1, delivered=1, lag=2)
    await hook.change(ordered=False)
    await hook.reaches(delivered=2, lag=1)
    assert order(receiver) == [0, 1, 2, 3]


@pytest.mark.one_database
async def test_batches_are_arrays_with_an_id_that_a_retry_keeps(owner, subscribe, receiver, clock):
    receiver.answers(503, 200)
    hook = await subscribe(batch_size=3, max_in_flight=1)
    await owner.publish(*numbered(7))
    await hook.reaches(delivered=4)
    clock.advance(minutes=1)
    await hook.reaches(delivered=7)

    batches = [verify_webhook_batch(request.body, request.headers, hook.secret) for request in receiver.requests]
    assert ["".join(event.id for event in batch) for batch in batches] == ["012", "345", "6", "012"]
    first, second, _, retry = receiver.requests
    assert first.headers["webhook-id"] == retry.headers["webhook-id"] != second.headers["webhook-id"]
    assert not {"x-olivares-event", "x-olivares-event-type"} & set(first.headers)
    standardwebhooks.Webhook(hook.secret).verify(first.body, dict(first.headers))


@pytest.mark.one_database
async def test_a_rate_limit_paces_requests_and_spends_no_attempts(owner, subscribe, receiver, clock):
    hook = await subscribe(rate_per_second=0.01)
    await owner.publish(*numbered(4))
    for sent in range(1, 5):
        await hook.reaches(delivered=sent)
        assert len(receiver.requests) == sent
        clock.advance(seconds=100)
    assert [found["attempts"] for found in await hook.deliveries()] == [1] * 4


@pytest.mark.one_database
@pytest.mark.parametrize("failure", [503, 401, 404])
async def test_a_held_endpoint_is_probed_through_a_day_long_outage_and_catches_up(
    server, subscribe, receiver, clock, failure
):
    receiver.answers(failure)
    hook = await subscribe(hold_on_outage=True, max_in_flight=4, retry_delays=["1m"])
    await server.owner.publish(*numbered(40))
    await hook.reaches(state="paused")
    await server.restart()
    for _ in range(12):
        sent = len(receiver.requests)
        await hook.reaches(state="paused", lag=40, dead=0)
        clock.advance(hours=2)
        await receiver.received(sent + 1)
    assert len(receiver.requests) < 40

    receiver.answers(200)

    async def caught_up():
        clock.advance(minutes=5)
        return (await hook.status())["delivered"] == 40

    await eventually(caught_up)
    await hook.reaches(state="ok", dead=0, lag=0)
    assert {found["attempts"] for found in await hook.deliveries()} == {1}


@pytest.mark.one_database
async def test_an_event_that_fails_alone_still_dies_on_a_held_endpoint(owner, subscribe, receiver, clock):
    receiver.decides(lambda request: 500 if request.json()["ID"] == "poison" else 200)
    hook = await subscribe(hold_on_outage=True, retry_delays=[])
    await owner.publish(an_event(id="poison"))
    assert (await hook.delivery(last_status="http_500"))["history"][0]["probe"]
    await owner.publish(an_event())
    await hook.reaches(delivered=1)
    clock.advance(minutes=1)
    await hook.reaches(dead=1, lag=0)


async def test_a_failing_endpoint_raises_two_findings_which_do_not_feed_on_themselves(owner, subscribe, receiver):
    receiver.answers(500)
    wanted = {"event_types": ["cost.sampled", "finding.reported"], "retry_delays": ["1ms"]}
    hooks = [await subscribe(**wanted) for _ in range(2)]
    await owner.publish(*numbered(5))
    for hook in hooks:
        await hook.reaches(dead=5 + 4, lag=0)
    findings = [(found["Payload"]["SubjectRef"], found["Payload"]["Kind"]) for found in await owner.events("finding.*")]
    assert sorted(findings) == [
        (hook.id, kind) for hook in hooks for kind in ("webhook_dead_letter", "webhook_failing")
    ]


@pytest.mark.one_database
async def test_an_endpoint_that_recovers_and_fails_again_is_reported_again(owner, subscribe, receiver):
    receiver.answers(500, 500, 200, 500)
    hook = await subscribe(max_in_flight=1)
    await owner.publish(*numbered(4))
    await hook.delivery(event_id="3", attempts=1)
    assert len(await owner.events("finding.reported")) == 2


def test_an_endpoint_that_flaps_cannot_flood_the_log():
    health, reported = EndpointHealth(), []
    for minute in range(1, 60):
        reported.append(health.should_report("failing", minute * 60 * 10**6))
        health.reported = ()
    assert sum(reported) == MAX_FINDINGS_AN_HOUR
    assert health.should_report("failing", 62 * 60 * 10**6)
