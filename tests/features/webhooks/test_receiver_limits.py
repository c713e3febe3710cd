"""Receivers that limit their rate or their size, that are gone, or that say why they refuse."""

import asyncio
import json
from datetime import datetime
from uuid import UUID

import pytest

from factbus.features.webhooks import endpoint
from factbus.features.webhooks.refusals import MAX_EXCERPT_CHARACTERS, refusal_excerpt
from factbus.features.webhooks.retry import EndpointHealth
from tests.support.facts import an_event, eventually
from tests.support.receiver import answer


def numbered(count, start=0):
    return [an_event(id=str(number)) for number in range(start, start + count)]


async def findings(owner):
    return [(found["Payload"]["Kind"], found["Payload"]["SubjectRef"]) for found in await owner.events("finding.*")]


async def test_a_429_holds_the_whole_subscription_even_across_a_restart(server, subscribe, receiver, clock):
    receiver.answers(answer(429, retry_after=600))
    hook = await subscribe(max_in_flight=4)
    await server.owner.publish(*numbered(60))
    await hook.delivery(event_id="3", last_status="http_429")
    await server.restart()
    await server.owner.publish(*numbered(1, start=60))
    await hook.delivery(event_id="60", status="queued")
    until = datetime.fromisoformat((await hook.status())["throttled_until"])
    assert 560 < (until - clock.now()).total_seconds() <= 600
    assert len(receiver.requests) == 4

    clock.advance(seconds=600)  # still over its limit, which one request is enough to learn

    async def is_held_again():
        return ((await hook.status())["throttled_until"] or "") > clock.now().isoformat()

    await eventually(is_held_again)
    assert len(receiver.requests) == 5

    receiver.answers(200)
    clock.advance(seconds=600)
    await hook.reaches(delivered=61, dead=0, throttled_until=None)
    assert len(receiver.requests) == 66


def test_requests_at_once_grow_back_slowly_after_a_429():
    health, widths = EndpointHealth(), []
    health.throttle(0, 86_400)
    assert health.throttled_until_micros == 3600 * 10**6
    for _ in range(40):
        widths.append(health.width(3))
        health.succeeded(1)
    assert widths == [1] * 10 + [2] * 10 + [3] * 20


@pytest.mark.one_database
async def test_only_a_new_endpoint_ends_the_wait_early(owner, subscribe, receiver, start_receiver):
    receiver.answers(answer(429, retry_after=600))
    hook, other = await subscribe(max_in_flight=1), await start_receiver()
    await owner.publish(*numbered(3))
    await hook.delivery(last_status="http_429")
    await hook.change(description="Busy")
    await hook.delivery(event_id="2", status="queued")
    await hook.change(endpoint=other.url)
    await hook.reaches(delivered=2, throttled_until=None)
    assert len(receiver.requests) == 1


@pytest.mark.one_database
async def test_slack_gets_one_message_a_second_unless_told_otherwise(owner, subscribe, receiver):
    hook = await subscribe(format="slack")
    await owner.publish(*numbered(2))
    sent = [(await hook.delivery(event_id=id, status="delivered"))["history"][0]["at"] for id in "01"]
    assert (datetime.fromisoformat(sent[1]) - datetime.fromisoformat(sent[0])).total_seconds() > 0.5
    await hook.change(rate_per_second=1000)
    await owner.publish(*numbered(50, start=2))
    await hook.reaches(delivered=52)


async def test_a_410_disables_the_subscription_and_its_events_wait(cli, owner, subscribe, receiver, start_receiver):
    receiver.answers(answer(410, b"channel_is_archived"))
    hook, other = await subscribe(max_in_flight=2), await start_receiver()
    await owner.publish(*numbered(20))
    status = await hook.reaches(state="disabled", dead=2, lag=18)
    assert status["last_error"]["reason"] == "The endpoint said: channel_is_archived"
    assert await findings(owner) == [("webhook_disabled", hook.id)]
    assert "Its endpoint is gone" in (await cli("subscriptions", "show", "hook")).err

    await hook.change(enabled=True)
    await hook.reaches(state="disabled", dead=4)
    await hook.change(endpoint=other.url, enabled=True)
    await hook.do("redeliver")
    await hook.reaches(state="ok", delivered=20)
    assert len(receiver.requests) == 4


@pytest.mark.one_database
async def test_a_late_410_from_a_replaced_endpoint_disables_nothing(owner, subscribe, receiver, start_receiver):
    async def late(reader, writer):
        await replaced.wait()
        await answer(410)(reader, writer)

    replaced = asyncio.Event()
    receiver.answers(late)
    hook, other = await subscribe(), await start_receiver()
    await owner.publish(an_event())
    await receiver.received(1)
    await hook.change(endpoint=other.url)
    replaced.set()
    await hook.reaches(dead=1)
    await owner.publish(an_event())
    await hook.reaches(state="ok", delivered=1)


