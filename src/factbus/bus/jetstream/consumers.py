"""Pulls events from the stream into a subscriber's queue, no faster than its handler takes them."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

import msgspec
import structlog
from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig, ConsumerInfo, DeliverPolicy, Header, StatusCode

from factbus.bus.jetstream.connection import BROKER_ERRORS, REQUEST_SECONDS, NatsConnection
from factbus.bus.jetstream.reconnecting import FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS, Reconnector, describe_failure
from factbus.bus.jetstream.wire import STREAM, consumer_name, subject, subject_filter
from factbus.bus.subscriber import Subscriber
from factbus.errors import InvalidError
from factbus.events.event import Event, decode_event

PULL_SECONDS = 1.0
_PULL_SIZE = 64
_FORGET_SECONDS = 30.0

log = structlog.get_logger()


class Consumer(ABC):
    def __init__(self, reconnector: Reconnector, subscriber: Subscriber) -> None:
        self.subscriber = subscriber
        self._reconnector = reconnector
        self._filter = subject_filter(subscriber.tenant, subscriber.types)
        self._name: str | None = None
        self._registering = asyncio.Lock()
        self._pulling = asyncio.create_task(self._follow())

    async def run(self) -> None:
        try:
            await self.subscriber.run()
        finally:
            self.stop_pulling()
            await asyncio.wait([self._pulling])

    def stop_pulling(self) -> None:
        self._pulling.cancel()

    async def register(self, connection: NatsConnection) -> str:
        """Make sure that the broker has our consumer, and return its name."""
        async with self._registering:
            if not self._name:
                self._name = await self._create_consumer(connection)
            return self._name

    async def catch_up(self, seq: int) -> None:
        """Wait until the handler has finished with the stream up to here, or with all that we can still reach."""
        while seq and not self.subscriber.cancelled and (connection := self._reconnector.current):
            with suppress(*BROKER_ERRORS):
                if name := self._name:
                    info = await connection.unless_lost(connection.jetstream.consumer_info(STREAM, name))
                    if self._has_reached(seq, info):
                        break
            await asyncio.sleep(0.02)
        await self.subscriber.finish(set(self.subscriber.unfinished))

    @abstractmethod
    async def _create_consumer(self, connection: NatsConnection) -> str: ...

    @abstractmethod
    async def _take(self, message: Msg) -> None: ...

    @abstractmethod
    def _has_reached(self, seq: int, info: ConsumerInfo) -> bool: ...

    async def _follow(self) -> None:
        pause = FIRST_PAUSE_SECONDS
        while not self.subscriber.cancelled:
            connection = await self._reconnector.connection()
            try:
                consumer = await connection.unless_lost(self.register(connection))
                pause = FIRST_PAUSE_SECONDS
                await connection.unless_lost(self._pull(connection, consumer))
            except Exception as error:  # whatever it was: if this task ended, the handler would get no more events
                if not connection.lost.done():
                    log.warning(
                        "bus_consumer_failed", subscriber=self.subscriber.label, problem=describe_failure(error)
                    )
            self._name = None
            await asyncio.sleep(pause)
            pause = min(pause * 2, 10 * LONGEST_PAUSE_SECONDS)

    async def _pull(self, connection: NatsConnection, consumer: str) -> None:
        """Return when the consumer is gone. nats-py's `fetch` would hold events back until its batch was full."""
        client, subscriber = connection.client, self.subscriber
        inbox = await client.subscribe(client.new_inbox())
        try:
            while not subscriber.cancelled:
                await subscriber.until(lambda: subscriber.wants_more)
                batch = min(subscriber.room, _PULL_SIZE)
                request = msgspec.json.encode({"batch": batch, "expires": int(PULL_SECONDS * 1e9)})
                await client.publish(f"$JS.API.CONSUMER.MSG.NEXT.{STREAM}.{consumer}", request, reply=inbox.subject)
                for _ in range(batch):
                    message = await inbox.next_msg(PULL_SECONDS + REQUEST_SECONDS)
                    if message.reply:
                        await self._take(message)
                    elif (message.headers or {}).get(Header.STATUS) == StatusCode.REQUEST_TIMEOUT:
                        break  # idle, which is no error
                    else:
                        return
        except TimeoutError:
            return  # server 2.9 can drop a pull that expires as an event arrives, and say nothing
        finally:
            with suppress(*BROKER_ERRORS):
                await inbox.unsubscribe()

    def _event_for_us(self, message: Msg) -> Event | None:
        try:
            event = decode_event(message.data)
        except (InvalidError, UnicodeError):
            event = None
        # The subject is what NATS permissions guard, so a body may not claim another tenant.
        if event is None or message.subject != subject(event):
            log.warning("bus_message_skipped", stream_seq=message.metadata.sequence.stream)
            return None
        return event if self.subscriber.accepts(event) else None


