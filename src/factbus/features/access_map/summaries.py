"""Reading summaries of the access map.

- That of a whole map is kept in memory, and brought up to date from the sightings that have been folded since.
- It is made anew when the grants or the claims differ, or when the view says that the map was rewritten.
- That of a part, a period or a grouping is made for each request.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from factbus.access.principal import Principal
from factbus.api.views import require_ordered
from factbus.features.access_map.api import Basis, DriftQuery, Edge
from factbus.features.access_map.drift import WRITING_MODES, GrantIndex, ReadOnlyClaims
from factbus.features.access_map.rows import (
    Hidden,
    edge_from,
    has_names,
    hidden_from,
    name_conditions,
    rows_in_period,
    select_edges,
    visible_rows,
    wanted_names,
)
from factbus.features.access_map.summary import IDENTITY, Access, Criteria, MapSummary, identity
from factbus.features.access_map.tables import access_edges, access_sightings
from factbus.features.access_map.view import REWRITTEN
from factbus.ledger.cursors import read_cursor
from factbus.ledger.damage import SeqRange, damaged_ranges
from factbus.ledger.view_retention import EXPIRED
from factbus.server.services import Services
from factbus.store.giving_way import giving_way
from factbus.store.transaction import Transaction

MAX_KEPT = 16

_edge = access_edges.c


class Summarised(NamedTuple):
    summary: MapSummary
    criteria: Criteria
    stale: bool
    damaged: list[SeqRange]


class _Kept(NamedTuple):
    summary: MapSummary
    seq: int
    version: int  # a hash of what must stay the same


class _Row(NamedTuple):
    times: int
    first_seen: datetime
    last_seen: datetime
    signal: str
    confidence: str
    writing_tool: str


class Summaries:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._kept: dict[tuple[int, Hidden], _Kept] = {}  # the one used longest ago comes first
        services.store.signals.listen(REWRITTEN, self._forget)

    async def read(self, principal: Principal, query: DriftQuery) -> Summarised:
        require_ordered(query.since, query.until)
        tenant = principal.tenant
        is_current = await self._services.views.catch_up(tenant, "access")
        is_whole = query == DriftQuery(limit=query.limit)

        def read(tx: Transaction) -> tuple[Hidden, _Kept, Summarised]:
            hidden = hidden_from(tx, principal)
            visible = partial(visible_rows, tx, principal, hidden, query.group_by)
            criteria, seq = _criteria(tx, visible(access_edges), query), read_cursor(tx, tenant, "view/access")
            rules = (tuple(map(identity, each.edges)) for each in (criteria.grants, criteria.claims))
            version = hash((read_cursor(tx, tenant, REWRITTEN), *rules))
            kept = self._kept.get((tenant.id, hidden)) if is_whole else None
            if kept and kept.version == version and kept.seq <= seq:
                rows = visible(_seen_after(tenant.id, kept.seq))
                summary = kept.summary.updated(criteria, _accesses(tx, rows, rows.c.times_before))
            else:
                rows = visible(rows_in_period(tx, principal, query))
                needed = _needed(rows, query, criteria)
                summary = MapSummary().updated(criteria, _accesses(tx, rows, sa.literal(0), needed))
            found = Summarised(summary, criteria, not is_current, damaged_ranges(tx, tenant))
            return hidden, _Kept(summary, seq, version), found

        redactions = self._services.ledger.redactions_of(tenant)
        hidden, kept, found = await self._services.store.read(read)
        if is_whole and redactions == self._services.ledger.redactions_of(tenant):
            self._kept.pop((tenant.id, hidden), None)
            self._kept = dict([*self._kept.items(), ((tenant.id, hidden), kept)][-MAX_KEPT:])
        return found

    def _forget(self, tenant_id: str) -> None:
        """So that erased names leave memory at once."""
        self._kept = {key: kept for key, kept in self._kept.items() if key[0] != int(tenant_id)}


def _criteria(tx: Transaction, rows: sa.Subquery, query: DriftQuery) -> Criteria:
    def in_force(basis: Basis, *conditions: sa.ColumnElement[bool]) -> list[Edge]:
        edges = select_edges(rows, rows.c.basis == basis, rows.c.resource != EXPIRED, *conditions)
        return [edge_from(row) for row in tx.rows(edges)]

    grants, claims = GrantIndex(in_force("permitted")), ReadOnlyClaims(in_force("declared", rows.c.mode == "read"))
    return Criteria(grants, claims, partial(has_names, wanted=wanted_names(query)))


def _needed(rows: sa.Subquery, query: DriftQuery, criteria: Criteria) -> sa.ColumnElement[bool]:
    """The observed edges that bear on the query's names, and perhaps more."""
    # A grant with a star in its name is used by edges that share only what comes before the star.
    names = {column: name[: name.find("*") + 1] or name for column, name in wanted_names(query).items()}
    named = sa.and_(sa.true(), *name_conditions(rows, names))
    return named | rows.c.mode.in_(WRITING_MODES) if any(map(criteria.is_wanted, criteria.claims.edges)) else named


