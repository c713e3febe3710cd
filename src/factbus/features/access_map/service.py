"""Reading the access map: its edges, their drift, and the sets of grants in force.

An edge sums the rows of every source that the caller may see.
"""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, get_args

import msgspec
import sqlalchemy as sa
from msgspec import Meta

from factbus.access.principal import Principal
from factbus.access.visibility import hidden_sources
from factbus.api.views import BadCursorError, FoldedPage, ViewPage, require_ordered
from factbus.features.access_map import api, tool_edges
from factbus.features.access_map.api import Basis, DriftQuery, DriftReport, Edge, EdgeQuery, GrantSet, OwnerKind
from factbus.features.access_map.drift import DriftKind, contradictions, drift_from_grants, tool_spellings
from factbus.features.access_map.sightings import edges_in_period
from factbus.features.access_map.tables import access_edges, access_sessions, storable
from factbus.features.access_map.view import WRITING_MODES
from factbus.ledger.damage import damaged_ranges
from factbus.ledger.view_retention import (
    EXPIRED,
)
from factbus.operations.handlers import serves
from factbus.server.services import Services
from factbus.store.giving_way import giving_way
from factbus.store.paging import read_page
from factbus.store.transaction import Transaction

_ORDER = ("origin", "resource", "mode", "origin_kind", "resource_kind")
_SEPARATOR = "\x1f"
_edge = access_edges.c
_Position = Annotated[list[Annotated[str, Meta(pattern=r"^[^\x00]*$")]], Meta(min_length=5, max_length=5)]


@serves(api.LIST_EDGES)
async def list_edges(services: Services, principal: Principal, query: EdgeQuery) -> FoldedPage[Edge]:
    """Who touched what; or what tools declare; or what is permitted. A period counts only what happened in it."""
    require_ordered(query.since, query.until)
    position = _position(query.cursor) if query.cursor else None
    is_current = await services.views.catch_up(principal.tenant, "access")

    def read(tx: Transaction) -> FoldedPage[Edge]:
        is_one_resource = query.resource and not query.resource.endswith("*") and "…" not in query.resource
        in_period = _rows_in_period(tx, principal, query, query.resource if is_one_resource else None)
        rows = _visible_rows(tx, principal, query.group_by, in_period)
        after = [sa.tuple_(*rows.c[_ORDER]) > sa.tuple_(*position)] if position else []
        edges = _select_edges(rows, rows.c.basis == query.basis, *_conditions(rows, _wanted(query)), *after)
        found = [_edge_from(row) for row in tx.rows(edges.limit(query.limit + 1))]
        shown, has_more = found[: query.limit], len(found) > query.limit
        cursor = _cursor(shown[-1]) if has_more else None
        return FoldedPage(shown, cursor, has_more, not is_current, damaged_ranges(tx, principal.tenant))

    return await services.store.read(read)


@serves(api.GET_DRIFT)
async def get_drift(services: Services, principal: Principal, query: DriftQuery) -> DriftReport:
    """Where what was observed differs from what is permitted or declared. A period applies to what was observed."""
    require_ordered(query.since, query.until)
    is_current = await services.views.catch_up(principal.tenant, "access")

    def read(tx: Transaction) -> DriftReport:
        wanted, counts = _wanted(query), dict.fromkeys(get_args(DriftKind), 0)
        shown: dict[str, list[Any]] = {kind: [] for kind in counts}
        for kind, edge in _drift(tx, principal, query):
            if _matches(edge, wanted):
                counts[kind] += 1
                shown[kind] += [edge] if counts[kind] <= query.limit else []
        return DriftReport(**shown, counts=counts, stale=not is_current, damaged=damaged_ranges(tx, principal.tenant))

    return await services.store.read(read)


@serves(api.LIST_GRANT_SETS)
async def list_grant_sets(services: Services, principal: Principal, page: api.GrantSetQuery) -> ViewPage[GrantSet]:
    """The files of grants that have been imported, each at the revision that the next import will replace."""
    is_current = await services.views.catch_up(principal.tenant, "access")
    named = _edge.grant_set, _edge.grant_revision
    query = sa.select(*named, sa.func.count()).filter_by(tenant_id=principal.tenant.id, basis="permitted")
    query = query.where(_edge.grant_set != "").group_by(*named)
    found = await services.store.read(
        lambda tx: read_page(tx, query, page, by=_edge.grant_set, build=lambda row: GrantSet(*row))
    )
    return ViewPage(found.items, found.cursor, found.has_more, not is_current)


def _rows_in_period(
    tx: Transaction, principal: Principal, query: EdgeQuery | DriftQuery, resource: str | None = None
) -> sa.FromClause:
    if query.since or query.until:
        return edges_in_period(tx, principal.tenant, query.since, query.until, resource)
    return access_edges


