"""A clock that a test moves."""

import asyncio
from datetime import timedelta

from factbus.clock import Clock


class MovableClock(Clock):
    """It ticks like the wall clock, and `advance` jumps it forward, waking whoever would have woken meanwhile.

    Changing `shift` sets the wall clock, and no time passes.
    """

    def __init__(self):
        super().__init__()
        self._sleepers = set()
        self._advanced = 0

    def monotonic(self):
        return super().monotonic() + self._advanced

    def advance(self, **duration):
        jump = timedelta(**duration)
        self.shift += jump
        self._advanced += jump.total_seconds()
        for timeout in self._sleepers:
            if not timeout.expired():
                timeout.reschedule(timeout.when() - jump.total_seconds())

    async def sleep(self, seconds, *, unless=None):
        timeout = asyncio.timeout(seconds)
        try:
            async with timeout:
                self._sleepers.add(timeout)
                await (unless or asyncio.Event()).wait()
        except TimeoutError:
            pass
        finally:
            self._sleepers.discard(timeout)
