"""An event's way from the log to a receiver, with its retries and dead letters."""

import asyncio
from datetime import datetime

import pytest
import standardwebhooks
import stripe

from factbus.events.signatures import WebhookRejectedError, new_secret, verify_webhook
from factbus.features.webhooks.subscription_store import read_progress
from tests.features.webhooks.conftest import EVENTING
from tests.support.facts import an_event
from tests.support.receiver import answer, hang, reset

LADDER_SECONDS = [30, 120, 600, 1800, 3600, 7200, 14_400, 28_800]


def wait_after_last_attempt(delivery):
    return (
        datetime.fromisoformat(delivery["next_attempt_at"]) - datetime.fromisoformat(delivery["history"][-1]["at"])
    ).total_seconds() - delivery["history"][-1]["duration_ms"] / 1000


async def test_an_event_arrives_over_tls_signed_both_ways(server, subscribe, tls_receiver, authority):
    await server.restart(ca_file=authority.file)
    await server.owner.publish(an_event(id="before"))
    hook = await subscribe(endpoint=tls_receiver.url)
    await server.owner.publish(an_event("finding.reported"), an_event(id="cost.1"))

    [request] = await tls_receiver.received(1)
    assert request.json() == (await server.owner.events("cost.sampled"))[-1]
    assert stripe.WebhookSignature.verify_header(
        request.body.decode(), request.headers["X-Olivares-Signature"], hook.secret, 300
    )
    assert standardwebhooks.Webhook(hook.secret).verify(request.body, dict(request.headers))["ID"] == "cost.1"
    assert verify_webhook(request.body, request.headers, hook.secret).payload.cost_micro_usd == 8100

    delivery = await hook.delivery(status="delivered")
    assert request.headers["X-Olivares-Event"] == delivery["event_id"] == "cost.1"
    assert request.headers["X-Olivares-Event-Type"] == delivery["event_type"] == "cost.sampled"
    assert request.headers["X-Olivares-Delivery"] == delivery["id"]
    assert (delivery["origin"], delivery["attempts"], delivery["last_status"]) == ("live", 1, "http_200")


@pytest.mark.one_database
async def test_three_subscriptions_get_one_request_each_and_none_more_after_a_restart(server, subscribe, receiver):
    hooks = [await subscribe() for _ in range(3)]
    await server.owner.publish(an_event())
    await receiver.received(3)
    await server.restart()
    await server.owner.publish(an_event())
    for hook in hooks:
        await hook.reaches(delivered=2, lag=0)
        assert [delivery["attempts"] for delivery in await hook.deliveries()] == [1, 1]
    assert len(receiver.requests) == 6


async def test_a_delivery_climbs_the_whole_ladder_under_one_id_then_dies(owner, subscribe, receiver, clock):
    receiver.answers(503, 408, 425, 429, 500, reset, reset, 599)
    hook = await subscribe()
    await owner.publish(an_event())
    for attempts, step in enumerate(LADDER_SECONDS, start=1):
        delivery = await hook.delivery(attempts=attempts, status="queued")
        assert 0.8 * step - 0.01 <= wait_after_last_attempt(delivery) <= 1.2 * step + 0.01
        clock.advance(seconds=step * 1.2)

    dead = await hook.delivery(status="dead")
    assert (dead["attempts"], dead["next_attempt_at"]) == (9, None)
    assert [attempt["status"] for attempt in dead["history"]][4:7] == ["http_500", "network", "http_599"]
    assert {request.headers["X-Olivares-Delivery"] for request in receiver.requests} == {dead["id"]}
    assert len({request.body for request in receiver.requests}) == 1


@pytest.mark.one_database
async def test_any_other_refusal_is_final(owner, subscribe, receiver):
    statuses = [301, 307, 400, 401, 403, 404, 413, 422]
    receiver.decides(lambda request: answer(int(request.json()["ID"]), location=receiver.url))
    hook = await subscribe()
    await owner.publish(*(an_event(id=str(status)) for status in statuses))
    await hook.reaches(dead=len(statuses), lag=0)
    assert [found["last_status"] for found in await hook.deliveries()] == [f"http_{status}" for status in statuses]
    assert len(receiver.requests) == len(statuses)


