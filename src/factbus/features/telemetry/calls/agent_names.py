"""Naming a span's agent after the nearest span above it that names one, whichever of them arrives first.

A token's spans name only that token's calls, so that no token can move another's spend by claiming to be its parent.
"""

from collections.abc import Collection, Iterable, Mapping

import msgspec
from msgspec.structs import replace

from factbus.events.payloads import EdgeObservation
from factbus.events.record import Context, Draft
from factbus.features.telemetry.calls.corrections import COST, decode_sample, with_payload
from factbus.features.telemetry.calls.reports import CallReport, SpanLink
from factbus.features.telemetry.calls.tables import MEMORY, call_reports, rows_with, span_links
from factbus.ledger.tenants import Tenant
from factbus.store.columns import to_micros
from factbus.store.transaction import Transaction

# Each level may cost a query, and a made-up trace can be a loop.
MAX_DEPTH = 64
EDGE = "edge.observed"

_decode_edge = msgspec.json.Decoder(EdgeObservation).decode


class AgentNames:
    """The traces that some arriving spans belong to. It stores those spans for the ones that follow."""

    def __init__(
        self, tx: Transaction, tenant: Tenant, token: str, arriving: Collection[SpanLink], parents: Iterable[str | None]
    ) -> None:
        """`parents` are the spans that arriving log records belong to."""
        self._tx, self._tenant, self._token = tx, tenant, token
        self._arriving = arriving
        self._links = {link.key: link for link in arriving}
        wanted = {*parents, *(link.parent for link in arriving if not link.agent)}
        for _ in range(MAX_DEPTH):
            found = self._stored("key", wanted - self._links.keys())
            self._links |= {link.key: link for link in found}
            if not (wanted := {link.parent for link in found if not link.agent}):
                break
        until = to_micros(tx.now + MEMORY)
        rows = [(tenant.id, link.key, token, link.parent, link.agent, until) for link in arriving]
        tx.insert_rows(span_links, rows, on_conflict="DO NOTHING")

    def nearest(self, key: str | None) -> str | None:
        """The agent that this span names, or else the nearest span above it."""
        return link.agent if (link := self._deciding_link(key)) else None

    def is_known(self, key: str) -> bool:
        """Whether no span that is yet to arrive could name this one's agent."""
        return self._deciding_link(key) is not None

    def newly_known(self) -> dict[str, str | None]:
        """The agents of the arriving spans that are known, and of the stored spans that were waiting below those."""
        names = {link.key: self.nearest(link.key) for link in self._arriving if self.is_known(link.key)}
        level = set(names)
        for _ in range(MAX_DEPTH):
            below = [link for link in self._stored("parent", level) if not link.agent and link.key not in names]
            names |= {link.key: names[link.parent or ""] for link in below}
            if not (level := {link.key for link in below}):
                break
        return names

    def renamed_reports(self, agents: Mapping[str, str | None]) -> list[CallReport]:
        """The stored reports inside these spans that had no agent's name, with the span's."""
        names = {key: agent for key, agent in agents.items() if agent}
        reports = (row.twin for row in rows_with(self._tx, self._tenant, call_reports.c.parent, names))
        return [named(it, names[it.parent]) for it in reports if it.token == self._token and not it.names_agent]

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
    """A span's event with this agent in place of the service's name, wherever the event has that."""
    if agent is None:
        return draft
    draft = replace(draft, context=acting_as(draft.context, agent))
    if draft.type == COST:
        return with_payload(draft, replace(decode_sample(draft.payload), agent_ref=agent))
    if draft.type == EDGE and (edge := _decode_edge(draft.payload)).origin_kind == "agent":
        return with_payload(draft, replace(edge, origin_ref=agent))
    return draft


def acting_as(context: Context, agent: str | None) -> Context:
    """The context with this agent as its actor, if its actor is an agent."""
    if agent and context.actor and context.actor.type == "ai_agent":
        return replace(context, actor=replace(context.actor, id=agent))
    return context
