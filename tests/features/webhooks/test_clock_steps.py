"""Waits that were timed by a clock which has since been set back."""

from datetime import timedelta

import pytest

from tests.support.facts import an_event
from tests.support.receiver import answer

A_YEAR = timedelta(days=365)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("ordered", [False, pytest.param(True, marks=pytest.mark.one_database)])
async def test_a_retry_does_not_wait_for_the_clock_to_catch_up(server, subscribe, receiver, clock, ordered, restart):
    receiver.answers(answer(429, retry_after=60), 200)
    hook = await subscribe(ordered=ordered, rate_per_second=100)
    clock.shift += A_YEAR
    await server.owner.publish(an_event(id="refused"))
    await hook.delivery(last_status="http_429")
    if restart:
        await server.stop()
    clock.shift -= A_YEAR
    if restart:
        await server.restart()
    await server.owner.publish(an_event(id="later"))
    await receiver.received(3)
    assert sorted(event["ID"] for event in receiver.events) == ["later", "refused", "refused"]
