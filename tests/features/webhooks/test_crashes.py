"""What delivery does when its server dies, its database refuses writes, or a payload is removed under it."""

import asyncio
import random
from contextlib import suppress

import httpx
import pytest

from factbus.store.failures import StoreUnavailableError
from tests.features.webhooks.conftest import EVENTING, Hook
from tests.support.facts import an_event, eventually
from tests.support.servers import Caller, ServerProcess


async def test_a_server_killed_as_the_receiver_fails_retries_under_the_same_id(tmp_path, receiver):
    process = ServerProcess(tmp_path / "data", "--allow-endpoint", "127.0.0.1/32", "--retry-delays", "100ms")

    def kill_and_fail(request):
        process.kill()
        receiver.answers(200)
        return 500

    receiver.decides(kill_and_fail)
    with process:
        async with Caller(process.url, process.owner_token) as owner:
            wanted = {"name": "hook", "endpoint": receiver.url, "event_types": ["cost.sampled"], "enabled": False}
            hook = Hook(owner, await owner.ok("POST", f"{EVENTING}/subscriptions", wanted))
            await owner.publish(an_event())
            with suppress(httpx.TransportError):  # the kill can come before the answer
                await hook.change(enabled=True)
            await receiver.received(1)
            await asyncio.to_thread(process.start)
            delivery = await hook.delivery(status="delivered")
            await hook.reaches(delivered=1, lag=0)
    assert [request.headers["X-Olivares-Delivery"] for request in receiver.requests] == [delivery["id"]] * 2
    assert delivery["attempts"] == len(delivery["history"])


@pytest.mark.parametrize("committed", [False, True], ids=["refused", "answer lost"])
async def test_a_save_that_fails_is_repeated_and_nothing_is_sent_or_counted_twice(
    server, subscribe, receiver, monkeypatch, committed
):
    store, failed = server.services.store, []
    write = store.write

    async def failing_once(work):
        if failed or not work.__module__.endswith("webhooks.progress"):
            return await write(work)
        failed.append(await write(work) if committed else None)
        raise StoreUnavailableError("The database is unavailable.")

    hook = await subscribe()
    monkeypatch.setattr(store, "write", failing_once)
    await server.owner.publish(an_event(), an_event())
    await eventually(lambda: failed)
    await server.owner.publish(an_event())
    await hook.reaches(delivered=3, lag=0)
    assert len(receiver.requests) == len(await hook.deliveries()) == 3


@pytest.mark.one_database
async def test_a_payload_erased_while_it_waits_is_not_sent_but_its_audit_record_is(server, subscribe, receiver):
    maker = await server.caller("editor", name="canary's laptop")
    wanted = {"event_types": ["cost.sampled", "audit.recorded"], "enabled": False, "ordered": True}
    hook = await subscribe(by=maker, name="for canary", description="Ask canary.", **wanted)
    [result] = await server.owner.publish(an_event(Actor="canary"))
    await server.owner.ok("POST", "/v1/privacy/erasures", {"subject": "canary"})
    await hook.change(enabled=True)
    await hook.reaches(redacted=1, lag=0)

    assert (receiver.events[0]["Type"], receiver.events[0]["Seq"]) == ("audit.recorded", result["seq"])
    assert "cost.sampled" not in [event["Type"] for event in receiver.events]
    redacted = await hook.delivery(status="redacted")
    assert (await server.owner.post(f"{EVENTING}/deliveries/{redacted['id']}/redeliver")).status_code == 409
    await server.stop()
    assert not [path for path in server.data.rglob("*") if path.is_file() and b"canary" in path.read_bytes()]


async def test_through_failures_edits_and_restarts_each_wanted_event_is_accepted_once(server, subscribe, receiver):
    dice, accepted, expected = random.Random(7), [], []

    def sometimes_fail(request):
        if dice.random() < 0.1:
            return 503
        body = request.json()
        accepted.extend((event["Type"], event["Seq"]) for event in (body if isinstance(body, list) else [body]))
        return 200

    receiver.decides(sometimes_fail)
    hook = await subscribe(retry_delays=["1ms"] * 20, match_sources=["api"])
    steps = [
        (["cost.sampled", "audit.recorded"], {}),
        (["finding.reported"], {"batch_size": 7}),
        (["cost.sampled", "finding.reported"], {"ordered": True}),
        (["audit.recorded"], {"ordered": False, "hold_on_outage": True}),
        (["cost.sampled"], {"batch_size": None}),
    ]
    for number, (types, options) in enumerate(steps):
        await hook.change(event_types=types, **options)
        events = [an_event(("cost.sampled", "finding.reported")[index % 2]) for index in range(300)]
        for event, result in zip(events, await server.owner.publish(*events), strict=True):
            expected += [(type, result["seq"]) for type in (event["Type"], "audit.recorded") if type in types]
        if number % 2:
            await server.restart()
    await hook.reaches(delivered=len(expected), lag=0, dead=0)
    assert sorted(accepted) == sorted(expected)
