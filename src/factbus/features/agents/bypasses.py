"""Noticing an attempt that should have been stopped, inside the append that records it.

- An attempt is judged by the rules and suspensions that were in force when it began.
- It is a bypass if its agent was suspended, a rule denied it, or a rule held it and no approval of ours is behind it.
- The log has no inputs, so a rule on them covers an attempt only if the reporter itself said that the rule matched.
- An attempt gives one gap and one finding, however many events tell of it: their ids follow from the attempt.
"""

from collections.abc import Iterator
from datetime import datetime
from functools import cached_property, lru_cache
from hashlib import sha256
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from factbus.access.agents import agents_among, token_agent
from factbus.access.tables import policies, tokens
from factbus.events.admission import built_in
from factbus.events.payloads import FindingReport, GapReported, PolicyChange
from factbus.events.payloads.evidence import BYPASSES
from factbus.events.record import Context, Draft
from factbus.features.agents.api import EVERY_AGENT
from factbus.features.agents.backing import approval_fault, policies_asked_about
from factbus.features.agents.reported_calls import (
    CALL_TYPES,
    LONGEST_CALL,
    SHOWS_A_CALL_RAN,
    CallStep,
    began_at,
    read_steps,
    save_marks,
    was_refused,
)
from factbus.features.agents.tables import rule_versions, suspensions
from factbus.features.approvals.api.rules import TOOL, PolicySpec, read_spec
from factbus.ledger.tenants import Tenant
from factbus.store.transaction import Row, Transaction

SOURCE = "factbus.governance"


class _RuleVersion(NamedTuple):
    policy_id: str
    spec: PolicySpec
    since: datetime
    until: datetime | None


def notice_bypasses(tx: Transaction, tenant: Tenant, drafts: list[Draft]) -> list[Draft]:
    """The ledger's step. It also keeps each version of the rules, which the log names and does not hold."""
    for draft in drafts:
        if draft.type == "policy.changed" and draft.source.service == SOURCE:
            _save_version(tx, tenant, msgspec.json.decode(draft.payload, type=PolicyChange).policy_id)
    if not (about_calls := [draft for draft in drafts if draft.type in CALL_TYPES]):
        return []
    steps = read_steps(about_calls, tenant, tx.now)
    save_marks(tx, steps)
    judge = _Judge(tx, tenant, steps)
    found = (draft for step in steps if step.type in SHOWS_A_CALL_RAN for draft in judge.reports_of(step))
    first: dict[str, Draft] = {}
    for draft in found:
        first.setdefault(draft.id, draft)
    return list(first.values())


class _Judge:
    """Reads the rules, suspensions, requests and tokens once for an append."""

    def __init__(self, tx: Transaction, tenant: Tenant, steps: list[CallStep]) -> None:
        self._tx = tx
        self._tenant = tenant
        self._steps = steps
        self._since = {"tenant": tenant.id, "since": steps[0].time - LONGEST_CALL}
        self._tokens: dict[str | None, tuple[str | None, set[str]]] = {None: (None, set())}
        self._covering: dict[tuple[str, str | None], list[_RuleVersion]] = {}

    @cached_property
    def _rules(self) -> list[_RuleVersion]:
        rows = self._tx.rows(_RULES, self._since)
        return [_RuleVersion(row.policy_id, _spec_of(row.text), row.since, row.until) for row in rows]

    @cached_property
    def _suspensions(self) -> list[Row]:
        return list(self._tx.rows(_SUSPENSIONS, self._since))

    @cached_property
    def _asked_about(self) -> dict[tuple[str | None, str], set[str]]:
        return policies_asked_about(self._tx, self._steps)

    def reports_of(self, step: CallStep) -> Iterator[Draft]:
        if not (step.tool and (self._rules or self._suspensions)):
            return
        agent, behind = self._agents_of(step.draft.submitted_by)
        agents = behind | ({step.actor} if step.actor else set())
        suspended = [each for each in self._suspensions if each.agent == EVERY_AGENT or each.agent in agents]
        rules = self._matched(step, self._rules_covering(step.tool, agent))
        if not (suspended or rules):
            return
        began = began_at(self._tx, step)
        rules = [rule for rule in rules if _was_in_force(rule, began[0])]
        reason, policy_id = None, None
        if any(_was_in_force(each, began[0]) for each in suspended):
            reason = "agent_suspended"
        elif denying := [rule for rule in rules if rule.spec.effect == "deny"]:
            reason, policy_id = "policy_denied", denying[0].policy_id
        elif rules:
            reason = approval_fault(self._tx, step, began, agents, [rule.spec for rule in rules])
            policy_id = rules[0].policy_id
        if reason and not was_refused(self._tx, step, began[0]):
            yield from _reports(step, agent or step.actor, reason, policy_id)

    def _agents_of(self, token_id: str | None) -> tuple[str | None, set[str]]:
        """The token's agent, and every agent whose suspension stops it."""
        if token_id not in self._tokens:
            [token] = self._tx.rows(sa.select(tokens).filter_by(id=token_id))
            agent, makers = token_agent(token), agents_among(self._tx, self._tenant.id, token.makers)
            self._tokens[token_id] = agent, makers | ({agent} if agent else set())
        return self._tokens[token_id]

    def _rules_covering(self, tool: str, agent: str | None) -> list[_RuleVersion]:
        if (tool, agent) not in self._covering:
            self._covering[tool, agent] = [rule for rule in self._rules if rule.spec.match.covers(tool, TOOL, agent)]
        return self._covering[tool, agent]

    def _matched(self, step: CallStep, rules: list[_RuleVersion]) -> list[_RuleVersion]:
        if not any(rule.spec.match.reads_input for rule in rules):
            return rules
        said = step.authorization
        named = {said.policy_id} if said and said.decision in {"deny", "require_approval"} else set()
        named |= self._asked_about.get((step.run, step.operation_id), set())
        return [rule for rule in rules if not rule.spec.match.reads_input or rule.policy_id in named]


