"""A deadline is acted on once, whatever happens to the server or to other timers."""

import asyncio
from datetime import timedelta

from factbus.operations.timers import clear_timer, set_timer


def ring(change, subject):
    change.record_admin("bell.rang", subject)
    if subject == "cracked":
        raise RuntimeError("This bell is cracked")


async def set_bells(server, **seconds):
    def set_all(change):
        for subject, delay in seconds.items():
            set_timer(change, "bell", subject, change.now + timedelta(seconds=delay))

    server.services.timers.handlers["bell"] = ring
    tenant = await server.services.ledger.tenant("default")
    await server.services.ledger.change(tenant, set_all)
    return tenant


async def rung(server, *, at_least=0):
    async with asyncio.timeout(20):
        while True:
            payloads = [event["Payload"] for event in await server.owner.events("admin.recorded")]
            if len(bells := [it["subject_id"] for it in payloads if it["action"] == "bell.rang"]) >= at_least:
                return bells
            await asyncio.sleep(0.02)


async def test_timers_fire_in_order_and_once_across_a_restart(server, clock):
    await set_bells(server, second=200, first=100, late=900)
    clock.advance(seconds=300)
    assert await rung(server, at_least=2) == ["first", "second"]
    await server.restart()
    server.services.timers.handlers["bell"] = ring
    clock.advance(seconds=700)
    assert await rung(server, at_least=3) == ["first", "second", "late"]


async def test_moved_and_cleared_timers_do_not_fire_at_their_old_time(server, clock):
    await set_bells(server, moved=100, cleared=100, kept=150)
    tenant = await set_bells(server, moved=900)
    await server.services.ledger.change(tenant, lambda change: clear_timer(change, "bell", "cleared"))
    clock.advance(seconds=200)
    assert await rung(server, at_least=1) == ["kept"]


async def test_failing_timer_blocks_no_other_and_is_tried_again(server, clock):
    await set_bells(server, before=100, cracked=101, after=102)
    clock.advance(seconds=200)
    assert await rung(server, at_least=2) == ["before", "after"]
    server.services.timers.handlers["bell"] = lambda change, subject: change.record_admin("bell.rang", subject)
    clock.advance(seconds=400)
    assert await rung(server, at_least=3) == ["before", "after", "cracked"]


async def test_timer_fires_once_when_many_settle_it_together(server, clock):
    tenant = await set_bells(server, only=100)
    clock.advance(seconds=200)
    await asyncio.gather(*(server.services.timers.settle(tenant) for _ in range(10)))
    assert await rung(server) == ["only"]