@pytest.mark.one_database
async def test_a_batch_is_filled_by_the_size_of_its_real_body(owner, subscribe, receiver, monkeypatch):
    monkeypatch.setattr(endpoint, "MAX_BATCH_BYTES", 10_000)
    hook = await subscribe(format="ocsf", batch_size=1000, ordered=True)
    await owner.publish(*numbered(40))
    await hook.reaches(delivered=40)
    one = len(receiver.requests[0].body) / len(receiver.requests[0].json())
    assert all(10_000 - one - 10 < len(request.body) <= 10_000 for request in receiver.requests[:-1])
    assert len(receiver.requests) > 2


@pytest.mark.parametrize("ordered", [True, False])
async def test_a_413_splits_the_batch_and_only_an_event_that_is_too_large_alone_dies(
    owner, subscribe, receiver, ordered
):
    def decide(request):
        if len(request.body) > 5000:
            return 413
        taken.extend(int(event["ID"]) for event in request.json())
        return 200

    taken = []
    receiver.decides(decide)
    hook = await subscribe(batch_size=1000, ordered=ordered)
    large = an_event(id="large")
    large["Payload"] = large["Payload"] | {"Labels": {f"label{number}": "word " * 40 for number in range(30)}}
    await owner.publish(*numbered(100), large, *numbered(100, start=100))
    await hook.reaches(delivered=200, dead=1, lag=0)
    assert (taken if ordered else sorted(taken)) == list(range(200))
    assert {found["attempts"] for found in await hook.deliveries()} == {1}
    assert (await hook.delivery(status="dead"))["event_id"] == "large"

    before = len(receiver.requests)
    await owner.publish(*numbered(50, start=200))
    await hook.reaches(delivered=250)
    assert all(len(request.body) <= 5000 for request in receiver.requests[before:])


@pytest.mark.one_database
async def test_splunk_is_sent_a_channel_and_its_refusal_is_shown(cli, owner, subscribe, receiver):
    receiver.answers(answer(400, b'{"text":"Data channel is missing","code":10}'))
    hook = await subscribe(format="splunk_hec", auth_value="hec-token")
    await owner.publish(an_event())
    dead = await hook.delivery(status="dead")
    assert dead["reason"] == 'The endpoint said: {"text":"Data channel is missing","code":10}'
    assert "Data channel is missing" in (await cli("subscriptions", "test", "hook")).out
    assert {UUID(request.headers["X-Splunk-Request-Channel"]) for request in receiver.requests} == {UUID(hook.id)}


@pytest.mark.one_database
async def test_a_receiver_that_quotes_the_request_leaks_none_of_it(subscribe, receiver):
    def quote(request):
        quoted = f"Bad login {request.headers['Authorization']} at {request.path}: {request.body.decode()}"
        return answer(422, quoted.encode())

    receiver.decides(quote)
    hook = await subscribe(endpoint=f"{receiver.url}/T0KEN?sig=abc%2Fdef", auth_type="basic", auth_value="ops:p!w")
    reason = (await hook.do("test"))["reason"]
    assert reason.startswith("The endpoint said: Bad login Basic ")
    assert [part for part in ("b3BzOnAhdw", "T0KEN", "abc", "def", hook.id[:8], "eventing") if part in reason] == []


SENT = json.dumps({"Payload": {"User": "José Ng-Smith", "City": "北京", "Note": "one\nzebra"}}, ensure_ascii=False)


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        (b"", ""),
        (b"<html><head><title>413</title></head><body><h1>Too Large</h1>\r\n<hr>nginx</body>", "Too Large nginx"),
        (json.dumps({"bad": "José Ng-Smith 北京 one\nzebra"}).encode(), '{"bad": "*** Ng-***"}'),
        (b"User Jos%C3%A9 or Jos&eacute; is unknown", "User *** or *** is unknown"),
        (b"wrong password p!w", "wrong password ***"),
        (b"\x1b[2Jred\x00\xff\xe2\x80\xaeline\\ud800", "[2Jred line"),
        (b"no " * 5000, ("no " * 100)[: MAX_EXCERPT_CHARACTERS - 1] + "…"),
        (b"key" + b" " * 2035 + b"longsecretvalue", "key"),
    ],
    ids=range(8),
)
def test_an_excerpt_is_one_short_line_without_what_was_sent(said, kept):
    assert refusal_excerpt(said, SENT.encode(), ["p!w", "longsecretvalue"]) == kept


def test_odd_text_in_an_event_neither_stalls_nor_breaks_the_excerpt():
    sent = json.dumps({"Path": "\\" * 400_000 + "!", "Entity": "&#" + "9" * 5000 + ";"}).encode()
    assert refusal_excerpt(b"wrong password a%41!", sent, ["a%41!"]) == "wrong password ***"


def test_an_excerpt_masks_credentials_and_addresses_that_are_not_ours():
    kept = refusal_excerpt(b"Ask ana@example.com about postgres://app:hunter2hunter2@db/main", b"", [])
    assert ("Ask" in kept, "ana@" in kept, "hunter2" in kept) == (True, False, False)
