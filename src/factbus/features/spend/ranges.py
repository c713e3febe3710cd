"""Spend between any two instants: whole days, then whole hours, and single calls only for what is left at the ends."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from factbus.features.spend.charges import CHARGES, Charge
from factbus.features.spend.periods import DAY, HOUR, CalendarUnit, period_at
from factbus.features.spend.tables import AMOUNTS, spend_calls, spend_totals
from factbus.ledger.tenants import Tenant
from factbus.store.giving_way import giving_way
from factbus.store.sums import halves, wholes
from factbus.store.transaction import Transaction

# Midnights that lie beyond every date.
EARLIEST = -1_000_000 * DAY
LATEST = 4_000_000 * DAY

_GRAINS = (("day", DAY), ("hour", HOUR))
_SESSION_GRAINS = (("session", DAY),)


class Share(NamedTuple):
    source: str
    charge: Charge
    period: int  # a time within it, if periods were asked for
    numbers: list[int]


def shares(
    tx: Transaction,
    tenant: Tenant,
    since: int,
    until: int,
    *,
    by_day: bool = False,
    by_session: bool = False,
    as_of_seq: int | None = None,
) -> Iterator[Share]:
    """Parts that add up to all the spend in the range. A charge can come up in several of them."""
    grains = () if as_of_seq is not None else _SESSION_GRAINS if by_session else _GRAINS
    decode = cache(CHARGES.decode)
    for grain, start, end in _cover(since, until, grains):
        if grain:
            table = spend_totals
            within = [table.c.grain == grain, table.c.start >= start]
        else:
            table = spend_calls
            within = [table.c.start > start - HOUR, table.c.time >= start, table.c.time < end]
            within += [] if as_of_seq is None else [table.c.seq <= as_of_seq]
        summed = _summed(table, by_day).where(table.c.tenant_id == tenant.id, table.c.start < end, *within).subquery()
        named = sa.select(*(CHARGES.look_up(tenant, it, summed.c.series) for it in ("source", "names")), summed)
        for source, names, _, day, *parts in giving_way(tx.rows(named)):
            yield Share(source, decode(names), EARLIEST + day * DAY, wholes(parts))


def shares_by_period(
    tx: Transaction,
    tenant: Tenant,
    since: int,
    until: int,
    unit: CalendarUnit,
    zone: ZoneInfo,
    *,
    by_session: bool,
    as_of_seq: int | None,
) -> Iterator[Share]:
    """The same, with each part inside one day, week or month of the zone."""
    read = partial(shares, tx, tenant, by_session=by_session, as_of_seq=as_of_seq)
    if zone.key == "UTC":
        yield from read(since, until, by_day=True)
        return
    hours = sa.select(sa.func.min(spend_totals.c.start)).filter_by(tenant_id=tenant.id, grain="hour")
    # From one period with spend straight to the next, however many years lie between them.
    while (hour := tx.scalar(hours.where(spend_totals.c.start > since - HOUR))) is not None:
        if (start := max(hour, since)) >= until:
            return
        since = min(period_at(unit, start, zone).end, until)
        yield from (share._replace(period=start) for share in read(start, since))


def _cover(start: int, end: int, grains: Sequence[tuple[str, int]]) -> Iterator[tuple[str | None, int, int]]:
    """The range in pieces, each of the coarsest grain that fits."""
    if start >= end:
        return
    if not grains:
        yield None, start, end
        return
    (grain, size), finer = grains[0], grains[1:]
    first, last = start + -start % size, end - end % size
    if first >= last:
        yield from _cover(start, end, finer)
        return
    yield from _cover(start, first, finer)
    yield grain, first, last
    yield from _cover(last, end, finer)


@cache
def _summed(table: sa.Table, by_day: bool) -> sa.Select[*tuple[Any, ...]]:
    day = sa.literal_column(f"(start + {-EARLIEST}) / {DAY}" if by_day else "0", sa.BigInteger).label("day")
    sums = (half for name in AMOUNTS for half in halves(table.c[name]))
    return sa.select(table.c.series, day, *sums).group_by(table.c.series, *([day] if by_day else []))
