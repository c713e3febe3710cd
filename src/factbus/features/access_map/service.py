"""Reading the access map: its edges, their drift, and the sets of grants in force."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Annotated

import msgspec
import sqlalchemy as sa
from msgspec import Meta
from msgspec.structs import asdict

from factbus.access.principal import Principal
from factbus.api.views import BadCursorError, FoldedPage, ViewPage, require_ordered
from factbus.features.access_map import api
from factbus.features.access_map.api import DriftQuery, DriftReport, Edge, EdgeQuery, GrantSet
from factbus.features.access_map.rows import (
    edge_from,
    hidden_from,
    name_conditions,
    rows_in_period,
    select_edges,
    visible_rows,
    wanted_names,
)
from factbus.features.access_map.summaries import Summaries
from factbus.features.access_map.summary import IDENTITY
from factbus.features.access_map.tables import access_edges
from factbus.ledger.damage import damaged_ranges
from factbus.operations.handlers import serves
from factbus.server.services import Services
from factbus.store.paging import read_page
from factbus.store.transaction import Transaction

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
        in_period = rows_in_period(tx, principal, query, query.resource if is_one_resource else None)
        rows = visible_rows(tx, principal, hidden_from(tx, principal), query.group_by, in_period)
        after = [sa.tuple_(*rows.c[IDENTITY]) > sa.tuple_(*position)] if position else []
        edges = select_edges(rows, rows.c.basis == query.basis, *name_conditions(rows, wanted_names(query)), *after)
        found = [edge_from(row) for row in tx.rows(edges.limit(query.limit + 1))]
        shown, has_more = found[: query.limit], len(found) > query.limit
        cursor = _cursor(shown[-1]) if has_more else None
        return FoldedPage(shown, cursor, has_more, not is_current, damaged_ranges(tx, principal.tenant))

    return await services.store.read(read)


@serves(api.GET_DRIFT)
async def get_drift(services: Services, principal: Principal, query: DriftQuery) -> DriftReport:
    """Where what was observed differs from what is permitted or declared. A period applies to what was observed."""
    found = await services[Summaries].read(principal, query)
    drift, counts = found.summary.drift(found.criteria, query.limit)
    return DriftReport(**asdict(drift), counts=counts, stale=found.stale, damaged=found.damaged)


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


def _cursor(edge: Edge) -> str:
    return urlsafe_b64encode(msgspec.json.encode([getattr(edge, column) for column in IDENTITY])).decode()


def _position(cursor: str) -> list[sa.BindParameter[str]]:
    try:
        return [sa.literal(name) for name in msgspec.json.decode(urlsafe_b64decode(cursor), type=_Position)]
    except (ValueError, msgspec.DecodeError):
        raise BadCursorError from None
