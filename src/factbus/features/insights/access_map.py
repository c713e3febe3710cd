"""The access map as callers ask for it: edges a page at a time, drift, and the sets of grants in force."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections import defaultdict
from typing import Annotated

import msgspec
import sqlalchemy as sa
from msgspec import Meta, Struct
from msgspec.structs import asdict

from factbus.access.principal import Principal
from factbus.api.queries import PageRequest
from factbus.features.insights.access_view import Basis
from factbus.features.insights.drift import Drift, find_drift
from factbus.features.insights.edges import ORDER, PERMISSION, Edge, edge_from, select_edges, visible_rows
from factbus.features.insights.expiry import EXPIRED
from factbus.features.insights.names import storable
from factbus.features.insights.session_owners import OwnerKind
from factbus.features.insights.tables import access_edges
from factbus.features.insights.visibility import BadCursorError, FoldedPage, ViewPage
from factbus.ledger.damage import damaged_ranges
from factbus.ledger.views import Views
from factbus.store.paging import read_page
from factbus.store.store import Store
from factbus.store.transaction import Transaction

_edge = access_edges.c
_Position = Annotated[list[Annotated[str, Meta(pattern=r"^[^\x00]*$")]], Meta(min_length=5, max_length=5)]


class EdgeFilter(Struct, frozen=True, kw_only=True):
    """A name is matched whole, or by its beginning if it ends in `*`. Sessions are grouped before they are matched."""

    origin: str | None = None
    resource: str | None = None
    group_by: OwnerKind | None = None


class DriftReport(Drift):
    """`counts` gives each list's full length, which is more than is shown once it passes the limit."""

    counts: dict[str, int]
    stale: bool
    damaged: list[tuple[int, int]]


class GrantSet(Struct):
    """The grants that were imported from one file. Its next revision replaces them."""

    name: str
    revision: str
    grants: int


class AccessMap:
    def __init__(self, store: Store, views: Views) -> None:
        self._store = store
        self._views = views

    async def edges(self, principal: Principal, basis: Basis, only: EdgeFilter, page: PageRequest) -> FoldedPage[Edge]:
        principal.require_role(PERMISSION)
        position = _position(page.cursor) if page.cursor else None
        is_current = await self._views.catch_up(principal.tenant, "access")

        def read(tx: Transaction) -> FoldedPage[Edge]:
            rows = visible_rows(tx, principal, only.group_by)
            after = [sa.tuple_(*rows.c[ORDER]) > sa.tuple_(*position)] if position else []
            query = select_edges(rows, rows.c.basis == basis, *_conditions(rows, only), *after)
            found = [edge_from(row) for row in tx.rows(query.limit(page.limit + 1))]
            shown, has_more = found[: page.limit], len(found) > page.limit
            cursor = _cursor(shown[-1]) if has_more else None
            return FoldedPage(shown, cursor, has_more, not is_current, damaged_ranges(tx, principal.tenant))

        return await self._store.read(read)

    async def drift(self, principal: Principal, only: EdgeFilter, limit: int) -> DriftReport:
        principal.require_role(PERMISSION)
        is_current = await self._views.catch_up(principal.tenant, "access")
        drift = await self._store.read(lambda tx: _drift(tx, visible_rows(tx, principal, only.group_by)))
        damaged = await self._store.read(lambda tx: damaged_ranges(tx, principal.tenant))
        lists = {name: [edge for edge in edges if _passes(edge, only)] for name, edges in asdict(drift).items()}
        counts = {name: len(edges) for name, edges in lists.items()}
        return DriftReport(
            **{name: edges[:limit] for name, edges in lists.items()},
            counts=counts,
            stale=not is_current,
            damaged=damaged,
        )

    async def grant_sets(self, principal: Principal, page: PageRequest) -> ViewPage[GrantSet]:
        """For whoever imports grants, who must know which revision they are replacing."""
        principal.require("ingest:admin")
        is_current = await self._views.catch_up(principal.tenant, "access")
        named = _edge.grant_set, _edge.grant_revision
        query = sa.select(*named, sa.func.count()).filter_by(tenant_id=principal.tenant.id, basis="permitted")
        query = query.where(_edge.grant_set != "").group_by(*named)
        found = await self._store.read(
            lambda tx: read_page(tx, query, page, by=_edge.grant_set, build=lambda row: GrantSet(*row))
        )
        return ViewPage(found.items, found.cursor, found.has_more, not is_current)


def _drift(tx: Transaction, rows: sa.Subquery) -> Drift:
    unexpired = rows.c.resource != EXPIRED
    observed, permitted, declared = (
        [edge_from(row) for row in tx.rows(select_edges(rows, unexpired, rows.c.basis == basis))]
        for basis in ("observed", "permitted", "declared")
    )
    writes_by_tool: defaultdict[str, list[Edge]] = defaultdict(list)
    if declared:
        writes = select_edges(rows, unexpired, rows.c.basis == "observed", rows.c.writing_tool != "")
        for *row, tool in tx.rows(writes.add_columns(rows.c.writing_tool).group_by(rows.c.writing_tool)):
            writes_by_tool[tool].append(edge_from(row))
    return find_drift(observed, permitted, declared, writes_by_tool)


def _wanted(only: EdgeFilter) -> dict[str, str]:
    return {column: storable(name, column) for column in ("origin", "resource") if (name := getattr(only, column))}


def _conditions(rows: sa.Subquery, only: EdgeFilter) -> list[sa.ColumnElement[bool]]:
    return [
        sa.and_(rows.c[column] >= name[:-1], rows.c[column] < name[:-1] + "\U0010ffff")
        if name.endswith("*")
        else rows.c[column] == name
        for column, name in _wanted(only).items()
    ]


def _passes(edge: Edge, only: EdgeFilter) -> bool:
    return all(
        getattr(edge, column).startswith(name[:-1]) if name.endswith("*") else getattr(edge, column) == name
        for column, name in _wanted(only).items()
    )


def _cursor(edge: Edge) -> str:
    return urlsafe_b64encode(msgspec.json.encode([getattr(edge, column) for column in ORDER])).decode()


def _position(cursor: str) -> list[sa.BindParameter[str]]:
    try:
        return [sa.literal(name) for name in msgspec.json.decode(urlsafe_b64decode(cursor), type=_Position)]
    except (ValueError, msgspec.DecodeError):
        raise BadCursorError from None
