"""From a stretch of the log to the deliveries that it holds for one subscription."""

import time
from collections.abc import Iterable

from factbus.events.record import Record
from factbus.features.webhooks.api import DeliveryStatus
from factbus.features.webhooks.delivery import DeliveryKey, QueuedDelivery
from factbus.features.webhooks.filters import AUDIT_TYPE, SubscriptionFilter
from factbus.features.webhooks.wrapping import audit_event_id
from factbus.ledger.log import Ledger
from factbus.ledger.queries import scan
from factbus.ledger.tenants import Tenant
from factbus.store.columns import to_micros

PAGE = 500
PATIENCE_SECONDS = 0.5


def deliveries_in(
    records: Iterable[Record], filter: SubscriptionFilter, replay: int, redactions: int = 0
) -> list[QueuedDelivery]:
    found, now = [], time.monotonic()
    judged: dict[tuple[str, str], tuple[int, ...]] = {}
    for record in records:
        header = record.header
        kind = header.event_type, header.source.service
        if (copies := judged.get(kind)) is None:
            copies = judged[kind] = filter.copies(*kind)
        for audit in copies:
            id, type = (audit_event_id(record), AUDIT_TYPE) if audit else (header.event_id, header.event_type)
            key, accepted = DeliveryKey(header.sequence, replay, audit), to_micros(header.observed_at)
            found.append(
                QueuedDelivery(key, id, type, accepted, accepted, captured_at=now, record=record, redactions=redactions)
            )
    return found


class Feed:
    """One pass over the log: the live one, or a replay. `reached` is the last position that it has looked at.

    Its deliveries are sent before they are saved. The saved cursor stays behind them, so a crash captures them again.
    """

    def __init__(self, ledger: Ledger, tenant: Tenant, replay: int, reached: int) -> None:
        self.reached = reached
        self.unsaved: list[QueuedDelivery] = []
        self._ledger = ledger
        self._tenant = tenant
        self._replay = replay
        self._is_sparse = False

    async def capture(self, filter: SubscriptionFilter, first: int, last: int) -> list[QueuedDelivery]:
        """The deliveries in a page from `first` towards `last`."""
        redactions = self._ledger.redactions
        records, self.reached = await self._read(filter, first, last)
        found = deliveries_in(records, filter, self._replay, redactions)
        self.unsaved += found
        self._is_sparse = len(found) * 10 < self.reached - first
        return found

    def take_unsaved(self, *, all: bool) -> tuple[list[QueuedDelivery], int]:
        """Those to write now, and the cursor to save with them.

        The newest untried ones are left for next time: by then they have usually arrived, and need one write, not two.
        """
        cut, recent = len(self.unsaved), time.monotonic() - PATIENCE_SECONDS
        while cut and not all and _can_wait(self.unsaved[cut - 1], recent):
            cut -= 1
        if 0 < cut < len(self.unsaved) and self.unsaved[cut].key.seq == self.unsaved[cut - 1].key.seq:
            cut += 1  # a cursor cannot stand between an event and its `audit.recorded`
        taken, self.unsaved = self.unsaved[:cut], self.unsaved[cut:]
        return taken, self.unsaved[0].key.seq - 1 if self.unsaved else self.reached

    async def _read(self, filter: SubscriptionFilter, first: int, last: int) -> tuple[list[Record], int]:
        if self._is_sparse and last - first > 4 * PAGE:  # the database skips a long dull stretch faster than we can
            if not (selections := filter.selections()):
                return [], last
            widest = selections[-1]
            return await self._ledger.store.read(
                lambda tx: scan(tx, self._tenant, first, last, limit=PAGE, selection=widest)
            )
        return await self._ledger.read(self._tenant, first, min(PAGE, last - first + 1))


def _can_wait(delivery: QueuedDelivery, recent: float) -> bool:
    return delivery.status is DeliveryStatus.QUEUED and not delivery.history and delivery.captured_at > recent
