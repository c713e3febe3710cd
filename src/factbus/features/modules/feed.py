"""Feeding the bus from one tenant's log.

The cursor passes only what handlers have finished or the broker has stored. It is saved with the identity of the
broker's stream. If that stream is replaced or loses its end, the feed goes back by the stream's age limit.
"""

import asyncio
from bisect import bisect_left
from contextlib import suppress

import structlog

from factbus.bus.protocol import Bus, StreamMark
from factbus.errors import FactbusError, TooLargeError
from factbus.events.catalog import LIVE_TYPES
from factbus.events.event import event_of
from factbus.events.record import Record
from factbus.ledger.cursors import read_cursor, save_cursor
from factbus.ledger.log import Ledger, growth_topic
from factbus.ledger.queries import archived_before, arrival_time
from factbus.ledger.tenants import Tenant
from factbus.store.leased_tasks import LeasedTask
from factbus.store.sharing import current_tenant
from factbus.store.transaction import Transaction

SAVE_EVERY_SECONDS = 1
DRAIN_SECONDS = 5

_CURSOR, _STREAM_ID, _STREAM_END = "bus", "bus/stream-id", "bus/stream-end"

log = structlog.get_logger()


async def feed_bus(ledger: Ledger, bus: Bus, task: LeasedTask) -> None:
    current_tenant.set(task.key)
    await BusFeed(ledger, bus, await ledger.tenant(task.key), task).run()


class BusFeed:
    def __init__(self, ledger: Ledger, bus: Bus, tenant: Tenant, task: LeasedTask) -> None:
        self._ledger = ledger
        self._store = ledger.store
        self._bus = bus
        self._tenant = tenant
        self._task = task
        self._fed = self._saved = 0
        self._stream_id = self._stream_end = 0

    async def run(self) -> None:
        self._saved, self._stream_id, self._stream_end = await self._store.read(
            lambda tx: [read_cursor(tx, self._tenant, name) for name in (_CURSOR, _STREAM_ID, _STREAM_END)]
        )
        self._fed = self._saved
        try:
            await self._bus.flush()  # so that what it knows of the stream is no older than what was saved
            await self._save()
            await self._follow()
        except asyncio.CancelledError:
            with suppress(TimeoutError, FactbusError):  # what is left is fed after the next start
                async with asyncio.timeout(DRAIN_SECONDS):
                    while self._store.signals.closing and await self._feed_next():
                        pass
                    await self._save()
            raise

    async def _follow(self) -> None:
        loop = asyncio.get_running_loop()
        with self._store.signals.watch(growth_topic(self._tenant.id)) as grown:
            while True:
                save_at = loop.time() + SAVE_EVERY_SECONDS
                while (left := save_at - loop.time()) > 0:
                    grown.clear()
                    if await self._feed_next():
                        await asyncio.sleep(0)
                    else:
                        await self._store.clock.sleep(left, unless=grown)
                await self._save()

    async def _feed_next(self) -> bool:
        records, reached = await self._ledger.read(self._tenant, self._fed + 1)
        if reached == self._fed:
            return False
        await self._publish(records)
        self._fed = reached
        return True

    async def _publish(self, records: list[Record]) -> None:
        wanted = {type for type in LIVE_TYPES if self._bus.wants(type)}
        events = [event_of(record) for record in records if record.header.event_type in wanted and record.payload]
        try:
            await self._bus.publish_all(events)
        except TooLargeError as error:
            log.error("bus_event_skipped", reason=error.message)

    async def _save(self) -> None:
        if self._saved < self._fed:
            await self._bus.flush()
        stream = self._bus.stream
        if stream and self._stream_id and (stream.id != self._stream_id or stream.end < self._stream_end):
            self._fed = await self._store.read(lambda tx: self._before_kept(tx, stream))
            log.warning("bus_stream_lost", tenant=self._tenant.name, feeding_from=self._fed + 1)
        elif self._saved == self._fed and (stream is None or self._stream_id):
            return
        id, end = (stream.id, stream.end) if stream else (self._stream_id, self._stream_end)

        def write(tx: Transaction) -> None:
            self._task.check(tx)
            for name, value in ((_CURSOR, self._fed), (_STREAM_ID, id), (_STREAM_END, end)):
                save_cursor(tx, self._tenant, name, value)

        await self._store.write(write)
        self._saved, self._stream_id, self._stream_end = self._fed, id, end

    def _before_kept(self, tx: Transaction, stream: StreamMark) -> int:
        """The last record that is too old for the stream to have held it still."""
        if not stream.keeps:
            return 0
        fed = range(1, self._saved + 1)
        [old] = archived_before(tx, self._tenant, [since := tx.now - stream.keeps])
        return bisect_left(
            fed, since, min(old, len(fed)), key=lambda seq: arrival_time(tx, self._tenant, seq) or tx.now
        )
