"""Edges from an agent that is not known yet.

An agent's span ends, and so arrives, after those of its tools. A sealed edge cannot be taken back, so one whose
agent may still be named waits in a table: until the spans above it arrive, or for `LONGEST_WAIT`.
"""

from collections.abc import Mapping
from datetime import timedelta

import msgspec
import sqlalchemy as sa

from factbus.events.mentions import Mentions
from factbus.events.record import Draft
from factbus.features.telemetry.calls.agent_names import renamed_draft
from factbus.features.telemetry.calls.tables import rows_with, waiting_edges
from factbus.ledger.change import Change
from factbus.ledger.log import Ledger
from factbus.store.columns import to_micros

LONGEST_WAIT = timedelta(minutes=10)

_EDGES_AT_ONCE = 500


def hold_edges(change: Change, edges: list[tuple[str, Draft]]) -> None:
    """Each comes with the key of its span. An agent's report of an MCP call replaces the server's, under its id."""
    due = to_micros(change.now + LONGEST_WAIT)
    rows = [(change.tenant.id, draft.id, span, msgspec.json.encode(draft).decode(), due) for span, draft in edges]
    update = "(tenant_id, id) DO UPDATE SET span = excluded.span, draft = excluded.draft"
    change.tx.insert_rows(waiting_edges, list({row[1]: row for row in rows}.values()), on_conflict=update)


def take_edges(change: Change, agents: Mapping[str, str | None]) -> list[Draft]:
    """The token's edges that waited for these spans' agents, where None means that no span names one."""
    rows = rows_with(change.tx, change.tenant, waiting_edges.c.span, agents)
    drafts = [renamed_draft(row.draft, agents[row.span]) for row in rows if row.draft.submitted_by == change.token_id]
    _delete(change, drafts)
    return drafts


async def record_overdue_edges(ledger: Ledger) -> int:
    """Record some edges of each tenant's that have waited long enough, and say how many."""
    overdue = sa.select(waiting_edges.c.tenant_id).where(waiting_edges.c.due_at <= ledger.store.clock.now()).distinct()
    tenants = [await ledger.tenant(id) for id in await ledger.store.read(lambda tx: tx.scalars(overdue))]
    return sum([await ledger.change(tenant, _record_overdue) for tenant in tenants])


def forget_edges_of(change: Change, subject: str) -> None:
    mentions = Mentions(subject)
    drafts = change.tx.scalars(sa.select(waiting_edges.c.draft).filter_by(tenant_id=change.tenant.id))
    _delete(change, [draft for draft in drafts if mentions.found_in(_texts(draft))])


def _texts(draft: Draft) -> list[object]:
    return [msgspec.json.decode(draft.payload), msgspec.to_builtins(draft.context), *(draft.identities or {}).values()]


def _record_overdue(change: Change) -> int:
    ours = sa.select(waiting_edges.c.draft).filter_by(tenant_id=change.tenant.id)
    drafts = list(change.tx.scalars(ours.where(waiting_edges.c.due_at <= change.now).limit(_EDGES_AT_ONCE)))
    if drafts:
        change.append(drafts)
        _delete(change, drafts)
    return len(drafts)


def _delete(change: Change, drafts: list[Draft]) -> None:
    if drafts:
        one = sa.delete(waiting_edges).filter_by(tenant_id=change.tenant.id, id=sa.bindparam("edge"))
        change.tx.execute(one, [{"edge": draft.id} for draft in drafts])