def _seen_after(tenant_id: int, seq: int) -> sa.FromClause:
    """All the rows of each edge that was seen after this position, with how often each had been seen until then."""
    sighting, other = access_sightings.c, access_edges.alias().c
    later = sa.select(sighting.edge, sa.func.count().label("times")).filter_by(tenant_id=tenant_id)
    recent = _materialised(later.where(sighting.seq > seq).group_by(sighting.edge))
    # The tenant is not named again, or PostgreSQL might walk its whole map.
    named = other["tenant_id", "basis", "origin", "resource"]
    names = _materialised(sa.select(*named).where(other.id.in_(sa.select(recent.c.edge))).distinct())
    rows = _materialised(sa.select(access_edges).join(names, sa.and_(*(_edge[it.name] == it for it in names.c))))
    before = rows.c["count"] - sa.func.coalesce(recent.c.times, 0)
    return (
        sa.select(rows, before.label("times_before"))
        .outerjoin_from(rows, recent, recent.c.edge == rows.c.id)
        .subquery()
    )


def _materialised(query: sa.Select[*tuple[Any, ...]]) -> sa.CTE:
    """Or the planner might begin from the tenant's whole map."""
    return query.cte().prefix_with("MATERIALIZED")


def _accesses(
    tx: Transaction, rows: sa.Subquery, times_before: sa.ColumnElement[int], *conditions: sa.ColumnElement[bool]
) -> Iterator[tuple[Access | None, Access]]:
    """Each observed edge as it was, if it was there, and as it is."""
    query = sa.select(*rows.c[*IDENTITY, "count", *_Row._fields[1:]], times_before)
    query = query.where(rows.c.basis == "observed", *conditions).order_by(*rows.c[IDENTITY])
    with tx.execute(query.execution_options(yield_per=1000)) as found:
        for names, group in groupby(giving_way(found), key=itemgetter(slice(len(IDENTITY)))):
            own = [(_Row(*row[len(IDENTITY) : -1]), row[-1]) for row in group]
            earlier = [row for row, before in own if before]
            yield _access(names, earlier) if earlier else None, _access(names, [row for row, _ in own])


def _access(names: Sequence[str], rows: list[_Row]) -> Access:
    tools = {row.writing_tool for row in rows if row.writing_tool}
    return Access(_sum(names, rows), {it: _sum(names, [row for row in rows if row.writing_tool == it]) for it in tools})


def _sum(names: Sequence[str], rows: list[_Row]) -> Edge:
    origin, resource, mode, origin_kind, resource_kind = names
    times, first, last, signals, confidences, _ = zip(*rows, strict=True)
    seen = sum(times), min(first), max(last), sorted(set(signals)), max(confidences)
    return Edge(origin_kind, origin, resource_kind, resource, mode, *seen)