def _lasting(table: sa.Table, *columns: sa.ColumnElement[str]) -> sa.Select[*tuple[object, ...]]:
    lasts = sa.or_(table.c.until.is_(None), table.c.until > sa.bindparam("since"))
    return sa.select(*columns, table.c.since, table.c.until).where(table.c.tenant_id == sa.bindparam("tenant"), lasts)


_SUSPENSIONS = _lasting(suspensions, suspensions.c.agent)
_RULES = _lasting(
    rule_versions, rule_versions.c.policy_id, sa.type_coerce(rule_versions.c.spec, sa.Text).label("text")
).order_by(rule_versions.c.policy_id)


@lru_cache(maxsize=4096)
def _spec_of(text: str) -> PolicySpec:
    return read_spec(msgspec.json.decode(text))


def _was_in_force(period: Row | _RuleVersion, time: datetime) -> bool:
    return bool(period.since <= time and (period.until is None or time < period.until))


def _save_version(tx: Transaction, tenant: Tenant, policy_id: str) -> None:
    last = sa.update(rule_versions).filter_by(tenant_id=tenant.id, policy_id=policy_id, until=None)
    tx.execute(last.values(until=tx.now))
    if policy := tx.row(
        sa.select(policies).filter_by(tenant_id=tenant.id, id=policy_id, kind="approval", enabled=True)
    ):
        spec = {name: value for name, value in policy.spec.items() if name != "approvers"}  # which names people
        version = {"policy_id": policy_id, "version": policy.version, "spec": spec, "since": tx.now}
        tx.execute(sa.insert(rule_versions).values(tenant_id=tenant.id, **version))


def _reports(step: CallStep, agent: str | None, reason: str, policy_id: str | None) -> Iterator[Draft]:
    # Keyed, or an agent could take the id first with an event of its own.
    call = step.hash("bypass", step.run, step.operation_id, step.attempt).to_bytes(8, signed=True).hex()
    context = Context(execution_id=step.run, parent_event_id=step.draft.id)
    gap = GapReported(
        reason_code=reason,
        subject=step.tool,
        operation_id=step.operation_id,
        attempt=step.attempt,
        policy_id=policy_id,
    )
    yield built_in("gap.reported", gap, source=SOURCE, now=step.time, id=f"bypass:{call}:gap", context=context)
    finding = FindingReport(
        kind="bypass",
        severity="high",
        subject_kind="execution" if step.run else "agent",
        subject_ref=step.run or agent or step.source,
        title=f"A call to {step.tool}{f' by {agent}' if agent else ''} {BYPASSES[reason]}",
        detail_hash=sha256(call.encode()).hexdigest(),
        occurred_at=step.time,
    )
    yield built_in("finding.reported", finding, source=SOURCE, now=step.time, id=f"bypass:{call}", context=context)
