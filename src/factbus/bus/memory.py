"""The bus within one process."""

import asyncio

from factbus.bus.protocol import Bus
from factbus.bus.subscriber import Subscriber, running_subscriber
from factbus.errors import InvalidError
from factbus.events.event import Event


class MemoryBus(Bus):
    """Each subscriber has a bounded queue, and `publish` waits while one that the event needs is full."""

    async def _send(self, events: list[Event], *, replay: bool) -> None:
        for event in events:
            # Room everywhere first: a publish that is cancelled while it waits must reach all or none.
            while full := self._full_subscriber(event):
                await self._wait_for_room(full)
                self._require_open()
            for subscriber in self._subscribers:
                if subscriber.accepts(event):
                    subscriber.put(event)

    def _full_subscriber(self, event: Event) -> Subscriber | None:
        for subscriber in self._subscribers:
            if subscriber.room <= 0 and subscriber.accepts(event) and not _waits_for_caller(subscriber):
                return subscriber
        return None

    async def _wait_for_room(self, full: Subscriber) -> None:
        if caller := running_subscriber.get():
            caller.blocked_by = full
        try:
            await full.until(lambda: full.room > 0)
        finally:
            if caller:
                caller.blocked_by = None

    async def _flush(self) -> None:
        if asyncio.current_task() in self._tasks:
            raise InvalidError("A handler cannot flush its own bus: it would wait for itself.")
        for subscriber, queued in [(each, set(each.unfinished)) for each in self._listening()]:
            await subscriber.finish(queued)

    async def _drain(self) -> None:
        while self._started and any(subscriber.unfinished for subscriber in self._listening()):
            await self._flush()

    def _serve(self, subscriber: Subscriber) -> asyncio.Task[None]:
        return asyncio.create_task(subscriber.run())


def _waits_for_caller(subscriber: Subscriber | None) -> bool:
    """A handler that publishes must not wait for a queue that only its own return can empty."""
    while subscriber:
        if subscriber is running_subscriber.get():
            return True
        subscriber = subscriber.blocked_by
    return False
