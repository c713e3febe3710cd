"""The one reading of a run, for the API, the console and reports. It takes records, and needs no server.

- A record without a payload is one that the reader cannot be shown. It is counted, and never passed over.
- A run's records are those with its id, and the accesses and costs that name it as their session and have no other run.
- Costs are summed with their reversals, and bills are kept apart from estimates.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable

from msgspec import Struct

from factbus.events.catalog import EVIDENCE_TYPES
from factbus.events.record import Record
from factbus.features.executions.api import Gap, RunAccess, RunCost, ToolOperation
from factbus.features.executions.attempts import operations_of
from factbus.features.executions.gaps import gaps_of, lost_steps
from factbus.features.executions.sentences import describe
from factbus.features.executions.steps import StepRecord, in_order
from factbus.text import counted, dollars

EDGE, COST = "edge.observed", "cost.sampled"


class RunRecords(Struct, kw_only=True):
    """`related` are about the run's approvals and idempotency keys, and `parents` are what its steps follow."""

    own: list[Record]
    related: list[Record]
    parents: list[Record]
    damaged: set[int] = set()


class RunReading(Struct, kw_only=True):
    steps: list[StepRecord]
    operations: list[ToolOperation]
    gaps: list[Gap]
    accesses: list[RunAccess]
    costs: list[RunCost]
    missing_steps: int
    missing_accesses: int
    missing_costs: int


def run_of(record: Record) -> str | None:
    if record.header.execution_id or not record.payload or record.type not in {EDGE, COST}:
        return record.header.execution_id
    fact = StepRecord(record)
    session: str | None = fact.get("origin_ref" if fact.get("origin_kind") == "session" else "session_ref")
    return session


def read_run(records: RunRecords, as_step: Callable[[Record], StepRecord] = StepRecord) -> RunReading:
    """`as_step` may put a person's name in place of their pseudonym."""

    def readable(among: Iterable[Record], types: Container[str]) -> list[StepRecord]:
        return in_order([as_step(record) for record in among if record.payload and record.type in types])

    steps = readable(records.own, EVIDENCE_TYPES)
    for step in steps:
        step.step.description = describe(step)
    unread = [record for record in records.own if not record.payload]
    missing = {record.seq for record in unread if record.type in EVIDENCE_TYPES}
    missing |= {record.seq for record in records.related if not record.payload}
    related = readable(records.related, EVIDENCE_TYPES | {"approval.resolved"})
    operations = operations_of(steps, [step for step in related if step.type.startswith("approval.")])
    gaps = gaps_of(steps, operations, [step for step in related if step.effect], missing, records.damaged)
    if not (missing or records.damaged):  # which would explain whatever looks lost
        gaps += lost_steps(steps, operations, {each.header.event_id for each in (*records.own, *records.parents)})
    costs = _costs(readable(records.own, {COST}))
    calls = sum(step.type == "model.called" and step.get("outcome") != "failed" for step in steps)
    uncosted = calls - sum(len(cost.seqs) for cost in costs if not cost.billed)
    return RunReading(
        steps=steps,
        operations=operations,
        gaps=gaps,
        accesses=accesses_of(readable(records.own, {EDGE}), steps),
        costs=costs,
        missing_steps=len(missing),
        missing_accesses=sum(record.type == EDGE for record in unread),
        missing_costs=max(uncosted, sum(record.type == COST for record in unread)),
    )


def is_use(edge: StepRecord) -> bool:
    """A grant or a tool's own declaration says what could be touched, and not what was."""
    return edge.is_readable and edge.get("source") not in {"policy", "mcp_annotation"}


def accesses_of(edges: list[StepRecord], steps: list[StepRecord]) -> list[RunAccess]:
    """An access belongs to a tool's outcome if their ids name one call, or else if they have one tool and time."""
    outcomes = [step for step in steps if step.type == "tool.completed" and step.is_readable]
    by_call = {step.step.event_id.removesuffix(":tool.completed"): step.seq for step in outcomes}
    by_time = {(step.get("tool").name, step.time): step.seq for step in outcomes}
    return [
        RunAccess(
            seq=edge.seq,
            time=edge.time,
            origin=edge.get("origin_ref"),
            resource_kind=edge.get("resource_kind"),
            resource=edge.get("resource_ref"),
            mode=edge.get("mode"),
            tool=edge.get("tool_ref"),
            step_seq=by_call.get(edge.step.event_id.partition(f":{EDGE}")[0])
            or by_time.get((edge.get("tool_ref"), edge.time)),
        )
        for edge in filter(is_use, edges)
    ]


def _costs(samples: list[StepRecord]) -> list[RunCost]:
    groups: dict[tuple[str | None, str, bool], list[StepRecord]] = defaultdict(list)
    reversed_ids = {sample.get("reverses") for sample in samples}
    own_ids = {sample.step.event_id for sample in samples}
    for sample in samples:
        is_cancelled = sample.step.event_id in reversed_ids or sample.get("reverses") in own_ids
        if sample.is_readable and not is_cancelled:
            groups[sample.get("agent_ref"), sample.get("model_ref"), sample.get("provenance") == "billed"].append(
                sample
            )
    return [
        RunCost(
            agent=agent,
            model=model,
            billed=billed,
            cost_micro_usd=sum(sample.get("cost_micro_usd") for sample in own),
            input_tokens=sum(sample.get("input_tokens") for sample in own),
            output_tokens=sum(sample.get("output_tokens") for sample in own),
            unpriced_calls=sum(bool(sample.get("unpriced")) for sample in own),
            seqs=[sample.seq for sample in own],
        )
        for (agent, model, billed), own in groups.items()
    ]


def cost_in_words(costs: list[RunCost]) -> str:
    """Such as "$1.20 estimated, and 2 calls with no price"."""
    parts = [
        f"{dollars(sum(cost.cost_micro_usd for cost in priced))} {basis}"
        for billed, basis in ((False, "estimated"), (True, "billed"))
        if (priced := [cost for cost in costs if cost.billed == billed and cost.unpriced_calls < len(cost.seqs)])
    ]
    if unpriced := sum(cost.unpriced_calls for cost in costs):
        parts.append(f"{counted(unpriced, 'call')} with no price")
    return ", and ".join(parts)
