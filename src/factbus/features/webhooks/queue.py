"""The deliveries that a dispatcher holds in memory: where they come from, and which have yet to be saved.

A delivery is first captured from the log. It gets a row at the next save, and a retry is loaded from that row.
"""

import math
import time
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from factbus.events.record import Record
from factbus.features.webhooks.api import DeliveryStatus
from factbus.features.webhooks.delivery import LIVE, WAITING, DeliveryKey, QueuedDelivery, audit_event_id
from factbus.features.webhooks.delivery_store import TOTAL_OF, as_row, read_due, read_in_order
from factbus.features.webhooks.filters import AUDIT_TYPE, SubscriptionFilter, filter_ranges
from factbus.features.webhooks.log_watcher import LogWatch, LogWatcher
from factbus.features.webhooks.subscription_store import StoredReplay, StoredSubscription
from factbus.ledger.archived.gaps import ARCHIVE_FAILURES, scan_to_gap
from factbus.ledger.queries import records_in_reach
from factbus.ledger.tenants import Tenant
from factbus.server.workers.main_process import MainProcess
from factbus.store.columns import to_micros
from factbus.store.fetching import ArchiveUnavailableError

WINDOW = 1000
PAGE = 500
MAX_UNSAVED = 20_000  # while the database refuses writes, this is the most that a crash would send again
SAVE_AFTER_SECONDS = 0.5
ARCHIVE_RETRY_MICROS = 5_000_000

_RECORDS_PER_READ = 200


