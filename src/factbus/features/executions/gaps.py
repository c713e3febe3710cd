"""The gaps in a run's evidence: missing outcomes, unauthorised or repeated effects, and steps that cannot be read."""

from collections import defaultdict
from collections.abc import Container, Iterator

from factbus.events.payloads import ExternalReference
from factbus.features.executions.api import Gap, GapKind, ToolAttempt, ToolOperation
from factbus.features.executions.steps import LATE_AFTER, StepRecord
from factbus.text import counted

_REPORTED = {
    "hook_failed": "A {subject} hook failed {times}, so calls may be unrecorded or unchecked.",
    "hook_timed_out": "A {subject} hook timed out {times}, so calls may be unrecorded or unchecked.",
    "model_calls_lost": "Calls to {subject} are missing: the agent counted {tokens:,} more tokens than are here.",
}
_REPORTED_OTHERWISE = "Part of the run was not recorded: {reason}."


def gaps_of(
    steps: list[StepRecord],
    operations: list[ToolOperation],
    same_keys: list[StepRecord],
    missing: set[int],
    damaged: set[int],
) -> list[Gap]:
    """`same_keys` are the effects, in any run, that carry one of these operations' idempotency keys.

    `missing` and `damaged` are the records that belong with the steps, and that the reader cannot be shown.
    """
    is_whole = not (missing or damaged)
    return [
        *(gap for operation in operations for gap in _of_operation(operation, is_whole)),
        *_duplicate_effects(steps, operations, same_keys),
        *_late_arrivals(steps),
        *_unreadable(sorted(missing), "withheld, expired or erased"),
        *_damaged(sorted(damaged)),
        *_unreadable([step.seq for step in steps if not step.is_readable], "not in a form that this version knows"),
        *_reported(steps),
    ]


def lost_steps(steps: list[StepRecord], operations: list[ToolOperation], event_ids: Container[str]) -> Iterator[Gap]:
    """The steps that never reached the log, as far as the others show them. `event_ids` are of those that did."""
    orphans = [
        step.seq
        for step in steps
        if step.type != "request.accepted" and step.parent_event_id and step.parent_event_id not in event_ids
    ]
    if orphans:
        message = f"The record of what came before is missing for {_counted(len(orphans))}."
        yield Gap(kind="unrecorded_steps", message=message, seqs=orphans)
    proposals = {step.seq for step in steps if step.type == "tool.proposed"}
    denials = {step.operation_id for step in steps if step.authorization and step.authorization.decision == "deny"}
    for operation in operations:
        name, id = operation.tool.name if operation.tool else operation.operation_id, operation.operation_id
        numbers = [attempt.attempt for attempt in operation.attempts]
        if lost := max(numbers, default=0) - len(numbers):
            message = f"{name} reached attempt {max(numbers):,}, and there is no record of {lost:,} of its attempts."
            yield Gap(kind="unrecorded_steps", message=message, operation_id=id, seqs=operation.seqs)
        elif not (numbers or operation.outcome or id in denials or proposals.isdisjoint(operation.seqs)):
            message = f"{name} was proposed, and no record says whether it ran."
            yield Gap(kind="attempt_without_outcome", message=message, operation_id=id, seqs=operation.seqs)


def hidden_children(count: int, steps: list[StepRecord]) -> Gap:
    message = f"{counted(count, 'child run')} cannot be shown: withheld, or past the most that a timeline holds."
    return Gap(kind="unreadable_step", message=message, seqs=[step.seq for step in steps[-1:]])


def past_the_limit(unread: int, steps: list[StepRecord]) -> Gap:
    """The gap of a run that has more steps than a timeline holds. It points at the last one that was read."""
    message = f"{_counted(unread)} cannot be read: past the most that a timeline holds."
    return Gap(kind="unreadable_step", message=message, seqs=[step.seq for step in steps[-1:]])


def _of_operation(operation: ToolOperation, is_whole: bool) -> Iterator[Gap]:
    settled = (attempt.attempt for attempt in operation.attempts if attempt.effects or attempt.outcome == "succeeded")
    last_settled = max(settled, default=0)
    for attempt in operation.attempts:
        yield from _of_attempt(operation, attempt, last_settled, is_whole)


