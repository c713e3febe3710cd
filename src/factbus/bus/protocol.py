"""What every bus promises, whichever transport carries its events."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple, Protocol, Self

import structlog
from msgspec.structs import replace

from factbus.bus.subscriber import EventHandler, GivenUp, Subscriber, running_subscriber
from factbus.errors import ConflictError, InvalidError, UnavailableError
from factbus.events.catalog import LIVE_TYPES
from factbus.events.event import Event
from factbus.events.payloads import Payload
from factbus.ids import new_id

QUEUE_SIZE = 1024
RETRY_DELAYS = (0.05, 0.25, 1.0, 3.0)
DRAIN_SECONDS = 10.0
DEFAULT_TENANT = "default"
MAX_TENANT_LENGTH = 200

_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_CANCEL_GRACE_SECONDS = 1.0

log = structlog.get_logger()


class NotLiveError(InvalidError):
    code = "not_live"
    hint = (
        f"The bus carries {', '.join(sorted(LIVE_TYPES))}. "
        "Durable types go through the server: publish them with a Client, and receive them by webhook."
    )


class BusClosedError(UnavailableError):
    code = "bus_closed"
    hint = "A bus is not opened twice: make a new one."


class Subscription(Protocol):
    def cancel(self) -> None:
        """Call the handler no more. A call that is under way finishes."""


class StreamMark(NamedTuple):
    """A broker's stream. `id` changes when it is made anew, `end` is its last message, `keeps` is its age limit."""

    id: int
    end: int
    keeps: timedelta | None