@pytest.mark.one_database
@pytest.mark.parametrize(("asked", "honoured"), [(3, 3), (86_400, 3600)])
async def test_retry_after_is_honoured_up_to_a_ceiling(owner, subscribe, receiver, clock, asked, honoured):
    receiver.answers(answer(429, retry_after=asked), 200)
    hook = await subscribe(retry_delays=["10ms"])
    await owner.publish(an_event())
    assert wait_after_last_attempt(await hook.delivery(attempts=1)) == pytest.approx(honoured, abs=0.01)
    clock.advance(seconds=honoured)
    await hook.reaches(delivered=1)


@pytest.mark.one_database
async def test_a_silent_receiver_times_out_and_the_status_says_what_is_waiting(owner, subscribe, receiver):
    receiver.answers(hang)
    hook = await subscribe(timeout_seconds=0.1)
    [result] = await owner.publish(an_event())
    delivery = await hook.delivery(last_status="timeout")
    assert delivery["history"][0]["duration_ms"] >= 90
    status = await hook.reaches(state="failing", lag=1)
    assert (status["oldest_waiting"]["event_id"], status["last_error"]["status"]) == (result["id"], "timeout")


async def test_a_rotated_secret_signs_the_retry_that_was_already_queued(server, subscribe, receiver, clock):
    receiver.answers(500, 200)
    hook = await subscribe()
    await server.owner.publish(an_event())
    await hook.delivery(attempts=1)
    await server.restart()
    supplied = new_secret()
    assert (await hook.do("rotate-secret", secret=supplied))["secret"] == supplied
    clock.advance(minutes=1)

    first, retry = await receiver.received(2)
    assert first.body == retry.body
    verify_webhook(retry.body, retry.headers, supplied)
    with pytest.raises(WebhookRejectedError):
        verify_webhook(retry.body, retry.headers, hook.secret)
    assert (await hook.do("rotate-secret"))["secret"] not in (supplied, hook.secret)


async def test_dead_letters_are_kept_and_redelivered_singly_or_in_bulk(owner, subscribe, receiver, monkeypatch):
    monkeypatch.setattr("factbus.features.webhooks.delivery_store.ROWS_PER_WRITE", 2)
    receiver.answers(400)
    hook = await subscribe()
    await owner.publish(*(an_event() for _ in range(6)))
    await hook.reaches(dead=6)
    page = await owner.ok("GET", f"{EVENTING}/dead-letters", limit=4)
    rest = await owner.ok("GET", f"{EVENTING}/dead-letters", cursor=page["cursor"])
    ids = [letter["id"] for letter in page["items"] + rest["items"]]
    assert (len(set(ids)), page["has_more"], rest["has_more"]) == (6, True, False)

    receiver.answers(200)
    assert (await owner.post(f"{EVENTING}/deliveries/{ids[0]}/redeliver")).status_code == 202
    await hook.reaches(dead=5, delivered=1)
    assert await hook.do("redeliver") == {"queued": 5}
    await hook.reaches(dead=0, delivered=6, lag=0)
    assert sorted(request.headers["X-Olivares-Delivery"] for request in receiver.requests) == sorted(ids * 2)
    assert [attempt["status"] for attempt in (await hook.delivery())["history"]] == ["http_400", "http_200"]


@pytest.mark.one_database
async def test_a_disabled_subscription_waits_then_catches_up(owner, subscribe, receiver):
    hook = await subscribe(enabled=False)
    await owner.publish(*(an_event() for _ in range(3)), an_event("finding.reported"))
    await hook.reaches(state="disabled", lag=3)
    waiting = await hook.delivery(status="queued")
    assert (await owner.post(f"{EVENTING}/deliveries/{waiting['id']}/redeliver")).status_code == 409
    assert not receiver.requests
    await hook.change(enabled=True)
    await hook.reaches(state="ok", lag=0, delivered=3, oldest_waiting=None)
    assert len(receiver.requests) == 3


