"""The rows of the access map that a caller may see. An edge sums those of every source."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from factbus.access.principal import Principal
from factbus.access.visibility import hidden_sources
from factbus.features.access_map import api, tool_edges
from factbus.features.access_map.api import DriftQuery, Edge, EdgeQuery, OwnerKind
from factbus.features.access_map.sightings import edges_in_period
from factbus.features.access_map.summary import IDENTITY
from factbus.features.access_map.tables import access_edges, access_sessions, storable
from factbus.store.transaction import Transaction

_SEPARATOR = "\x1f"


class Hidden(NamedTuple):
    """The sources whose edges policies keep from a caller, and those whose tool calls and effects they do."""

    sources: frozenset[str]
    evidence_sources: frozenset[str]


def rows_in_period(
    tx: Transaction, principal: Principal, query: EdgeQuery | DriftQuery, resource: str | None = None
) -> sa.FromClause:
    if query.since or query.until:
        return edges_in_period(tx, principal.tenant, query.since, query.until, resource)
    return access_edges


def hidden_from(tx: Transaction, principal: Principal) -> Hidden:
    sources = sa.select(access_edges.c.source).filter_by(tenant_id=principal.tenant.id)
    return Hidden(
        frozenset(hidden_sources(tx, principal, api.READ, "edge.observed", sources)),
        frozenset(_unreadable(tx, principal, tool_edges.TYPES, sources.filter_by(signal=tool_edges.SIGNAL))),
    )


def visible_rows(
    tx: Transaction, principal: Principal, hidden: Hidden, group_by: OwnerKind | None, edges: sa.FromClause
) -> sa.Subquery:
    """The rows that this caller may see. With `group_by`, a session whose owner is known has that as its origin."""
    edge, owner = edges.c, access_sessions.c
    shown = [edge.tenant_id == principal.tenant.id]
    if hidden.sources:
        shown.append(edge.source.not_in(hidden.sources))
    if hidden.evidence_sources:
        shown.append(~sa.and_(edge.signal == tool_edges.SIGNAL, edge.source.in_(hidden.evidence_sources)))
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


def select_edges(rows: sa.Subquery, *conditions: sa.ColumnElement[bool]) -> sa.Select[*tuple[Any, ...]]:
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
        .group_by(*edge[IDENTITY])
        .order_by(*edge[IDENTITY])
    )


def edge_from(row: Sequence[Any]) -> Edge:
    origin_kind, origin, resource_kind, resource, mode, count, first, last, signals, confidence = row
    sources = sorted(set(signals.split(_SEPARATOR)))
    return Edge(origin_kind, origin, resource_kind, resource, mode, int(count), first, last, sources, confidence)


def wanted_names(query: EdgeQuery | DriftQuery) -> dict[str, str]:
    return {column: storable(name, column) for column in ("origin", "resource") if (name := getattr(query, column))}


def name_conditions(rows: sa.Subquery, wanted: dict[str, str]) -> list[sa.ColumnElement[bool]]:
    return [
        sa.and_(rows.c[column] >= name[:-1], rows.c[column] < name[:-1] + "\U0010ffff")
        if name.endswith("*")
        else rows.c[column] == name
        for column, name in wanted.items()
    ]


def has_names(edge: Edge, wanted: dict[str, str]) -> bool:
    return all(
        getattr(edge, column).startswith(name[:-1]) if name.endswith("*") else getattr(edge, column) == name
        for column, name in wanted.items()
    )


def _unreadable(tx: Transaction, principal: Principal, types: Sequence[str], sources: sa.Select[Any]) -> list[str]:
    """Those sources whose events of any of these types a policy hides from the caller."""
    known = tx.scalars(sources.distinct()) if principal.rules.policies else ()
    return [source for source in known if not all(principal.may_read(type, source) for type in types)]
