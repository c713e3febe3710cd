"""Counts of each tenant's telemetry that did not become events, by reason."""

from collections.abc import Mapping
from enum import Enum
from typing import TypeVar

import sqlalchemy as sa

from factbus.api.queries import Page, PageRequest
from factbus.features.telemetry.api import SkippedCount
from factbus.features.telemetry.otlp.facts import SkipReason
from factbus.ledger.tenants import Tenant
from factbus.store.columns import Instant, Number, Text, key, metadata, required, to_micros
from factbus.store.paging import read_page
from factbus.store.transaction import Row, Transaction

telemetry_skipped = sa.Table(
    "telemetry_skipped",
    metadata,
    key("tenant_id", Number),
    key("reason", Text),
    required("count", Number),
    required("last_seen", Instant),
)


class ExportRefusal(Enum):
    """Why a whole export was refused. These count exports, not their items."""

    REFUSED_TOO_LARGE = "An export was over the size limit. Lower the exporter's batch size."
    REFUSED_UNREADABLE = "An export was not OTLP, or its encoding or compression was not one that the server reads."
    REFUSED_UNDELIVERED = "A gRPC export was cut short, over the size limit, or in neither gzip nor deflate."
    REFUSED_FORBIDDEN = "An export came with a token whose role may not publish."
    REFUSED_TOKEN = "An export came with a token that has expired or been revoked."


Reason = TypeVar("Reason", SkipReason, ExportRefusal)

_DESCRIPTIONS = {reason.name.lower(): reason.value for reason in (*SkipReason, *ExportRefusal)}
_HIDING_SPEND = [
    it.name.lower() for it in (*ExportRefusal, SkipReason.UNREAD_USAGE, SkipReason.MALFORMED, SkipReason.FORBIDDEN)
]


def count_skipped(tx: Transaction, tenant: Tenant, skipped: Mapping[Reason, int]) -> None:
    rows = [(tenant.id, reason.name.lower(), count, to_micros(tx.now)) for reason, count in skipped.items()]
    add = "count = telemetry_skipped.count + excluded.count, last_seen = excluded.last_seen"
    tx.insert_rows(telemetry_skipped, rows, on_conflict=f"(tenant_id, reason) DO UPDATE SET {add}")


def list_skipped(tx: Transaction, tenant: Tenant, page: PageRequest) -> Page[SkippedCount]:
    query = sa.select(telemetry_skipped).filter_by(tenant_id=tenant.id)
    return read_page(tx, query, page, by=telemetry_skipped.c.reason, build=_skipped_count)


def uncounted_usage(tx: Transaction, tenant: Tenant) -> list[SkippedCount]:
    """The reasons for which spend may be missing from the totals."""
    query = sa.select(telemetry_skipped).filter_by(tenant_id=tenant.id).order_by(telemetry_skipped.c.reason)
    return [_skipped_count(row) for row in tx.rows(query.where(telemetry_skipped.c.reason.in_(_HIDING_SPEND)))]


def _skipped_count(row: Row) -> SkippedCount:
    _, reason, count, last_seen = row
    return SkippedCount(reason, _DESCRIPTIONS.get(reason, ""), count, last_seen)
