"""The access map over a period, counted from the time of each sighting.

A sighting goes when its event's payload does, so a period counts only the events that the log can still show.
"""

from datetime import datetime
from typing import Any

import sqlalchemy as sa

from factbus.features.access_map.tables import access_edges, access_sightings
from factbus.ledger.index.lookups import indexed_through, rows_about
from factbus.ledger.tenants import Tenant
from factbus.ledger.tree import read_head
from factbus.store.transaction import Transaction

# Up to this many sightings lead to their edges. With more, walking the map in order fills a page sooner.
FEW_SIGHTINGS = 2000

_sighting = access_sightings.c


def edges_in_period(
    tx: Transaction, tenant: Tenant, since: datetime | None, until: datetime | None, resource: str | None = None
) -> sa.FromClause:
    """Rows like those of `access_edges`, with the count and times of the period. `resource` may leave others out."""
    during = [_sighting.at >= since] if since else []
    during += [_sighting.at < until] if until else []
    edges: sa.FromClause = access_edges
    if (ids := _few_edges(tx, tenant, during, resource)) is not None:
        # Materialised, and with the tenant left to the caller, or the planner would walk the tenant's whole map.
        edges = sa.select(access_edges).where(access_edges.c.id.in_(ids)).cte().prefix_with("MATERIALIZED")

    def seen(column: sa.ColumnElement[Any]) -> sa.ScalarSelect[Any]:
        return sa.select(column).where(*during, _sighting.edge == edges.c.id).correlate(edges).scalar_subquery()

    counted = {
        "count": seen(sa.func.count()),
        "first_seen": seen(sa.func.min(_sighting.at)),
        "last_seen": seen(sa.func.max(_sighting.at)),
    }
    overlaps = [edges.c.last_seen >= since] if since else []
    overlaps += [edges.c.first_seen < until] if until else []
    columns = (counted[column.name].label(column.name) if column.name in counted else column for column in edges.c)
    return sa.select(*columns).where(*overlaps, counted["first_seen"].is_not(None)).subquery()


def _few_edges(
    tx: Transaction, tenant: Tenant, during: list[sa.ColumnElement[bool]], resource: str | None
) -> sa.Select[Any] | None:
    """A query for a short list of edges that holds all that are wanted, if there is such a list."""
    own = sa.select(_sighting.edge).filter_by(tenant_id=tenant.id)
    if resource and (indexed := indexed_through(tx, tenant)) >= (size := read_head(tx, tenant).size) - FEW_SIGHTINGS:
        seqs = rows_about(tenant, [("resource", resource)], indexed)
        if _are_few(tx, seqs):
            both = sa.union(own.where(_sighting.seq.in_(seqs)), own.where(_sighting.seq.between(indexed + 1, size)))
            return sa.select(both.subquery())
    return own.where(*during) if _are_few(tx, own.with_only_columns(_sighting.at).where(*during)) else None


def _are_few(tx: Transaction, rows: sa.Select[Any]) -> bool:
    return tx.row(rows.offset(FEW_SIGHTINGS).limit(1)) is None