def _of_attempt(operation: ToolOperation, attempt: ToolAttempt, last_settled: int, is_whole: bool) -> Iterator[Gap]:
    """Unless the run `is_whole`, what an attempt lacks may be in a step that cannot be read."""
    readable = "" if is_whole else " that can be read"
    subject = f"Attempt {attempt.attempt} of {operation.tool.name if operation.tool else operation.operation_id}"

    def gap(kind: GapKind, predicate: str) -> Gap:
        return Gap(kind=kind, message=f"{subject} {predicate}.", operation_id=operation.operation_id, seqs=attempt.seqs)

    if attempt.outcome is None:
        yield gap("attempt_without_outcome", f"has no outcome{readable}")
    if attempt.outcome == "unknown" and attempt.attempt > last_settled:
        yield gap("outcome_unknown", "may or may not have taken effect, and no retry settled it")
    if attempt.effects and not attempt.authorized:
        effects = ", ".join(map(_named, attempt.effects))
        yield gap("effect_without_authorization", f"had an effect ({effects}) with no authorisation{readable}")


def _duplicate_effects(
    steps: list[StepRecord], operations: list[ToolOperation], same_keys: list[StepRecord]
) -> Iterator[Gap]:
    key_of = {operation.operation_id: operation.idempotency_key for operation in operations}
    operation_of = {key: operation_id for operation_id, key in key_of.items() if key}
    effects: dict[str, dict[tuple[str, str], StepRecord]] = defaultdict(dict)
    for step in (*steps, *same_keys):
        key = step.idempotency_key or key_of.get(step.operation_id or "")
        if step.effect and key in operation_of:
            effects[key].setdefault(step.effect, step)
    for key, distinct in effects.items():
        made = [(step, step.reference) for step in distinct.values() if step.reference]
        attempts = {(step.step.execution_id, step.operation_id, step.attempt) for step, _ in made}
        # One attempt may well make an invoice and send an e-mail about it, but not two invoices.
        if len(attempts) > 1 or len({(thing.system, thing.type) for _, thing in made}) < len(made):
            names = ", ".join(_named(thing) for _, thing in made[:10])
            yield Gap(
                kind="duplicate_effect",
                message=f"Idempotency key {key} has {len(made)} effects: {names}.",
                operation_id=operation_of[key],
                seqs=sorted(step.seq for step, _ in made),
            )


def _late_arrivals(steps: list[StepRecord]) -> Iterator[Gap]:
    if late := [step for step in steps if step.is_late]:
        worst = max(step.step.observed_at - step.time for step in late)
        count = _counted(len(late))
        message = (
            f"{count} arrived more than {LATE_AFTER.seconds // 60} minutes late, by up to {str(worst).split('.')[0]}."
        )
        yield Gap(kind="late_arrival", message=message, seqs=[step.seq for step in late])


def _unreadable(seqs: list[int], reason: str) -> Iterator[Gap]:
    if seqs:
        yield Gap(kind="unreadable_step", message=f"{_counted(len(seqs))} cannot be read: {reason}.", seqs=seqs)


def _damaged(seqs: list[int]) -> Iterator[Gap]:
    if seqs:
        message = f"{_counted(len(seqs))} cannot be read, because the log is damaged. Run `factbus ledger check`."
        yield Gap(kind="damaged_records", message=message, seqs=seqs)


def _counted(steps: int) -> str:
    return counted(steps, "step")


def _reported(steps: list[StepRecord]) -> Iterator[Gap]:
    reports: dict[tuple[str, str | None], list[StepRecord]] = defaultdict(list)
    for step in sorted(steps, key=lambda step: step.seq):
        if step.bypass:
            message = f"Attempt {step.attempt} of {step.get('subject')} {step.bypass}."
            yield Gap(kind="bypass", message=message, operation_id=step.operation_id, seqs=[step.seq])
        elif step.type == "gap.reported":
            reports[step.get("reason_code"), step.get("subject")].append(step)
    for (reason, subject), own in reports.items():
        if (tokens := own[-1].get("missing_tokens")) != 0:
            times = "once" if len(own) == 1 else f"{len(own):,} times"
            template = _REPORTED.get(reason, _REPORTED_OTHERWISE) if subject else _REPORTED_OTHERWISE
            message = template.format(reason=reason, subject=subject, times=times, tokens=tokens or 0)
            yield Gap(kind="unrecorded_steps", message=message, seqs=[step.seq for step in own])


def _named(reference: ExternalReference) -> str:
    return f"{reference.system} {reference.id}"