class EphemeralConsumer(Consumer):
    """For a subscriber without a name. Its position is kept here, and it resumes from there after a reconnection."""

    def __init__(self, reconnector: Reconnector, subscriber: Subscriber) -> None:
        super().__init__(reconnector, subscriber)
        self._seq = 0
        self._time: datetime | None = None  # by the broker's clock
        self._taken = 0  # from the present consumer

    async def _create_consumer(self, connection: NatsConnection) -> str:
        stream = await connection.ensure_stream()
        config = ConsumerConfig(
            filter_subject=self._filter, ack_policy=AckPolicy.NONE, inactive_threshold=_FORGET_SECONDS
        )
        if self._time:
            # By time, because a stream that was wiped or restored gives out its numbers a second time.
            config.deliver_policy = DeliverPolicy.BY_START_TIME
            config.opt_start_time = self._time - timedelta(milliseconds=1)
        else:
            config.deliver_policy = DeliverPolicy.BY_START_SEQUENCE
            config.opt_start_seq = stream.state.last_seq + 1
        consumer = await connection.jetstream.add_consumer(STREAM, config)
        if not self._time:
            self._seq, self._time = stream.state.last_seq, consumer.created
        self._taken = 0
        return consumer.name

    async def _take(self, message: Msg) -> None:
        self._taken += 1
        seq, time = message.metadata.sequence.stream, message.metadata.timestamp
        if seq <= self._seq and self._time and time <= self._time:
            return
        self._seq, self._time = seq, time
        if event := self._event_for_us(message):
            self.subscriber.put(event)

    def _has_reached(self, seq: int, info: ConsumerInfo) -> bool:
        sent = info.delivered.consumer_seq if info.delivered else 0
        return bool(self._taken and self._seq >= seq) or (not info.num_pending and sent <= self._taken)


class DurableConsumer(Consumer):
    """For a named subscriber. The broker keeps its position, and leases each event to one process at a time."""

    def __init__(self, reconnector: Reconnector, subscriber: Subscriber, ack_wait_seconds: float) -> None:
        super().__init__(reconnector, subscriber)
        self._ack_wait_seconds = ack_wait_seconds
        self._leases: dict[tuple[int, datetime], Msg] = {}

    async def run(self) -> None:
        renewing = asyncio.create_task(self._renew_leases())
        try:
            await super().run()
        finally:
            renewing.cancel()
            await _try(self._hand_back)

    async def _create_consumer(self, connection: NatsConnection) -> str:
        await connection.ensure_stream()
        config = ConsumerConfig(
            durable_name=consumer_name(self.subscriber.name or "", self.subscriber.tenant),
            filter_subject=self._filter,
            ack_policy=AckPolicy.EXPLICIT,
            ack_wait=self._ack_wait_seconds,
            max_ack_pending=-1,  # each process has its own bound
        )
        consumer = await connection.jetstream.add_consumer(STREAM, config)
        if consumer.delivered and consumer.delivered.stream_seq > (await connection.ensure_stream()).state.last_seq:
            # The stream lost its tail. Left ahead of it, the consumer would skip the next events.
            log.warning("bus_consumer_rewound", subscriber=self.subscriber.label)
            await connection.jetstream.delete_consumer(STREAM, consumer.name)
            await connection.jetstream.add_consumer(STREAM, config)
        return consumer.name

    async def _take(self, message: Msg) -> None:
        lease = (message.metadata.sequence.stream, message.metadata.timestamp)
        if lease in self._leases:
            self._leases[lease] = message  # sent again after a reconnection, while still in our queue
        elif event := self._event_for_us(message):
            self._leases[lease] = message
            self.subscriber.put(event, partial(self._acknowledge, lease))
        elif self.subscriber.cancelled:
            self._leases[lease] = message  # to be handed back with the rest
        else:
            await message.ack()

    def _has_reached(self, seq: int, info: ConsumerInfo) -> bool:
        acknowledged = info.ack_floor.stream_seq if info.ack_floor else 0
        return acknowledged >= seq or not (info.num_pending or info.num_ack_pending)

    async def _acknowledge(self, lease: tuple[int, datetime]) -> None:
        await _try(self._leases.pop(lease).ack)

    async def _hand_back(self) -> None:
        """Release what the handler did not finish, so that nobody has to wait out its lease."""
        if self._leases and self._name and (connection := self._reconnector.current):
            # Asking makes the broker drop our last pull, to which server 2.9 would send the first event released.
            await connection.unless_lost(connection.jetstream.consumer_info(STREAM, self._name))
            for message in list(self._leases.values()):
                await _try(message.nak)

    async def _renew_leases(self) -> None:
        """Otherwise a slow handler's event would be sent again while it is still being handled."""
        while True:
            await asyncio.sleep(self._ack_wait_seconds / 3)
            for message in list(self._leases.values()):
                await _try(message.in_progress)


async def _try(reply: Callable[[], Awaitable[None]]) -> None:
    """If a reply is lost with its connection, the broker sends the event again."""
    with suppress(*BROKER_ERRORS):
        await reply()
