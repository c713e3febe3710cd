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
from factbus.access.visibility import hidden_sources
from factbus.api.views import FoldedPage, numeric_cursor
from factbus.events.mentions import Mentions
from factbus.events.payloads import MetricSample
from factbus.events.record import Record
from factbus.features.adoption import api
from factbus.features.adoption.api import Metric, MetricQuery
from factbus.features.adoption.days import add_to_days, parts_between
from factbus.features.adoption.tables import metric_days, metric_samples
from factbus.ledger.change import Change
from factbus.ledger.damage import damaged_ranges
from factbus.ledger.tenants import Tenant
from factbus.ledger.view_retention import (
    EXPIRED,
    REDACTED,
    any_removed,
    expire_addresses,
    mentions_of,
    split_expiry,
    without_mentions,
)
from factbus.ledger.view_series import Series, series
from factbus.operations.handlers import serves
from factbus.server.services import Services
from factbus.store.columns import from_micros, to_micros
from factbus.store.giving_way import giving_way
from factbus.store.sums import key_columns, wholes
from factbus.store.transaction import Transaction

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
        return replace(self, subject=subject, dimensions=expire_addresses(self.dimensions))


_MEASURES = Series("metrics", _Measure)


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
        if rows:
            add_to_days(tx, tenant, rows)
        _MEASURES.expire(tx, tenant, expired_through)

    def reset(self, tx: Transaction, tenant: Tenant) -> None:
        """Folding a sample again replaces it, so the rows can stay where some could not be written again."""
        if not any_removed(tx, tenant, self.types):
            _MEASURES.reset(tx, tenant)
            for table in (metric_samples, metric_days):
                tx.execute(sa.delete(table).filter_by(tenant_id=tenant.id))


def erase_from_metrics(change: Change, subject: str) -> None:
    _MEASURES.erase(change.tx, change.tenant, mentions_of(subject, change.tenant))


@serves(api.LIST)
async def list_metrics(services: Services, principal: Principal, query: MetricQuery) -> FoldedPage[Metric]:
    """Sums of deltas and latest snapshots.

    People are summed together unless the caller holds `adoption:developer:read`.
    """
    if query.subject:
        principal.require_role(PER_PERSON_PERMISSION)
    start = numeric_cursor(query) or 0
    end = start + query.limit
    is_current = await services.views.catch_up(principal.tenant, "metrics")
    found = await services.store.read(lambda tx: _gather(tx, principal, query))
    damaged = await services.store.read(lambda tx: damaged_ranges(tx, principal.tenant))
    has_more = end < len(found)
    return FoldedPage(found[start:end], str(end) if has_more else None, has_more, not is_current, damaged)


def _gather(tx: Transaction, principal: Principal, query: MetricQuery) -> list[Metric]:
    merged: dict[tuple[_Measure, bool], Metric] = {}
    for measure, source, additive, value, samples, last in giving_way(_values(tx, principal, query)):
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
    tenant = principal.tenant
    sources = sa.select(metric_days.c.source).filter_by(tenant_id=tenant.id)
    hidden = hidden_sources(tx, principal, api.READ, _TYPE, sources)
    # Naming the series lets the database go straight to each one's rows in the range. `_gather` matches exactly.
    wanted = (msgspec.json.encode(name).decode()[:200] for name in (query.name, query.subject) if name)
    likely = (series.c.names.contains(name, autoescape=True) for name in wanted)
    since, until = (to_micros(time) if time else None for time in (query.since, query.until))
    part = parts_between(tenant, sa.select(series.c.id).where(_MEASURES.of(tenant), *likely), since, until, hidden).c
    counted = sa.select(part.series, sa.func.sum(part.samples).label("samples"), sa.func.max(part.latest).label("last"))
    counted = counted.group_by(part.series)
    names_of = partial(_MEASURES.look_up, tenant, "names")

    deltas = counted.where(part.additive).add_columns(part.source, sa.func.sum(part.high), sa.func.sum(part.low))
    sums = deltas.group_by(part.source).subquery()
    for names, _, samples, last, source, *parts in tx.rows(sa.select(names_of(sums.c.series), sums)):
        yield _MEASURES.decode(names), source, True, wholes(parts)[0], int(samples), from_micros(last)

    levels = counted.where(~part.additive).subquery()
    latest = sa.select(names_of(levels.c.series), levels.c.samples, levels.c.last, _sample.source, _sample.value).where(
        _sample.tenant_id == tenant.id,
        _sample.series == levels.c.series,
        _sample.time == levels.c.last,
    )
    for names, samples, last, source, value in tx.rows(latest):
        yield _MEASURES.decode(names), source, False, value, int(samples), from_micros(last)
