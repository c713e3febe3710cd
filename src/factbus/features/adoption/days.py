"""Each series' samples added up by day, so that a query reads single samples only at the ends of its range."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from factbus.features.adoption.tables import metric_days, metric_samples
from factbus.ledger.tenants import Tenant
from factbus.store.sums import SPLIT, halves, key_columns
from factbus.store.transaction import Transaction

SampleRow = tuple[int, int, int, int, bool, str]  # as in `metric_samples`

DAY = 86_400 * 10**6

_sample, _day = metric_samples.c, metric_days.c
_SUMS = ", ".join(f"{name} = metric_days.{name} + excluded.{name}" for name in ("samples", "high", "low"))
_ADD = f"({key_columns(metric_days)}) DO UPDATE SET {_SUMS}, latest = excluded.latest"
_TOTALS = sa.select(
    _sample.additive, _sample.source, sa.func.count(), *halves(_sample.value), sa.func.max(_sample.time)
).group_by(_sample.additive, _sample.source)


def add_to_days(tx: Transaction, tenant: Tenant, stored: Sequence[SampleRow]) -> None:
    """Count samples that have just been stored. A day is added up again if one of them may have replaced another."""
    times: dict[tuple[int, int], list[int]] = defaultdict(list)
    for _, series, time, *_rest in stored:
        times[series, time - time % DAY].append(time)
    again = {(series, day) for series, day, latest in _latest(tx, tenant, times) if min(times[series, day]) <= latest}
    groups: dict[tuple[int, int, bool, str], list[tuple[int, int]]] = defaultdict(list)
    for _, series, time, value, additive, source in stored:
        if (series, day := time - time % DAY) not in again:
            groups[series, day, additive, source].append((time, value))
    rows: list[tuple[Any, ...]] = [
        (tenant.id, *key, len(samples), *divmod(sum(value for _, value in samples), SPLIT), max(samples)[0])
        for key, samples in groups.items()
    ]
    for series, day in again:
        key = {"tenant_id": tenant.id, "series": series}
        tx.execute(sa.delete(metric_days).filter_by(**key, day=day))
        found = tx.rows(_TOTALS.filter_by(**key).where(_sample.time >= day, _sample.time < day + DAY))
        rows += [(tenant.id, series, day, additive, source, *map(int, sums)) for additive, source, *sums in found]
    tx.insert_rows(metric_days, rows, on_conflict=_ADD)


def parts_between(
    tenant: Tenant, series: sa.Select[Any], since: int | None, until: int | None, hidden: Collection[str]
) -> sa.Subquery:
    """Rows like those of `metric_days` that add up to the samples of these series in the range."""

    def select(table: sa.Table, time: str, start: int | None, end: int | None, *columns: Any) -> sa.Select[Any]:
        within = [table.c.tenant_id == tenant.id, table.c.series.in_(series), table.c.source.not_in(hidden)]
        within += [] if start is None else [table.c[time] >= start]
        within += [] if end is None else [table.c[time] < end]
        return sa.select(*table.c["series", "additive", "source"], *columns).where(*within)

    first = None if since is None else since + -since % DAY
    last = None if until is None else until - until % DAY
    is_short = first is not None and last is not None and first > last
    ends = [(since, until)] if is_short else [end for end in ((since, first), (last, until)) if end[0] != end[1]]
    single = sa.literal(1), _sample.value // SPLIT, _sample.value % SPLIT, _sample.time
    days = select(metric_days, "day", first, last, *_day["samples", "high", "low", "latest"])
    return sa.union_all(days, *(select(metric_samples, "time", *end, *single) for end in ends)).subquery()


def _latest(tx: Transaction, tenant: Tenant, wanted: Collection[tuple[int, int]]) -> list[tuple[int, int, int]]:
    """For those of these series and days that have samples, the time of each source's latest."""
    days = [day for _, day in wanted]
    query = sa.select(*_day["series", "day", "latest"]).filter_by(tenant_id=tenant.id)
    query = query.where(_day.series.in_({series for series, _ in wanted}), _day.day.between(min(days), max(days)))
    return [(series, day, latest) for series, day, latest in tx.rows(query) if (series, day) in wanted]
