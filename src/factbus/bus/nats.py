"""The bus across hosts, on NATS JetStream."""

import asyncio
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from factbus.bus.jetstream.wire import Outgoing, outgoing
from factbus.bus.protocol import DRAIN_SECONDS, QUEUE_SIZE, RETRY_DELAYS, Bus, StreamMark
from factbus.bus.subscriber import Subscriber
from factbus.errors import InvalidError, MissingExtraError, TooLargeError
from factbus.events.catalog import LIVE_TYPES
from factbus.events.event import Event
from factbus.ids import new_id

if TYPE_CHECKING:
    from factbus.bus.jetstream.connection import NatsConnection

_WINDOW = 256  # events sent before their acknowledgements are awaited


class NatsBus(Bus):
    """Starts whether or not NATS is up, reconnects for ever, and recreates whatever the broker has lost."""

    def __init__(
        self,
        url: str,
        *,
        credentials: Path | str | None = None,
        ca_file: Path | str | None = None,
        timeout_seconds: float = 5.0,
        ack_wait_seconds: float = 5.0,
        queue_size: int = QUEUE_SIZE,
        retry_delays: Sequence[float] = RETRY_DELAYS,
        drain_seconds: float = DRAIN_SECONDS,
    ) -> None:
        if not find_spec("nats"):
            raise MissingExtraError("nats", "A bus on NATS")
        # Imported only now, so that this module loads without the extra.
        from factbus.bus.jetstream.consumers import Consumer
        from factbus.bus.jetstream.reconnecting import Reconnector
        from factbus.bus.jetstream.target import read_target

        if ack_wait_seconds <= 0:
            raise InvalidError("ack_wait_seconds must be more than 0.", field="ack_wait_seconds")
        super().__init__(queue_size=queue_size, retry_delays=retry_delays, drain_seconds=drain_seconds)
        self._reconnector = Reconnector(read_target(url, credentials, ca_file), timeout_seconds)
        self._ack_wait_seconds = ack_wait_seconds
        self._consumers: list[Consumer] = []
        self._last_stored = 0  # the stream's number for the latest event that we published

    @property
    def healthy(self) -> bool:
        return super().healthy and self._reconnector.up

    @property
    def stream(self) -> StreamMark | None:
        return connection.stream if (connection := self._reconnector.current) else None

    def wants(self, type: str) -> bool:
        return type in LIVE_TYPES  # the listener may be on another host

    async def start(self) -> None:
        await super().start()
        await self._reconnector.open()

    async def close(self) -> None:
        if self._closing:
            return
        try:
            await super().close()
        finally:
            await self._reconnector.close()

    async def _send(self, events: list[Event], *, replay: bool) -> None:
        salt = new_id() if replay else ""
        messages = [outgoing(event, salt=salt) for event in events]
        too_large: list[Event] = []
        for start in range(0, len(events), _WINDOW):
            window = slice(start, start + _WINDOW)
            numbers = await self._reconnector.retry(partial(self._store, messages[window]))
            for event, seq in zip(events[window], numbers, strict=True):
                if seq is None:
                    too_large.append(event)
                else:
                    self._last_stored = seq
        if too_large:
            others = f", and so are {len(too_large) - 1} more" if too_large[1:] else ""
            raise TooLargeError(
                f"Event {too_large[0].id!r:.210} is too large for NATS{others}. Any other events were published.",
                hint="Raise max_payload on the broker, and max_msg_size if the stream sets it.",
            )

    async def _store(self, messages: list[Outgoing], connection: "NatsConnection") -> list[int | None]:
        await self._register_consumers(connection)
        return await connection.store(messages)

    async def _flush(self) -> None:
        await self._reconnector.retry(self._confirm)

    async def _confirm(self, connection: "NatsConnection") -> None:
        await connection.ensure_stream()
        await self._register_consumers(connection)

    async def _register_consumers(self, connection: "NatsConnection") -> None:
        """`subscribe` returns before the broker has its consumer, and it must not miss what is published next."""
        for consumer in self._consumers:
            if not consumer.subscriber.cancelled:
                await consumer.register(connection)

    async def _drain(self) -> None:
        drained = None
        while drained != self._last_stored:
            drained = self._last_stored
            for consumer in self._consumers:
                await consumer.catch_up(drained)
        for consumer in self._consumers:
            consumer.stop_pulling()
        for subscriber in self._listening():
            await subscriber.finish(subscriber.unfinished)

    def _serve(self, subscriber: Subscriber) -> asyncio.Task[None]:
        from factbus.bus.jetstream.consumers import DurableConsumer, EphemeralConsumer

        consumer = (
            DurableConsumer(self._reconnector, subscriber, self._ack_wait_seconds)
            if subscriber.name
            else EphemeralConsumer(self._reconnector, subscriber)
        )
        self._consumers = [*(other for other in self._consumers if not other.subscriber.cancelled), consumer]
        return asyncio.create_task(consumer.run())
