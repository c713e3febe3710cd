"""Naming a span's agent after the nearest span above it that names one, whichever of them arrives first.

- A token's spans name only that token's calls, so that no token can move another's spend by claiming to be its parent.
- An agent's span ends, and so arrives, after those of its tools. A sealed edge cannot be taken back, so one whose
  agent may still be named waits in a table: until the spans above it arrive, or for `LONGEST_WAIT`.
"""

from collections.abc import Collection, Iterable, Mapping
from datetime import timedelta

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from factbus.events.canonical import canonical
from factbus.events.mentions import Mentions
from factbus.events.payloads import EdgeObservation
from factbus.events.record import Context, Draft
from factbus.features.telemetry.calls.reports import CallReport, SpanLink
from factbus.features.telemetry.calls.tables import KEPT_FOR, call_reports, rows_with, span_links, waiting_edges
from factbus.ledger.change import Change
from factbus.ledger.log import Ledger
from factbus.ledger.tenants import Tenant
from factbus.store.columns import to_micros
from factbus.store.transaction import Transaction

# Each level may cost a query, and a made-up trace can be a loop.
MAX_DEPTH = 64
EDGE = "edge.observed"
LONGEST_WAIT = timedelta(minutes=10)

_EDGES_AT_ONCE = 500
_decode_edge = msgspec.json.Decoder(EdgeObservation).decode


class AgentNames:
    """The traces that some arriving spans belong to. It stores those spans for the ones that follow."""

    def __init__(
        self, tx: Transaction, tenant: Tenant, token: str, arriving: Collection[SpanLink], parents: Iterable[str | None]
    ) -> None:
        """`parents` are the spans that arriving log records belong to."""
        self._tx, self._tenant, self._token = tx, tenant, token
        self._links = {link.key: link for link in arriving}
        wanted = {*parents, *(link.parent for link in arriving if not link.agent)}
        for _ in range(MAX_DEPTH):
            found = self._stored("key", wanted - self._links.keys())
            self._links |= {link.key: link for link in found}
            if not (wanted := {link.parent for link in found if not link.agent}):
                break
        self.newly_known = self._known_through(arriving)  # before they are stored, or it would read them all back
        until = to_micros(tx.now + KEPT_FOR)
        rows = [(tenant.id, link.key, token, link.parent, link.agent, until) for link in arriving]
        tx.insert_rows(span_links, rows, on_conflict="DO NOTHING")

    def nearest(self, key: str | None) -> str | None:
        """The agent that this span names, or else the nearest span above it."""
        return link.agent if (link := self._deciding_link(key)) else None

    def is_known(self, key: str) -> bool:
        """Whether no span that is yet to arrive could name this one's agent."""
        return self._deciding_link(key) is not None

    def renamed_reports(self) -> list[CallReport]:
        """The stored reports that had no agent's name and whose span's agent has become known, with that name."""
        names = {key: agent for key, agent in self.newly_known.items() if agent}
        reports = (row.twin for row in rows_with(self._tx, self._tenant, call_reports.c.parent, names))
        return [named(it, names[it.parent]) for it in reports if it.token == self._token and not it.names_agent]

    def _known_through(self, arriving: Iterable[SpanLink]) -> dict[str, str | None]:
        """The agents of the arriving spans that are known, and of the stored spans that were waiting below those."""
        names = {link.key: found.agent for link in arriving if (found := self._deciding_link(link.key))}
        level = set(names)
        for _ in range(MAX_DEPTH):
            below = [link for link in self._stored("parent", level) if not link.agent and link.key not in names]
            names |= {link.key: names[link.parent or ""] for link in below}
            if not (level := {link.key for link in below}):
                break
        return names

    def _deciding_link(self, key: str | None) -> SpanLink | None:
        """The nearest span from this one upwards that names an agent, or else the root. None if one is missing."""
        for _ in range(MAX_DEPTH):
            link = self._links.get(key or "")
            if link is None or link.agent or not link.parent:
                return link
            key = link.parent
        return None

    def _stored(self, column: str, keys: Iterable[str | None]) -> list[SpanLink]:
        rows = rows_with(self._tx, self._tenant, span_links.c[column], keys)
        return [SpanLink(row.key, row.parent, row.agent) for row in rows if row.token == self._token]


def named(report: CallReport, agent: str) -> CallReport:
    return replace(report, names_agent=True, sample=replace(report.sample, agent_ref=agent))


def renamed_draft(draft: Draft, agent: str | None) -> Draft:
    """A span's edge or evidence, with this agent in place of the service's name."""
    if agent is None:
        return draft
    draft = replace(draft, context=acting_as(draft.context, agent))
    if draft.type == EDGE and (edge := _decode_edge(draft.payload)).origin_kind == "agent":
        return replace(draft, payload=canonical(msgspec.to_builtins(replace(edge, origin_ref=agent))))
    return draft


def acting_as(context: Context, agent: str | None) -> Context:
    """The context with this agent as its actor, if its actor is an agent."""
    if agent and context.actor and context.actor.type == "ai_agent":
        return replace(context, actor=replace(context.actor, id=agent))
    return context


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
    _delete_edges(change, drafts)
    return drafts


async def record_overdue_edges(ledger: Ledger) -> int:
    """Record some edges of each tenant's that have waited long enough, and say how many."""
    overdue = sa.select(waiting_edges.c.tenant_id).where(waiting_edges.c.due_at <= ledger.store.clock.now()).distinct()
    tenants = [await ledger.tenant(id) for id in await ledger.store.read(lambda tx: tx.scalars(overdue))]
    return sum([await ledger.change(tenant, _record_overdue) for tenant in tenants])


def erase_from_waiting_edges(change: Change, subject: str) -> None:
    mentions = Mentions(subject)
    drafts = change.tx.scalars(sa.select(waiting_edges.c.draft).filter_by(tenant_id=change.tenant.id))
    _delete_edges(change, [draft for draft in drafts if mentions.found_in(_texts(draft))])


def _texts(draft: Draft) -> list[object]:
    return [msgspec.json.decode(draft.payload), msgspec.to_builtins(draft.context), *(draft.identities or {}).values()]


def _record_overdue(change: Change) -> int:
    ours = sa.select(waiting_edges.c.draft).filter_by(tenant_id=change.tenant.id)
    drafts = list(change.tx.scalars(ours.where(waiting_edges.c.due_at <= change.now).limit(_EDGES_AT_ONCE)))
    if drafts:
        change.append(drafts)
        _delete_edges(change, drafts)
    return len(drafts)


def _delete_edges(change: Change, drafts: list[Draft]) -> None:
    if drafts:
        one = sa.delete(waiting_edges).filter_by(tenant_id=change.tenant.id, id=sa.bindparam("edge"))
        change.tx.execute(one, [{"edge": draft.id} for draft in drafts])