class Bus(ABC):
    """Delivers live events to handlers, at least once. Use it with `async with`, from one event loop."""

    def __init__(
        self,
        *,
        queue_size: int = QUEUE_SIZE,
        retry_delays: Sequence[float] = RETRY_DELAYS,
        drain_seconds: float = DRAIN_SECONDS,
    ) -> None:
        if queue_size < 1:
            raise InvalidError("queue_size must be at least 1.", field="queue_size")
        self.on_give_up: Callable[[GivenUp], Awaitable[None]] | None = None  # awaited before the event is dropped
        self._queue_size = queue_size
        self._retry_delays = tuple(retry_delays)
        self._drain_seconds = drain_seconds
        self._subscribers: list[Subscriber] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._started = False
        self._closing = False
        self._abandoned = 0

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def healthy(self) -> bool:
        """Whether an event published now would be taken."""
        return not self._closing

    @property
    def stream(self) -> StreamMark | None:
        """Where events are stored, as of the last `flush` or later. None in memory, and while NATS is away."""
        return None

    def wants(self, type: str) -> bool:
        """Whether anyone may be listening for this type."""
        return any(type in subscriber.types for subscriber in self._listening())

    def subscribe(
        self,
        handler: EventHandler,
        types: Iterable[str] | None = None,
        *,
        name: str | None = None,
        tenant: str | None = None,
    ) -> Subscription:
        """Call the handler with each event of these types; no types means every event.

        On NATS, a `name` keeps its place while its process is away, and processes that use one name share its events.
        """
        self._require_open()
        if not callable(handler):
            raise InvalidError("handler must be a function that takes an event.", field="handler")
        wanted = frozenset([types] if isinstance(types, str) else types or ()) or LIVE_TYPES
        for each in wanted:
            _check_type(each, field="types")
        _check_tenant(tenant)
        if name is not None:
            self._check_name(name, tenant)
        subscriber = Subscriber(
            handler,
            types=wanted,
            name=name,
            tenant=tenant,
            queue_size=self._queue_size,
            retry_delays=self._retry_delays,
            on_give_up=self._give_up,
        )
        self._subscribers = [*self._listening(), subscriber]
        if self._started:
            self._launch(subscriber)
        return subscriber

    async def publish(self, event: Event | Payload, *, replay: bool = False) -> None:
        """Hand over one event, waiting while there is no room. `replay` says that a repeat is meant."""
        await self.publish_all([event], replay=replay)

    async def publish_all(self, events: Iterable[Event | Payload], *, replay: bool = False) -> None:
        """Hand over events in order. If one of them may not travel on a bus, none is sent."""
        batch = [_complete(event) for event in events]
        await self.start()
        await self._send(batch, replay=replay)

    async def redeliver(self, subscriber: str, event: Event, done: Callable[[], Awaitable[None]]) -> bool:
        """Hand an event to one subscriber of this process, as `GivenUp` names it. False if there is none.

        `done` is awaited once it has handled the event, or given up on it again.
        """
        self._require_open()
        named = [each for each in self._listening() if each.label == subscriber and each.accepts(event)]
        for each in named:
            await each.until(lambda: each.room > 0)  # noqa: B023
            each.put(event, done)
        return bool(named)

    async def flush(self) -> None:
        """Return once everything published so far is handled (in memory) or stored (on NATS)."""
        await self.start()
        await self._flush()
        if self._abandoned:
            raise BusClosedError("The bus was closed before its handlers had finished.")

    async def start(self) -> None:
        """Begin delivering. `async with` and the first `publish` both do this."""
        self._require_open()
        if not self._started:
            self._started = True
            for subscriber in self._listening():
                self._launch(subscriber)

    async def close(self) -> None:
        """Take no more events, give handlers `drain_seconds` to finish what was published, then cancel them."""
        if self._closing:
            return
        self._closing = True
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._drain_seconds):
                    await self._drain()
                    self._cancel_subscribers()
                    await self._join()
        finally:
            self._cancel_subscribers()
            for task in self._tasks:
                task.cancel()
            await self._join(_CANCEL_GRACE_SECONDS)

    @abstractmethod
    async def _send(self, events: list[Event], *, replay: bool) -> None: ...

    @abstractmethod
    async def _flush(self) -> None: ...

    @abstractmethod
    async def _drain(self) -> None:
        """Wait until our handlers have finished with what we published, and with what they publish meanwhile."""

    @abstractmethod
    def _serve(self, subscriber: Subscriber) -> asyncio.Task[None]:
        """Start the task that runs this subscriber until it is cancelled."""

    async def _give_up(self, failure: GivenUp) -> None:
        try:
            if self.on_give_up:
                await self.on_give_up(failure)
        except Exception:  # or the subscriber's task would end, and it would get no more events
            log.exception("bus_give_up_not_recorded", subscriber=failure.subscriber, event_id=failure.event.id)

    def _launch(self, subscriber: Subscriber) -> None:
        task = self._serve(subscriber)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _listening(self) -> list[Subscriber]:
        return [subscriber for subscriber in self._subscribers if not subscriber.cancelled]

    def _cancel_subscribers(self) -> None:
        for subscriber in self._listening():
            if unfinished := len(subscriber.unfinished):
                log.warning("bus_drain_cut_short", subscriber=subscriber.label, unfinished=unfinished)
                self._abandoned += unfinished
            subscriber.cancel()

    async def _join(self, timeout: float | None = None) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)

    def _require_open(self) -> None:
        # Handlers may still publish during the drain: otherwise closing would make them fail.
        if self._closing and running_subscriber.get() not in self._listening():
            raise BusClosedError("The bus is closed.")

    def _check_name(self, name: str, tenant: str | None) -> None:
        if not _NAME.fullmatch(name):
            raise InvalidError("name must be 1 to 64 letters, digits, dots, dashes or underscores.", field="name")
        if any((other.name, other.tenant) == (name, tenant) for other in self._listening()):
            raise ConflictError(
                f"This bus already has a subscriber named {name}.",
                field="name",
                hint="Cancel that one, or choose another name.",
            )


def _complete(event: Event | Payload) -> Event:
    """The event as handlers get it, with an id and a tenant."""
    if isinstance(event, Payload):
        event = Event.of(event)
    if not isinstance(event, Event):
        raise InvalidError(f"The bus takes an Event or a payload, not a {type(event).__name__}.", field="event")
    _check_type(event.type, field="Type")
    if not (event.id and event.tenant):
        event = replace(event, id=event.id or new_id(), tenant=event.tenant or DEFAULT_TENANT)
    _check_tenant(event.tenant)
    return event


def _check_type(type: str, *, field: str) -> None:
    if type not in LIVE_TYPES:
        raise NotLiveError(f"{type!r:.80} is not a live event type.", field=field)


def _check_tenant(tenant: str | None) -> None:
    if tenant is not None and not 0 < len(tenant) <= MAX_TENANT_LENGTH:
        raise InvalidError(f"A tenant's name has 1 to {MAX_TENANT_LENGTH} characters.", field="tenant")
