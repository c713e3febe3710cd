"""Reading the access map's edges, each gathered from every source that the caller may see."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from msgspec import Struct

from factbus.access.principal import Principal
from factbus.features.insights import tool_edges
from factbus.features.insights.session_owners import OwnerKind
from factbus.features.insights.tables import access_edges, access_sessions
from factbus.features.insights.visibility import hidden_sources
from factbus.store.transaction import Transaction

PERMISSION = "accessgraph:read"

ORDER = ("origin", "resource", "mode", "origin_kind", "resource_kind")

_SEPARATOR = "\x1f"


class Edge(Struct):
    """`confidence` is `attributed` if any sighting was. For a grant or a declaration, `count` counts statements."""

    origin_kind: str
    origin: str
    resource_kind: str
    resource: str
    mode: str
    count: int
    first_seen: datetime
    last_seen: datetime
    sources: list[str]
    confidence: str


def visible_rows(tx: Transaction, principal: Principal, group_by: OwnerKind | None) -> sa.Subquery:
    """The rows that this caller may see. With `group_by`, a session whose owner is known has that as its origin."""
    edge, owner = access_edges.c, access_sessions.c
    own = edge.tenant_id == principal.tenant.id
    shown = [own]
    if hidden := hidden_sources(tx, principal, PERMISSION, "edge.observed", sa.select(edge.source).where(own)):
        shown.append(edge.source.not_in(hidden))
    implied = edge.signal == tool_edges.SIGNAL
    if unread := _unreadable(tx, principal, tool_edges.TYPES, sa.select(edge.source).where(own, implied)):
        shown.append(~sa.and_(implied, edge.source.in_(unread)))
    if group_by is None:
        return sa.select(access_edges).where(*shown).subquery()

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
        .outerjoin_from(access_edges, access_sessions, sa.and_(owners, is_session, owner.source.not_in(unread)))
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
        .group_by(*edge[ORDER])
        .order_by(*edge[ORDER])
    )


def edge_from(row: Sequence[Any]) -> Edge:
    origin_kind, origin, resource_kind, resource, mode, count, first, last, signals, confidence = row
    sources = sorted(set(signals.split(_SEPARATOR)))
    return Edge(origin_kind, origin, resource_kind, resource, mode, int(count), first, last, sources, confidence)


def _unreadable(tx: Transaction, principal: Principal, types: Sequence[str], sources: sa.Select[Any]) -> list[str]:
    """Those sources whose events of any of these types a policy hides from the caller."""
    known = tx.scalars(sources.distinct()) if principal.rules.policies else ()
    return [source for source in known if not all(principal.may_read(type, source) for type in types)]
