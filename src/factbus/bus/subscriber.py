"""One handler with its queue and its retries. Both transports use it, so handlers see no difference."""

import asyncio
import inspect
import traceback
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass

import structlog

from factbus.events.event import Event

EventHandler = Callable[[Event], object]

log = structlog.get_logger()
running_subscriber: ContextVar["Subscriber | None"] = ContextVar("running_subscriber", default=None)


@dataclass(eq=False, slots=True)
class QueuedEvent:
    event: Event
    acknowledge: Callable[[], Awaitable[None]] | None
    failures: int = 0


@dataclass(frozen=True, slots=True)
class GivenUp:
    """An event whose attempts are used up. `error` is the class of the last exception."""

    subscriber: str
    event: Event
    error: str


class Subscriber:
    def __init__(
        self,
        handler: EventHandler,
        *,
        types: frozenset[str],
        name: str | None,
        tenant: str | None,
        queue_size: int,
        retry_delays: Sequence[float],
        on_give_up: Callable[[GivenUp], Awaitable[None]],
    ) -> None:
        self.types = types
        self.name = name
        self.tenant = tenant
        self.label = name or getattr(handler, "__qualname__", type(handler).__qualname__)
        self.cancelled = False
        self.blocked_by: Subscriber | None = None  # whose full queue the handler is waiting to publish to
        self.unfinished: set[QueuedEvent] = set()  # queued, running, or waiting to be retried
        self._handler = handler
        self._is_async = inspect.iscoroutinefunction(handler)
        self._queue_size = queue_size
        self._retry_delays = retry_delays
        self._on_give_up = on_give_up
        self._due: asyncio.Queue[QueuedEvent | None] = asyncio.Queue()
        self._changed = asyncio.Event()
        # Its own thread: a handler that blocks must stall neither the loop nor the loop's shared executor.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="factbus-handler")

    @property
    def room(self) -> int:
        return self._queue_size - len(self.unfinished)

    @property
    def wants_more(self) -> bool:
        return self.room > 0 and self._due.empty()

    def accepts(self, event: Event) -> bool:
        return not self.cancelled and event.type in self.types and self.tenant in (None, event.tenant)

    def put(self, event: Event, acknowledge: Callable[[], Awaitable[None]] | None = None) -> None:
        """Queue an event. The caller has waited for `room`."""
        queued = QueuedEvent(event, acknowledge)
        self.unfinished.add(queued)
        self._due.put_nowait(queued)

    def cancel(self) -> None:
        self.cancelled = True
        self._due.put_nowait(None)
        self._changed.set()

    async def until(self, condition: Callable[[], bool]) -> None:
        """Wait until the condition holds, or the subscriber is cancelled."""
        while not (self.cancelled or condition()):
            self._changed.clear()
            await self._changed.wait()

    async def finish(self, events: set[QueuedEvent]) -> None:
        await self.until(lambda: self.unfinished.isdisjoint(events))

    async def run(self) -> None:
        running_subscriber.set(self)
        try:
            while (queued := await self._due.get()) and not self.cancelled:
                await self._attempt(queued)
                self._changed.set()
        finally:
            self._thread.shutdown(wait=False)

    async def _attempt(self, queued: QueuedEvent) -> None:
        try:
            await self._call(queued.event)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling() and isinstance(error, asyncio.CancelledError):
                raise
            if self._retry(queued, error):
                return
            await self._on_give_up(GivenUp(self.label, queued.event, type(error).__name__))
        if queued.acknowledge:
            await queued.acknowledge()
        self.unfinished.remove(queued)

    async def _call(self, event: Event) -> None:
        if self._is_async:
            result = self._handler(event)
        else:
            result = await asyncio.get_running_loop().run_in_executor(self._thread, self._handler, event)
        if inspect.isawaitable(result):
            await result

    def _retry(self, queued: QueuedEvent, error: BaseException) -> bool:
        """Set the event aside, so that it holds up no later one. False once its attempts are used up."""
        queued.failures += 1
        raised = traceback.extract_tb(error.__traceback__)[-1]
        # The error's own text is left out: it may quote the payload, or the handler's secrets.
        failure = log.bind(
            subscriber=self.label,
            event_id=queued.event.id,
            tenant=queued.event.tenant,
            attempt=queued.failures,
            error=type(error).__name__,
            raised_at=f"{raised.filename}:{raised.lineno}",
        )
        if queued.failures > len(self._retry_delays):
            failure.error("bus_handler_gave_up")
            return False
        failure.warning("bus_handler_failed")
        delay = self._retry_delays[queued.failures - 1]
        asyncio.get_running_loop().call_later(delay, self._due.put_nowait, queued)
        return True