class DeliveryQueue:
    """`ready` is what may be sent next, in order. Call `note_change` after any change of a delivery's status."""

    def __init__(
        self,
        main: MainProcess,
        tenant: Tenant,
        subscription: StoredSubscription,
        replays: Sequence[StoredReplay],
        watcher: LogWatcher,
        watch: LogWatch,
    ) -> None:
        self.ready: deque[QueuedDelivery] = deque()
        self.is_ordered = subscription.options.ordered
        self._main = main
        self._ledger = main.ledger
        self._tenant = tenant
        self._watcher = watcher
        self._watch = watch
        self._feeds = {LIVE: LogFeed(main, tenant, LIVE, watch.scanned)}  # by replay number
        self._has_replayed = False  # since the last save
        self._changed: dict[DeliveryKey, QueuedDelivery] = {}  # those whose rows are out of date
        self._held: set[DeliveryKey] = set()  # waiting rows that are in memory too
        self._doubts_clock = True  # the rows may have been saved under one that was ahead
        self.configure(subscription, replays)

    def configure(self, subscription: StoredSubscription, replays: Sequence[StoredReplay]) -> None:
        self.batch_size = subscription.options.batch_limit or 1
        self._subscription = subscription
        self._next_row_micros: int | None = 0  # when a row is next due; an operator may have queued some
        self._replays = [replay for replay in replays if replay.is_running]
        self._feeds = {LIVE: self._feeds[LIVE]} | {
            run.number: self._feeds.get(run.number) or LogFeed(self._main, self._tenant, run.number, run.cursor)
            for run in self._replays
        }
        if subscription.filters[-1] != self._watch.filter:
            self._watcher.refilter(self._watch, subscription.filters[-1])

    def log_end(self) -> int:
        """The last position at which the log may hold something new for this subscription."""
        self._watcher.skip(self._watch)
        return min(self._watch.wanted_until, self._ledger.known_size(self._tenant))

    async def capture(self, log_end: int) -> bool:
        """If there is room, read a page of the log and one of the oldest replay. Returns whether it read any."""
        now_micros = to_micros(self._main.clock.now())
        for feed in self._feeds.values():
            feed.end_wait_if_due(now_micros)
        if self.is_ordered and self._next_row_micros is not None:
            return False  # earlier deliveries may be waiting in rows
        if len(self.ready) >= max(WINDOW // 2, self.batch_size) or self._count_unsaved() >= MAX_UNSAVED:
            return False
        live, watch = self._feeds[LIVE], self._watch
        if is_behind := watch.scanned < log_end and not live.waits_until:
            filter, first, last = next(filter_ranges(self._subscription.filters, watch.scanned + 1, log_end))
            self.ready += await live.capture(filter, first, last)
            watch.scanned = live.reached
        for replay in self._replays:
            if (feed := self._feeds[replay.number]).reached < replay.to_seq and not feed.waits_until:
                await self._ledger.size(self._tenant)  # its end may have been written by another server
                self.ready += await feed.capture(replay.filter, feed.reached + 1, replay.to_seq)
                self._has_replayed = True
                return True
        return is_behind

    @property
    def capture_at_micros(self) -> float:
        """When a feed that waits for the archive will try again."""
        return min((feed.waits_until for feed in self._feeds.values() if feed.waits_until), default=math.inf)

    @property
    def load_at_micros(self) -> float:
        """When there will be rows to load: infinity if there are none, or there is no room."""
        return math.inf if self._next_row_micros is None or len(self._held) > WINDOW else self._next_row_micros

    async def load_due(self, now_micros: int) -> bool:
        """Load the rows that are due, and return whether it looked for any. Call it only between saves."""
        if self.load_at_micros > now_micros:
            return False
        id, held = self._subscription.id, frozenset(self._held)
        if self.is_ordered:
            found = await self._main.read(read_in_order, id, besides=held, limit=WINDOW)
            self._next_row_micros = 0 if len(found) == WINDOW else None
        else:
            found, self._next_row_micros = await self._main.read(
                read_due, id, now_micros, besides=held, limit=WINDOW, doubt_clock=self._doubts_clock
            )
            self._doubts_clock &= len(found) == WINDOW
        self.ready += found
        self._held.update(delivery.key for delivery in found)
        return True

    def has_record(self, delivery: QueuedDelivery) -> bool:
        """A record that was read before the latest erasure does not count."""
        return delivery.record is not None and delivery.redactions == self._ledger.redactions_of(self._tenant)

    def first_without_record(self) -> QueuedDelivery | None:
        """Within the next batch."""
        for delivery in islice(self.ready, self.batch_size):
            if not self.has_record(delivery):
                return delivery
        return None

    async def fetch_records(self) -> None:
        """Read the next batch's records. A damaged one makes a dead letter, to be redelivered after the repair."""
        while first := self.first_without_record():
            start, redactions = self.ready.index(first), self._ledger.redactions_of(self._tenant)
            wanting = list(islice(self.ready, start, start + _RECORDS_PER_READ))
            seqs = {delivery.key.seq for delivery in wanting}
            records, away_through = await self._main.read(records_in_reach, self._tenant, seqs)
            if away_through and self.is_ordered:
                raise ArchiveUnavailableError("The next deliveries are of archived events.")
            for delivery in wanting:
                delivery.record, delivery.redactions = records.get(delivery.key.seq), redactions
                if delivery.record is None and delivery in self.ready:
                    self.ready.remove(delivery)
                    if delivery.key.seq <= away_through:  # It waits in its row, and the recent ones go on.
                        delivery.put_off_until = to_micros(self._main.clock.now()) + ARCHIVE_RETRY_MICROS
                    else:
                        reason = "Its record is damaged. Run `factbus ledger check`."
                        delivery.withhold(DeliveryStatus.DEAD, "damaged", reason)
                    self.note_change([delivery])

    def note_change(self, batch: list[QueuedDelivery]) -> None:
        """What is to be retried waits in its row, unless it must keep its place at the head."""
        for delivery in batch:
            delivery.record = None
            if delivery.has_row:
                self._changed[delivery.key] = delivery
        if self.is_ordered and batch[0].status is DeliveryStatus.QUEUED:
            self.ready.extendleft(reversed(batch))

    def put_back(self, batch: list[QueuedDelivery]) -> None:
        """Return a batch that was under way to the head, as if it had not been tried. Call `note_change` next."""
        for delivery in batch:
            delivery.move(DeliveryStatus.QUEUED)
        if not self.is_ordered:
            self.ready.extendleft(reversed(batch))

    def make_due(self, now_micros: int) -> None:
        """End the wait of a retry that holds up an ordered queue."""
        for delivery in self.ready:
            delivery.due_micros = min(delivery.due_micros, now_micros)

    def doubt_clock(self) -> None:
        """Look for rows that were saved before the clock was set back."""
        self._doubts_clock, self._next_row_micros = True, 0

    @property
    def has_unsaved(self) -> bool:
        return bool(self._changed or self._has_replayed or self._count_unsaved())

    def take_unsaved(self, now_micros: int, *, all: bool) -> tuple[list[tuple[Any, ...]], Counter[str], dict[int, int]]:
        """The rows to write, how they move the totals, and each feed's cursor.

        They now count as saved, so the write must be repeated until it succeeds.
        """
        self._watcher.skip(self._watch)
        self._feeds[LIVE].reached = self._watch.scanned
        fresh, cursors = [], {}
        for number, feed in self._feeds.items():
            taken, cursors[number] = feed.take_unsaved(all=all)
            fresh += taken
        rows, totals = [], Counter[str]()
        in_memory = {delivery.key for delivery in self.ready}
        for delivery in (*fresh, *self._changed.values()):
            delivery.due_micros = delivery.due_at(now_micros)
            rows.append(as_row(self._subscription.id, delivery, now_micros))
            totals[TOTAL_OF[delivery.status]] += 1
            if delivery.has_row:
                totals["waiting"] -= 1
                self._held.discard(delivery.key)
            if delivery.status in WAITING:
                self._note_waiting(delivery, delivery.status is DeliveryStatus.DELIVERING or delivery.key in in_memory)
            delivery.has_row = True
        self._changed, self._has_replayed = {}, False
        return rows, totals, cursors

    def _note_waiting(self, delivery: QueuedDelivery, in_memory: bool) -> None:
        if in_memory:
            self._held.add(delivery.key)
            delivery.record = None  # it may wait long, and payloads can be large
        elif self._next_row_micros is None or delivery.due_micros < self._next_row_micros:
            self._next_row_micros = delivery.due_micros

    def _count_unsaved(self) -> int:
        return sum(len(feed.unsaved) for feed in self._feeds.values())


class LogFeed:
    """One pass over the log: the live one, or a replay. `reached` is the last position that it has looked at.

    Its deliveries are sent before they are saved. The saved cursor stays behind them, so a crash captures them again.
    """

    def __init__(self, main: MainProcess, tenant: Tenant, replay: int, reached: int) -> None:
        self.reached = reached
        self.unsaved: list[QueuedDelivery] = []
        self.waits_until = 0  # in microseconds, while the archive does not give its next records
        self._main = main
        self._ledger = main.ledger
        self._tenant = tenant
        self._replay = replay
        self._is_sparse = False

    async def capture(self, filter: SubscriptionFilter, first: int, last: int) -> list[QueuedDelivery]:
        """The deliveries in a page from `first` towards `last`."""
        redactions = self._ledger.redactions_of(self._tenant)
        try:
            records, self.reached = await self._read(filter, first, last)
        except ARCHIVE_FAILURES:
            self.reached, self.waits_until = first - 1, to_micros(self._main.clock.now()) + ARCHIVE_RETRY_MICROS
            return []
        found = deliveries_in(records, filter, self._replay, redactions)
        self.unsaved += found
        self._is_sparse = len(found) * 10 < self.reached - first
        return found

    def end_wait_if_due(self, now_micros: int) -> None:
        if not 0 < self.waits_until - now_micros <= ARCHIVE_RETRY_MICROS:  # also if the clock was set back
            self.waits_until = 0

    def take_unsaved(self, *, all: bool) -> tuple[list[QueuedDelivery], int]:
        """Those to write now, and the cursor to save with them.

        The newest untried ones are left for next time: by then they have usually arrived, and need one write, not two.
        """
        cut, recent = len(self.unsaved), time.monotonic() - SAVE_AFTER_SECONDS
        while cut and not all and _can_wait(self.unsaved[cut - 1], recent):
            cut -= 1
        if 0 < cut < len(self.unsaved) and self.unsaved[cut].key.seq == self.unsaved[cut - 1].key.seq:
            cut += 1  # a cursor cannot stand between an event and its `audit.recorded`
        taken, self.unsaved = self.unsaved[:cut], self.unsaved[cut:]
        return taken, self.unsaved[0].key.seq - 1 if self.unsaved else self.reached

    async def _read(self, filter: SubscriptionFilter, first: int, last: int) -> tuple[list[Record], int]:
        if self._is_sparse and last - first > 4 * PAGE:  # the database skips unwanted records faster than we can
            if not (selections := filter.selections()):
                return [], last
            widest = selections[-1]
            return await self._main.read(scan_to_gap, self._tenant, first, last, limit=PAGE, selection=widest)
        records, reached = await self._ledger.read(self._tenant, first, min(PAGE, last - first + 1))
        if len(records) <= reached - first:  # Some are damaged.
            return await self._main.read(scan_to_gap, self._tenant, first, reached, limit=PAGE)
        return records, reached


def deliveries_in(
    records: Iterable[Record], filter: SubscriptionFilter, replay: int, redactions: int = 0
) -> list[QueuedDelivery]:
    found, now = [], time.monotonic()
    copies_of: dict[tuple[str, str], tuple[int, ...]] = {}
    for record in records:
        header = record.header
        kind = header.event_type, header.source.service
        if (copies := copies_of.get(kind)) is None:
            copies = copies_of[kind] = filter.copies(*kind)
        for audit in copies:
            id, type = (audit_event_id(record), AUDIT_TYPE) if audit else (header.event_id, header.event_type)
            key, accepted = DeliveryKey(header.sequence, replay, audit), to_micros(header.observed_at)
            found.append(
                QueuedDelivery(key, id, type, accepted, accepted, captured_at=now, record=record, redactions=redactions)
            )
    return found


def _can_wait(delivery: QueuedDelivery, recent: float) -> bool:
    return delivery.status is DeliveryStatus.QUEUED and not delivery.history and delivery.captured_at > recent
