"""The part of a backlog that has no rows yet, because it still waits in the log."""

from collections.abc import Iterable, Iterator, Sequence
from heapq import nlargest
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from factbus.features.webhooks.capture import deliveries_in
from factbus.features.webhooks.deliveries import LIVE, Delivery, Key
from factbus.features.webhooks.filters import Filter, stretches
from factbus.features.webhooks.subscription_store import Stored, StoredReplay
from factbus.ledger.queries import scan
from factbus.ledger.tenants import Tenant
from factbus.store.transaction import Transaction

Place = tuple[Key, str]  # with its subscription's id: where a delivery stands in a list

_RECORDS_PER_SCAN = 200


class Stretch(NamedTuple):
    """Records that a subscription's live feed or replay has yet to judge. Both ends are included."""

    subscription_id: str
    replay: int
    filter: Filter
    first: int
    last: int

    def within(self, first: int, last: int | None = None) -> "Stretch":
        return self._replace(first=max(self.first, first), last=self.last if last is None else min(self.last, last))


def stretches_ahead(subscription: Stored, cursor: int, replays: Sequence[StoredReplay], size: int) -> list[Stretch]:
    id = subscription.id
    return [
        *(Stretch(id, LIVE, *stretch) for stretch in stretches(subscription.filters, cursor + 1, size)),
        *(Stretch(id, run.number, run.filter, run.cursor + 1, run.to_seq) for run in replays if run.is_running),
    ]


def read_uncaptured(
    tx: Transaction, tenant: Tenant, ahead: Iterable[Stretch], *, limit: int, before: Place | None = None
) -> dict[Place, Delivery]:
    """The latest deliveries that these stretches will yield, under the keys that they will have."""
    found: list[tuple[Place, Delivery]] = []
    for stretch in ahead:
        too_early = found[-1][1].key.seq if len(found) == limit else 0
        placed = _latest_first(tx, tenant, stretch.within(too_early, before[0].seq if before else None))
        wanted = (each for each in placed if not before or each[0] < before)
        found = nlargest(limit, [*found, *islice(wanted, limit)], key=itemgetter(0))
    return dict(found)


def _latest_first(tx: Transaction, tenant: Tenant, stretch: Stretch) -> Iterator[tuple[Place, Delivery]]:
    id, replay, filter, first, last = stretch
    selections = filter.selections()
    while selections and last >= first:
        records, reached = scan(tx, tenant, last, first, limit=_RECORDS_PER_SCAN, selection=selections[-1])
        for delivery in reversed(deliveries_in(reversed(records), filter, replay)):
            delivery.record = None  # payloads can be large
            yield (delivery.key, id), delivery
        last = reached - 1
