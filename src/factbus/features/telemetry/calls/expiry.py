"""Merge state is dropped when it is old, when the payloads it came from expire, and when it names an erased person."""

from datetime import timedelta

import msgspec
import sqlalchemy as sa

from factbus.events.mentions import Mentions
from factbus.events.record import Record
from factbus.features.telemetry.calls.tables import KEPT_FOR, call_reports, call_tallies, span_links
from factbus.ledger.change import Change
from factbus.ledger.tenants import Tenant
from factbus.ledger.tree import read_head
from factbus.operations.erasure import may_mention
from factbus.store.transaction import Transaction

_ROWS_AT_ONCE = 5000


def delete_expired(tx: Transaction) -> int:
    """Delete some of the rows whose time is up, and say how many."""
    deleted = 0
    for table in (call_reports, call_tallies, span_links):
        old = sa.select(*table.primary_key).where(table.c.forget_at < tx.now)
        some = old.limit(_ROWS_AT_ONCE).with_for_update(skip_locked=True)
        deleted += tx.execute(sa.delete(table).where(sa.tuple_(*table.primary_key).in_(some))).rowcount
    return deleted


def erase_from_reports(change: Change, subject: str) -> None:
    """Reports keep no actor, but an agent, a workspace or a model can be named after its owner."""
    mentions, ours = Mentions(subject), call_reports.c.tenant_id == change.tenant.id
    near = may_mention([call_reports.c.twin], subject)
    reports = change.tx.scalars(sa.select(call_reports.c.twin).where(ours, near))
    keys = [report.key for report in reports if mentions.found_in(msgspec.to_builtins(report))]
    if keys:
        delete = sa.delete(call_reports).where(ours, call_reports.c.key == sa.bindparam("named"))
        change.tx.execute(delete, [{"named": key} for key in keys])
    links = span_links.c.tenant_id == change.tenant.id
    agents = sa.select(span_links.c.agent).where(links, may_mention([span_links.c.agent], subject))
    named = [agent for agent in change.tx.scalars(agents.distinct()) if mentions.found_in(agent)]
    change.tx.execute(sa.delete(span_links).where(links, span_links.c.agent.in_(named)))


class ExpiringReports:
    """A view, because retention lets views catch up before it cleans the database's files."""

    name = "calls"
    types = ("ledger.redacted",)

    def __init__(self, retention: timedelta) -> None:
        self._retention = retention

    def apply(self, tx: Transaction, tenant: Tenant, records: list[Record]) -> None:
        read_head(tx, tenant, lock=True)  # appends write these rows too
        for table in (call_reports, span_links):
            expired = table.c.forget_at <= tx.now - self._retention + KEPT_FOR
            tx.execute(sa.delete(table).where(table.c.tenant_id == tenant.id, expired))

    def reset(self, tx: Transaction, tenant: Tenant) -> None:
        """Reports cannot be rebuilt from the log, so they stay."""
