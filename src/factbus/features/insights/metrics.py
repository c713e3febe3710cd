"""Metrics: deltas are added up and snapshots keep the latest, with one sample for each series and instant."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import Self

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import replace

from factbus.access.principal import Principal
from factbus.api.queries import PageRequest
from factbus.events.mentions import Mentions
from factbus.events.payloads import MetricSample
from factbus.events.record import Record
from factbus.features.insights.expiry import EXPIRED, REDACTED, split_expiry, without_addresses
from factbus.features.insights.removed import any_removed
from factbus.features.insights.series import Series, without_mentions
from factbus.features.insights.sums import halves, key_columns, wholes
from factbus.features.insights.tables import metric_samples, series
from factbus.features.insights.visibility import FoldedPage, hidden_sources, numeric_cursor
from factbus.ledger.change import Change
from factbus.ledger.damage import damaged_ranges
from factbus.ledger.tenants import Tenant
from factbus.ledger.views import Views
from factbus.store.columns import from_micros, to_micros
from factbus.store.store import Store
from factbus.store.transaction import Transaction

PERMISSION = "adoption:metrics:read"
PER_PERSON_PERMISSION = "adoption:developer:read"
IMPERSONAL_KINDS = ("team", "org", "agent")  # any other subject, a session included, may be one person

_TYPE = "metric.sampled"
_sample = metric_samples.c
_decode = msgspec.json.Decoder(MetricSample).decode
_REPLACE = (
    f"({key_columns(metric_samples)}) DO UPDATE"
    " SET value = excluded.value, additive = excluded.additive, source = excluded.source"
)


class _Measure(Struct, frozen=True, order=True, gc=False):
    name: str
    subject_kind: str
    subject: str
    dimensions: tuple[tuple[str, str], ...]
    unit: str

    def without(self, person: Mentions) -> Self:
        names = {name: person.removed_from(getattr(self, name)) for name in ("name", "subject_kind", "subject", "unit")}
        return replace(self, **names, dimensions=without_mentions(self.dimensions, person))

    def expired(self) -> Self:
        subject = self.subject if self.subject_kind in IMPERSONAL_KINDS else EXPIRED
        return replace(self, subject=subject, dimensions=without_addresses(self.dimensions))


_MEASURES = Series("metrics", _Measure)


class MetricQuery(Struct, frozen=True, kw_only=True):
    name: str | None = None
    subject: str | None = None
    since: datetime | None = None
    until: datetime | None = None


class Metric(Struct, kw_only=True):
    """`subject` is null where the value is a sum over people whom the caller may not see one by one."""

    name: str
    subject_kind: str
    subject: str | None
    dimensions: dict[str, str]
    unit: str
    additive: bool
    value: int
    samples: int
    last_seen: datetime


class MetricsView:
    name = "metrics"
    types = frozenset({_TYPE, REDACTED})

    def apply(self, tx: Transaction, tenant: Tenant, records: list[Record]) -> None:
        latest: dict[tuple[_Measure, int], tuple[int, bool, str]] = {}
        last_met: dict[tuple[str, _Measure], int] = {}
        samples, expired_through = split_expiry(records)
        for record in samples:
            sample = _decode(record.payload or b"")
            dimensions = tuple((sample.dimensions or {}).items())
            measure = _Measure(sample.name, sample.subject_kind, sample.subject_ref, dimensions, sample.unit or "")
            latest[measure, to_micros(sample.occurred_at)] = sample.value, bool(sample.additive), record.source
            # The source is no part of a series, so that two connectors which report one sample count it once.
            last_met["", measure] = record.seq
        ids = _MEASURES.number(tx, tenant, last_met)
        rows = [(tenant.id, ids["", measure], time, *rest) for (measure, time), rest in latest.items()]
        tx.insert_rows(metric_samples, sorted(rows), on_conflict=_REPLACE)
        _MEASURES.expire(tx, tenant, expired_through)

    def reset(self, tx: Transaction, tenant: Tenant) -> None:
        """Folding a sample again replaces it, so the rows can stay where some could not be written again."""
        if not any_removed(tx, tenant, self.types):
            _MEASURES.reset(tx, tenant)
            tx.execute(sa.delete(metric_samples).filter_by(tenant_id=tenant.id))

    def erase(self, change: Change, person: Mentions) -> None:
        _MEASURES.erase(change.tx, change.tenant, person)


class Metrics:
    def __init__(self, store: Store, views: Views) -> None:
        self._store = store
        self._views = views

    async def list(self, principal: Principal, query: MetricQuery, page: PageRequest) -> FoldedPage[Metric]:
        principal.require_role(PERMISSION)
        if query.subject:
            principal.require_role(PER_PERSON_PERMISSION)
        start = numeric_cursor(page) or 0
        end = start + page.limit
        is_current = await self._views.catch_up(principal.tenant, "metrics")
        found = await self._store.read(lambda tx: _gather(tx, principal, query))
        damaged = await self._store.read(lambda tx: damaged_ranges(tx, principal.tenant))
        has_more = end < len(found)
        return FoldedPage(found[start:end], str(end) if has_more else None, has_more, not is_current, damaged)


def _gather(tx: Transaction, principal: Principal, query: MetricQuery) -> list[Metric]:
    merged: dict[tuple[_Measure, bool], Metric] = {}
    for measure, source, additive, value, samples, last in _values(tx, principal, query):
        is_named = measure.subject_kind in IMPERSONAL_KINDS or principal.may(PER_PERSON_PERMISSION, _TYPE, source)
        shown = measure if is_named else replace(measure, subject="")
        if (query.name or shown.name) != shown.name or (query.subject or shown.subject) != shown.subject:
            continue
        metric = merged.get((shown, additive)) or Metric(
            name=shown.name,
            subject_kind=shown.subject_kind,
            subject=shown.subject if is_named else None,
            dimensions=dict(shown.dimensions),
            unit=shown.unit,
            additive=additive,
            value=0,
            samples=0,
            last_seen=last,
        )
        merged[shown, additive] = replace(
            metric, value=metric.value + value, samples=metric.samples + samples, last_seen=max(metric.last_seen, last)
        )
    return [merged[key] for key in sorted(merged)]


def _values(
    tx: Transaction, principal: Principal, query: MetricQuery
) -> Iterator[tuple[_Measure, str, bool, int, int, datetime]]:
    """Each series' sum of deltas from each source, and its latest snapshot, with their counts and last times."""
    within = [_sample.tenant_id == principal.tenant.id]
    if hidden := hidden_sources(tx, principal, PERMISSION, _TYPE, sa.select(_sample.source).where(*within)):
        within.append(_sample.source.not_in(hidden))
    # Naming the series lets the database go straight to each one's samples in the range. `_gather` matches exactly.
    wanted = (msgspec.json.encode(name).decode()[:200] for name in (query.name, query.subject) if name)
    likely = (series.c.names.contains(name, autoescape=True) for name in wanted)
    within.append(_sample.series.in_(sa.select(series.c.id).where(_MEASURES.of(principal.tenant), *likely)))
    within += [_sample.time >= to_micros(query.since)] if query.since else []
    within += [_sample.time < to_micros(query.until)] if query.until else []
    counted = sa.select(_sample.series, sa.func.count().label("samples"), sa.func.max(_sample.time).label("last"))
    counted = counted.where(*within).group_by(_sample.series)
    names_of = partial(_MEASURES.look_up, principal.tenant, "names")

    deltas = counted.where(_sample.additive).add_columns(_sample.source, *halves(_sample.value))
    sums = deltas.group_by(_sample.source).subquery()
    for names, _, samples, last, source, *parts in tx.rows(sa.select(names_of(sums.c.series), sums)):
        yield _MEASURES.decode(names), source, True, wholes(parts)[0], samples, from_micros(last)

    levels = counted.where(~_sample.additive).subquery()
    latest = sa.select(names_of(levels.c.series), levels.c.samples, levels.c.last, _sample.source, _sample.value).where(
        _sample.tenant_id == principal.tenant.id,
        _sample.series == levels.c.series,
        _sample.time == levels.c.last,
    )
    for names, samples, last, source, value in tx.rows(latest):
        yield _MEASURES.decode(names), source, False, value, samples, from_micros(last)