@pytest.mark.one_database
async def test_an_address_that_becomes_forbidden_is_recorded_and_not_tried_for_ever(server, subscribe, receiver):
    hook = await subscribe(enabled=False, retry_delays=["1ms", "1ms"], hold_on_outage=True)
    await server.owner.publish(an_event())
    await server.restart(allow_endpoint=())
    await hook.change(enabled=True)
    dead = await hook.delivery(status="dead", attempts=3, last_status="address_refused")
    assert "--allow-endpoint" in dead["reason"]
    assert (await hook.do("test"))["outcome"] == "address_refused"
    assert receiver.connections == 0


@pytest.mark.one_database
async def test_a_hanging_endpoint_holds_only_its_own_connections_and_can_be_deleted(
    server, subscribe, receiver, start_receiver
):
    hanging = await start_receiver()
    hanging.answers(hang)
    stuck = await subscribe(endpoint=hanging.url, max_in_flight=4, timeout_seconds=120)
    healthy = await subscribe(batch_size=100)
    await server.owner.publish(*(an_event() for _ in range(5000)))
    await healthy.reaches(delivered=5000)
    await stuck.reaches(lag=5000)
    await stuck.delivery(status="delivering")
    assert hanging.connections == 4
    saved = await server.services.store.read(lambda tx: read_progress(tx, stuck.id))
    assert saved.waiting < 1100  # the rest of its backlog is the log itself

    await server.owner.ok("DELETE", stuck.path)
    await server.restart()
    await server.owner.publish(an_event())
    await healthy.reaches(delivered=5001)
    assert (await server.owner.ok("GET", f"{EVENTING}/deliveries", status="queued"))["items"] == []
    assert hanging.connections == 4


async def test_only_the_latest_delivered_rows_are_kept_but_every_dead_letter_is(
    owner, subscribe, receiver, monkeypatch
):
    monkeypatch.setattr("factbus.features.webhooks.delivery_store.KEPT_HISTORY", 4)
    monkeypatch.setattr("factbus.features.webhooks.delivery_store.PRUNE_EVERY", 4)
    receiver.answers(400, 200)
    hook = await subscribe(max_in_flight=1)
    await owner.publish(an_event())
    for total in 4, 8, 12:
        results = await owner.publish(*(an_event() for _ in range(4)))
        await hook.reaches(delivered=total)
    assert [found["event_id"] for found in await hook.deliveries(status="delivered")] == [r["id"] for r in results]
    assert len(await hook.deliveries(status="dead")) == 1


@pytest.mark.one_database("postgres")
async def test_two_servers_share_the_subscriptions_and_one_takes_over_from_the_other(
    server, start_server, subscribe, receiver
):
    other = await start_server()
    hooks = [await subscribe(by=other.using(server.owner_token)) for _ in range(4)]
    await asyncio.gather(*(at.using(server.owner_token).publish(an_event()) for at in (server, other)))
    await receiver.received(8)
    secrets = {hook.id: (await server.owner.ok("POST", f"{hook.path}/rotate-secret"))["secret"] for hook in hooks}
    await server.owner.publish(an_event())
    for request in (await receiver.received(12))[8:]:
        verify_webhook(request.body, request.headers, secrets[request.headers["X-Olivares-Delivery"].split("_")[0]])

    await server.stop()
    await other.using(server.owner_token).publish(an_event())
    for hook in hooks:
        await hook.reaches(delivered=4, lag=0)
    assert len(receiver.requests) == 16


@pytest.mark.one_database
async def test_metrics_count_requests_and_show_each_subscriptions_lag(owner, subscribe, receiver):
    receiver.answers(200, 400, 503)
    hook = await subscribe(max_in_flight=1)
    await owner.publish(*(an_event() for _ in range(3)))
    await hook.delivery(last_status="http_503")
    lines = (await owner.get("/metrics")).text.splitlines()
    assert 'factbus_webhook_requests_total{outcome="http_2xx",tenant="default"} 1.0' in lines
    for name in "lag", "dead_letters", "failing":
        assert f'factbus_webhook_{name}{{subscription="{hook.id}",tenant="default"}} 1.0' in lines