def _visible_rows(
    tx: Transaction, principal: Principal, group_by: OwnerKind | None, edges: sa.FromClause
) -> sa.Subquery:
    """The rows that this caller may see. With `group_by`, a session whose owner is known has that as its origin."""
    edge, owner = edges.c, access_sessions.c
    shown = [edge.tenant_id == principal.tenant.id]
    sources = sa.select(_edge.source).filter_by(tenant_id=principal.tenant.id)
    if hidden := hidden_sources(tx, principal, api.READ, "edge.observed", sources):
        shown.append(edge.source.not_in(hidden))
    if unread := _unreadable(tx, principal, tool_edges.TYPES, sources.filter_by(signal=tool_edges.SIGNAL)):
        shown.append(~sa.and_(edge.signal == tool_edges.SIGNAL, edge.source.in_(unread)))
    if group_by is None:
        return sa.select(edges).where(*shown).subquery()

    owners = sa.and_(owner.tenant_id == principal.tenant.id, owner.kind == group_by)
    unread = _unreadable(tx, principal, ("edge.observed", "cost.sampled"), sa.select(owner.source).where(owners))
    is_session = sa.and_(edge.basis == "observed", edge.origin_kind == "session", edge.origin == owner.session)
    kind = sa.literal("identity" if group_by == "person" else "agent", edge.origin_kind.type)
    return (
        sa.select(
            *(column for column in edge if column.name not in ("origin", "origin_kind")),
            sa.func.coalesce(owner.name, edge.origin).label("origin"),
            sa.case((owner.name.is_(None), edge.origin_kind), else_=kind).label("origin_kind"),
        )
        .outerjoin_from(edges, access_sessions, sa.and_(owners, is_session, owner.source.not_in(unread)))
        .where(*shown)
        .subquery()
    )


def _select_edges(rows: sa.Subquery, *conditions: sa.ColumnElement[bool]) -> sa.Select[*tuple[Any, ...]]:
    edge = rows.c
    return (
        sa.select(
            edge.origin_kind,
            edge.origin,
            edge.resource_kind,
            edge.resource,
            edge.mode,
            sa.func.sum(edge["count"]),
            sa.func.min(edge.first_seen),
            sa.func.max(edge.last_seen),
            sa.func.aggregate_strings(edge.signal, _SEPARATOR),
            sa.func.max(edge.confidence),  # "attributed" sorts after "approximate"
        )
        .where(*conditions)
        .group_by(*edge[_ORDER])
        .order_by(*edge[_ORDER])
    )


def _edge_from(row: Sequence[Any]) -> Edge:
    origin_kind, origin, resource_kind, resource, mode, count, first, last, signals, confidence = row
    sources = sorted(set(signals.split(_SEPARATOR)))
    return Edge(origin_kind, origin, resource_kind, resource, mode, int(count), first, last, sources, confidence)


def _unreadable(tx: Transaction, principal: Principal, types: Sequence[str], sources: sa.Select[Any]) -> list[str]:
    """Those sources whose events of any of these types a policy hides from the caller."""
    known = tx.scalars(sources.distinct()) if principal.rules.policies else ()
    return [source for source in known if not all(principal.may_read(type, source) for type in types)]


def _drift(tx: Transaction, principal: Principal, query: DriftQuery) -> Iterator[tuple[DriftKind, Edge]]:
    """All the drift that the query's names match, and perhaps more."""
    rows = _visible_rows(tx, principal, query.group_by, _rows_in_period(tx, principal, query))
    in_force = _visible_rows(tx, principal, query.group_by, access_edges)
    # A grant with a star in its name is used by edges that share only what comes before the star.
    names = {column: name[: name.find("*") + 1] or name for column, name in _wanted(query).items()}

    def select(of: sa.Subquery, basis: Basis, *conditions: sa.ColumnElement[bool]) -> sa.Select[*tuple[Any, ...]]:
        return _select_edges(of, of.c.resource != EXPIRED, of.c.basis == basis, *conditions)

    permitted = [_edge_from(row) for row in tx.rows(select(in_force, "permitted"))]
    with tx.execute(select(rows, "observed", *_conditions(rows, names))) as observed:
        yield from drift_from_grants(map(_edge_from, giving_way(observed)), permitted)

    claims = select(in_force, "declared", in_force.c.mode == "read", *_conditions(in_force, names))
    if read_only := [_edge_from(row) for row in tx.rows(claims)]:
        claimed = sa.select(claims.subquery().c.resource)
        writes = tx.rows(select(rows, "observed", rows.c.mode.in_(WRITING_MODES), rows.c.resource.in_(claimed)))
        by_tool: dict[str, list[Edge]] = {tool: [] for claim in read_only for tool in tool_spellings(claim)}
        through_tools = select(rows, "observed", rows.c.writing_tool != "")
        for *row, tool in tx.execute(through_tools.add_columns(rows.c.writing_tool).group_by(rows.c.writing_tool)):
            if tool in by_tool:
                by_tool[tool].append(_edge_from(row))
        yield from contradictions(read_only, map(_edge_from, writes), by_tool)


def _wanted(query: EdgeQuery | DriftQuery) -> dict[str, str]:
    return {column: storable(name, column) for column in ("origin", "resource") if (name := getattr(query, column))}


def _conditions(rows: sa.Subquery, wanted: dict[str, str]) -> list[sa.ColumnElement[bool]]:
    return [
        sa.and_(rows.c[column] >= name[:-1], rows.c[column] < name[:-1] + "\U0010ffff")
        if name.endswith("*")
        else rows.c[column] == name
        for column, name in wanted.items()
    ]


def _matches(edge: Edge, wanted: dict[str, str]) -> bool:
    return all(
        getattr(edge, column).startswith(name[:-1]) if name.endswith("*") else getattr(edge, column) == name
        for column, name in wanted.items()
    )


def _cursor(edge: Edge) -> str:
    return urlsafe_b64encode(msgspec.json.encode([getattr(edge, column) for column in _ORDER])).decode()


def _position(cursor: str) -> list[sa.BindParameter[str]]:
    try:
        return [sa.literal(name) for name in msgspec.json.decode(urlsafe_b64decode(cursor), type=_Position)]
    except (ValueError, msgspec.DecodeError):
        raise BadCursorError from None
