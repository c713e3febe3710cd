"""Whether an approval that this server granted is behind a call.

- The approval is the one that the call cites, or else one that was asked for its operation.
- It was granted before the call, on the rules' terms, and for this tool, run, operation and input, where it names them.
- One that names no operation serves the first call of the agent that asked.
- It serves one operation, with its retries until one succeeds.
- A hook and telemetry may each report that call once more, under other ids. The MCP gate has a token of its own,
  so its calls may be reported again by any agent's.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

import sqlalchemy as sa

from factbus.connectors.coding_agents import GEMINI
from factbus.features.agents.reported_calls import ATTEMPTED, SAME_MOMENT, TELEMETRY, CallStep
from factbus.features.agents.tables import approval_uses
from factbus.features.approvals.api.globs import glob_matches
from factbus.features.approvals.api.rules import PolicySpec, strictest
from factbus.features.approvals.digests import as_logged
from factbus.features.approvals.tables import approvals
from factbus.store.transaction import Row, Transaction
from factbus.tooluse.tools import purpose_of

CLOCK_SKEW = timedelta(seconds=30)  # an approval is timed by the server, and the call by the agent
USED_WITHIN = timedelta(minutes=10)  # for an approval that the call does not name

_SUCCESSES = {"tool.completed", "effect.confirmed"}


def approval_fault(
    tx: Transaction,
    step: CallStep,
    began: tuple[datetime, datetime],
    agents: Collection[str],
    rules: Sequence[PolicySpec],
) -> str | None:
    """The reason of the gap, or None if the call was approved. The approval is then noted as used."""
    operation = step.hash(step.run, step.operation_id)
    fault = "approval_invalid" if step.approval_id else "approval_missing"
    for approval in _candidates(tx, step, operation, began[0]):
        if not (_was_granted(approval, began[1], rules) and _is_for_tool(approval, step)):
            continue
        uses = {use.reporter: use for use in tx.rows(_uses(step).filter_by(approval_id=approval.id))}
        reporter = _reporter(approval, step, began[0], agents, uses, operation)
        if reporter is None:
            continue
        if _use(tx, step, approval.id, reporter, uses.get(reporter), operation):
            return None
        if step.approval_id or (reporter in uses and uses[reporter].operation == operation):
            fault = "approval_reused"
    return fault


def policies_asked_about(tx: Transaction, steps: Sequence[CallStep]) -> dict[tuple[str | None, str], set[str]]:
    """By run and operation, the rules on inputs that the agent's side named in a request that was not granted."""
    asked = sa.select(*approvals.c["execution_id", "operation_id", "matched_policies"]).where(
        approvals.c.tenant_id == steps[0].tenant.id,
        approvals.c.status.in_(("pending", "rejected", "canceled", "expired")),
        approvals.c.operation_id.in_({step.operation_id for step in steps}),
    )
    named = defaultdict(set)
    for run, operation_id, policy_ids in tx.rows(asked):
        named[run, operation_id].update(policy_ids)
    return named


def _candidates(tx: Transaction, step: CallStep, operation: int, began: datetime) -> Sequence[Row]:
    granted = sa.select(approvals).filter_by(tenant_id=step.tenant.id, status="approved")
    if step.approval_id:
        return tx.rows(granted.filter_by(id=step.approval_id))
    used = _uses(step).filter_by(operation=operation).with_only_columns(approval_uses.c.approval_id)
    own = sa.or_(approvals.c.operation_id == step.operation_id, approvals.c.id.in_(used))
    recent = sa.func.coalesce(approvals.c.consumed_at, approvals.c.decided_at).between(
        began - USED_WITHIN, step.time + CLOCK_SKEW
    )
    return tx.rows(granted.where(sa.or_(own, recent)).order_by(sa.case((own, 0), else_=1), approvals.c.id))


def _was_granted(approval: Row, by: datetime, rules: Sequence[PolicySpec]) -> bool:
    # Asking under another subject_kind would have escaped the rules' terms.
    return approval.decided_at <= by + (CLOCK_SKEW if approval.consumed_at else timedelta()) and all(
        glob_matches(rule.match.subject_kind, approval.subject_kind)
        and approval.approve_count >= strictest(rule).required_approvals
        for rule in rules
    )


def _is_for_tool(approval: Row, step: CallStep) -> bool:
    action, digest = approval.action, as_logged(approval.input_digest)
    if digest and step.input_digest and digest != step.input_digest:
        return False
    # Gemini CLI and Codex have their own names for an MCP server's tools, and Codex for the shell.
    names = (
        {action, action.replace("__", "_", 2), action.split("__", 2)[-1]} if action.startswith("mcp__") else {action}
    )
    return step.tool in names or purpose_of(step.tool) == purpose_of(action) == "shell"


def _reporter(
    approval: Row, step: CallStep, began: datetime, agents: Collection[str], uses: dict[str, Row], operation: int
) -> str | None:
    """Under which reporter the call would use the approval: empty for its own use. None if it is another call's."""
    if known := [use.reporter for use in uses.values() if use.operation == operation]:
        return str(known[0])
    in_run = approval.execution_id in (None, step.run)
    if in_run and approval.operation_id == step.operation_id:
        return ""
    is_requester = approval.token_id == step.draft.submitted_by or approval.requested_by.agent in agents
    is_free = in_run and approval.operation_id is None and is_requester
    if step.approval_id or not step.is_second_hand:
        return "" if is_free else None
    # Gemini CLI's telemetry gives a call no id, and so never that of the hook which asked.
    has_no_id = step.source == TELEMETRY and step.actor == GEMINI.name and approval.execution_id == step.run
    used_at = approval.consumed_at
    was_held = used_at and began - SAME_MOMENT <= used_at <= step.time + SAME_MOMENT
    is_same_call = was_held and (is_requester or _is_from_mcp_gate(approval)) and approval.execution_id != step.run
    return step.source if has_no_id or is_same_call or (is_free and not uses) else None


def _is_from_mcp_gate(approval: Row) -> bool:
    return bool(approval.action.startswith("mcp__") and approval.subject_ref == approval.operation_id)


def _use(tx: Transaction, step: CallStep, approval_id: str, reporter: str, use: Row | None, operation: int) -> bool:
    """Note that the call uses the approval, unless that has been used up."""
    if use and (use.operation != operation or _follows_success(step, use)):
        return False
    values: dict[str, object] = {"operation": operation}
    if step.type in _SUCCESSES:
        values |= {"succeeded_attempt": step.attempt, "succeeded_at": step.time}
    insert = tx.upsert(approval_uses).values(
        tenant_id=step.tenant.id, approval_id=approval_id, reporter=reporter, **values
    )
    tx.execute(insert.on_conflict_do_update(index_elements=approval_uses.primary_key, set_=values))
    return True


def _follows_success(step: CallStep, use: Row) -> bool:
    """Of two attempts that both succeed, it is the second to be reported."""
    if use.succeeded_at is None:
        return False
    if step.type == ATTEMPTED:
        return bool(step.attempt > use.succeeded_attempt or step.time > use.succeeded_at)
    return bool(
        step.attempt != use.succeeded_attempt if step.type in _SUCCESSES else step.attempt > use.succeeded_attempt
    )


def _uses(step: CallStep) -> sa.Select[*tuple[object, ...]]:
    return sa.select(approval_uses).filter_by(tenant_id=step.tenant.id)
