"""The few deliveries that a worker holds in memory, and what it owes the database about them.

The rest of a backlog stays on disk: as rows once they have been captured, and before that as the log itself.
"""

from collections import Counter, deque
from collections.abc import Iterable
from itertools import islice
from typing import Any

from factbus.features.webhooks.api import DeliveryStatus
from factbus.features.webhooks.delivery import WAITING, DeliveryKey, QueuedDelivery
from factbus.features.webhooks.delivery_store import TOTAL_OF, as_row, read_due, read_in_order
from factbus.ledger.log import Ledger
from factbus.ledger.queries import records_at
from factbus.ledger.tenants import Tenant

WINDOW = 1000

_RECORDS_PER_READ = 200


class Backlog:
    def __init__(self, ledger: Ledger, tenant: Tenant, subscription_id: str, *, ordered: bool) -> None:
        self.ready: deque[QueuedDelivery] = deque()
        self.next_due_micros: int | None = 0  # when the disk has more for us
        self.changed: dict[DeliveryKey, QueuedDelivery] = {}
        self._ledger = ledger
        self._tenant = tenant
        self._id = subscription_id
        self._ordered = ordered
        self._held: set[DeliveryKey] = set()  # rows that are waiting on disk, and are in memory too
        self._nudges = 0

    def look_at_disk(self) -> None:
        """Someone else may have queued rows."""
        self.next_due_micros = 0
        self._nudges += 1

    def wants_rows(self, *, by_micros: int) -> bool:
        """Whether there is room for rows that will be due by then."""
        return self.next_due_micros is not None and self.next_due_micros <= by_micros and len(self._held) <= WINDOW

    async def load(self, now_micros: int) -> None:
        """Take up rows that are due. Call this between saves, when the disk agrees with what we hold."""
        store, held, nudges = self._ledger.store, frozenset(self._held), self._nudges
        if self._ordered:
            found = await store.read(lambda tx: read_in_order(tx, self._id, besides=held, limit=WINDOW))
            next_due = 0 if len(found) == WINDOW else None
        else:
            found, next_due = await store.read(
                lambda tx: read_due(tx, self._id, now_micros, besides=held, limit=WINDOW)
            )
        if nudges == self._nudges:
            self.next_due_micros = next_due
        self.ready += found
        self._held.update(delivery.key for delivery in found)

    async def fetch_records(self, batch_size: int) -> None:
        """See that the next batch has its records, and none that was read before an erasure.

        A delivery whose record is damaged becomes a dead letter, to be redelivered after the repair.
        """
        while stale := [delivery for delivery in islice(self.ready, batch_size) if not self.has_record(delivery)]:
            start, redactions = self.ready.index(stale[0]), self._ledger.redactions
            wanting = list(islice(self.ready, start, start + _RECORDS_PER_READ))
            seqs = {delivery.key.seq for delivery in wanting}
            records = await self._ledger.store.read(lambda tx: records_at(tx, self._tenant, seqs))  # noqa: B023
            for delivery in wanting:
                delivery.record, delivery.redactions = records.get(delivery.key.seq), redactions
                if delivery.record is None and delivery in self.ready:
                    self.ready.remove(delivery)
                    delivery.withhold(
                        DeliveryStatus.DEAD, "damaged", "Its record is damaged. Run `factbus ledger check`."
                    )
                    self.note_change([delivery])

    def has_record(self, delivery: QueuedDelivery) -> bool:
        return delivery.record is not None and delivery.redactions == self._ledger.redactions

    def note_change(self, batch: list[QueuedDelivery]) -> None:
        """Call after any change of status. What is to be retried goes to disk, unless its turn must be kept."""
        for delivery in batch:
            delivery.record = None
            if delivery.has_row:
                self.changed[delivery.key] = delivery
        if self._ordered and batch[0].status is DeliveryStatus.QUEUED:
            self.ready.extendleft(reversed(batch))

    def hurry(self, now_micros: int) -> None:
        """Have a retry that keeps its turn, and so holds up all the rest, go now."""
        for delivery in self.ready:
            delivery.due_micros = min(delivery.due_micros, now_micros)

    def take_rows(self, fresh: Iterable[QueuedDelivery], now_micros: int) -> tuple[list[tuple[Any, ...]], Counter[str]]:
        """The rows to write, and how they move the totals. They now count as saved, so the write must succeed."""
        rows, totals = [], Counter[str]()
        in_memory = {delivery.key for delivery in self.ready}
        for delivery in (*fresh, *self.changed.values()):
            rows.append(as_row(self._id, delivery, now_micros))
            totals[TOTAL_OF[delivery.status]] += 1
            if delivery.has_row:
                totals["waiting"] -= 1
                self._held.discard(delivery.key)
            if delivery.status in WAITING:
                self._keep_track(delivery, delivery.status is DeliveryStatus.DELIVERING or delivery.key in in_memory)
            delivery.has_row = True
        self.changed.clear()
        return rows, totals

    def _keep_track(self, delivery: QueuedDelivery, in_memory: bool) -> None:
        if in_memory:
            self._held.add(delivery.key)
            delivery.record = None  # it may wait long, and payloads can be large
        elif self.next_due_micros is None or delivery.due_micros < self.next_due_micros:
            self.next_due_micros = delivery.due_micros
