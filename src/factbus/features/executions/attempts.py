"""Steps gathered into operations and attempts, each attempt with the authority that it ran under."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime, timedelta

from factbus.features.executions.api import OperationApproval, PolicyRuling, RecordedVote, ToolAttempt, ToolOperation
from factbus.features.executions.steps import StepRecord, first_given, in_order

# An approval is timed by the server's clock, and the effect that follows it by the agent's.
CLOCK_SKEW = timedelta(seconds=30)
OUTCOMES = {
    "tool.completed": "succeeded",
    "tool.failed": "failed",
    "tool.outcome_unknown": "unknown",
    "tool.rejected": "rejected",
}
_VERDICTS = {"approve": "approved", "reject": "rejected", "allow": "approved", "deny": "rejected"}
_ALLOWING = {"allow", "allowed", "permit", "permitted"}


def operations_of(steps: list[StepRecord], approval_steps: list[StepRecord]) -> list[ToolOperation]:
    """`approval_steps` are those about the approvals that `steps` name, wherever in the log they are."""
    by_operation: dict[str, list[StepRecord]] = defaultdict(list)
    for step in in_order(steps):
        if step.operation_id and step.type != "model.called":
            by_operation[step.operation_id].append(step)
    by_approval: dict[str | None, list[StepRecord]] = defaultdict(list)
    for step in in_order(approval_steps):
        by_approval[step.approval_id].append(step)
    return [_operation(operation_id, own, by_approval) for operation_id, own in by_operation.items()]


def _operation(
    operation_id: str, steps: list[StepRecord], by_approval: Mapping[str | None, list[StepRecord]]
) -> ToolOperation:
    named = dict.fromkeys(step.approval_id for step in steps if step.approval_id or step.type == "approval.recorded")
    approvals = [_approval(name, steps, by_approval.get(name, [])) for name in named]
    rulings = [step for step in steps if step.type == "policy.decided"]
    input_digest = first_given(steps, "input_digest")
    attempts = [
        _attempt(number, own, rulings, approvals, input_digest) for number, own in sorted(_by_attempt(steps).items())
    ]
    bypassed = {step.attempt for step in steps if step.bypass}
    for attempt in attempts:
        attempt.authorized &= attempt.attempt not in bypassed
    last = next((step for step in reversed(steps) if step.type == "tool.attempted" or step.type in OUTCOMES), None)
    return ToolOperation(
        operation_id=operation_id,
        tool=first_given(steps, "tool"),
        idempotency_key=first_given(steps, "idempotency_key"),
        input_digest=input_digest,
        outcome=_outcome(last) if last else None,
        approvals=approvals,
        attempts=attempts,
        seqs=[step.seq for step in steps],
    )


def _by_attempt(steps: list[StepRecord]) -> dict[int, list[StepRecord]]:
    """A step that gives no number belongs to the latest attempt, unless it begins one."""
    attempts: dict[int, list[StepRecord]] = defaultdict(list)
    number = 0
    for step in steps:
        ends = step.type in OUTCOMES and (step.type != "tool.rejected" or step.attempt in attempts)
        if ends or step.type in {"tool.attempted", "effect.confirmed"}:
            number = step.attempt or (number + 1 if step.type == "tool.attempted" else max(number, 1))
            attempts[number].append(step)
    return attempts


def _outcome(step: StepRecord) -> str | None:
    return (step.get("outcome") or OUTCOMES[step.type]) if step.type in OUTCOMES else None


def _attempt(
    number: int,
    own: list[StepRecord],
    rulings: list[StepRecord],
    approvals: list[OperationApproval],
    input_digest: str | None,
) -> ToolAttempt:
    effects = {step.effect: step.reference for step in own if step.reference}
    took_effect = next((step for step in own if step.reference), own[0]).time
    decided = bisect_right(rulings, took_effect, key=lambda step: step.time)
    ruling = rulings[decided - 1] if decided else next((step for step in own if step.authorization), None)
    decision = None
    if ruling and (said := ruling.authorization):
        decision = PolicyRuling(decision=said.decision, policy_id=said.policy_id, seq=ruling.seq)
    cited = first_given(own, "approval_id")
    approval = next((each for each in reversed(approvals) if cited in (None, each.id)), None)
    return ToolAttempt(
        attempt=number,
        started_at=own[0].time,
        outcome=next(filter(None, map(_outcome, reversed(own))), None),
        input_digest=first_given(own, "input_digest") or input_digest,
        result_digest=first_given(own, "result_digest"),
        effects=list(effects.values()),
        policy_decision=decision,
        approval=approval,
        authorized=_is_authorized(decision, approval, took_effect),
        seqs=[step.seq for step in own],
    )


def _is_authorized(decision: PolicyRuling | None, approval: OperationApproval | None, took_effect: datetime) -> bool:
    said = decision.decision.lower() if decision else None
    if said in {"deny", "denied"}:
        return False
    if approval and approval.status != "unrecorded":
        in_time = all(vote.time <= took_effect + CLOCK_SKEW for vote in approval.decisions)
        return approval.status == "approved" and in_time
    return said in _ALLOWING


def _approval(approval_id: str | None, steps: list[StepRecord], about_it: list[StepRecord]) -> OperationApproval:
    official = [step for step in about_it if step.from_governance]
    votes = [step for step in official if step.type == "approval.recorded"]
    claimed = not official or not all(_covers(vote, steps) for vote in votes)
    if claimed:
        nearby = {step.seq: step for step in (*about_it, *steps) if step.type == "approval.recorded"}.values()
        votes = [vote for vote in nearby if vote.approval_id == approval_id and not vote.from_governance]
        votes = [vote for vote in votes if _covers(vote, steps)]
        verdicts = [_VERDICTS.get(word := vote.get("decision").lower(), word) for vote in votes]
        status = next((verdict for verdict in verdicts if verdict != "approved"), "approved") if votes else "unrecorded"
    else:
        status = first_given([step for step in official if step.type == "approval.resolved"], "outcome") or "pending"
    decisions = [
        RecordedVote(decision=vote.get("decision"), actor=vote.step.actor, time=vote.time, seq=vote.seq)
        for vote in votes
    ]
    return OperationApproval(id=approval_id, status=status, claimed=claimed, decisions=decisions)


def _covers(vote: StepRecord, steps: list[StepRecord]) -> bool:
    """Whether the vote was cast for this run, operation and input. Citing another's approval authorises nothing."""
    citing = [
        step for step in steps if step.type != "approval.recorded" and step.approval_id in (None, vote.approval_id)
    ]
    return all(
        not (approved and done) or approved == done
        for step in citing
        for approved, done in (
            (vote.step.execution_id, step.step.execution_id),
            (vote.operation_id, step.operation_id),
            (vote.get("input_digest"), step.get("input_digest")),
        )
    )
