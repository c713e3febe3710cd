"""A verified export, read as a case. It uses nothing but the export, so every copy of it tells the same story.

- A report's export names its runs. In any other export, every run is part of the case.
- What belongs to none of those runs is what surrounds them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from functools import cached_property

import msgspec
from msgspec import Raw, Struct

from factbus.errors import InvalidError
from factbus.events.catalog import EVIDENCE_TYPES
from factbus.events.record import Actor, Record, decode_header
from factbus.features.executions.api import Gap, OperationApproval, ToolAttempt, ToolOperation
from factbus.features.executions.reading import EDGE, RunReading, RunRecords, is_use, read_run, run_of
from factbus.features.executions.sentences import access_verb, describe, quoted
from factbus.features.executions.steps import StepRecord, in_order
from factbus.proofs.checkpoint import Checkpoint
from factbus.proofs.manifest import Manifest
from factbus.proofs.ranges import Ranges
from factbus.proofs.verifier import ExportCopy
from factbus.proofs.witnessed import Witnessed

MAX_RECORDS = 25_000
MAX_BYTES = 128 * 2**20
SURROUNDING_TYPES = frozenset({EDGE, "effect.confirmed"} | {name for name in EVIDENCE_TYPES if name[:5] == "tool."})


class ReportTooLargeError(InvalidError):
    code = "report_too_large"
    hint = "Choose one run or effect, or a shorter period."

    def __init__(self) -> None:
        super().__init__(f"A report holds at most {MAX_RECORDS:,} records and {MAX_BYTES // 2**20} MiB.")


class CaseRun(Struct, kw_only=True, dict=True):
    """`id` is None for steps that name no run. `records` are its steps, readable or not, in order of time."""

    number: int
    id: str | None
    parent_id: str | None
    records: list[Record]
    reading: RunReading

    @property
    def name(self) -> str | None:
        return next((step.get("name") for step in self.reading.steps if step.type == "request.accepted"), None)

    @property
    def actors(self) -> list[Actor]:
        """Whoever approved a step did not run it."""
        acting = (record.header.actor for record in self.records if record.type != "approval.recorded")
        return list({actor.id: actor for actor in acting if actor}.values())

    @property
    def seqs(self) -> list[int]:
        """Of its steps and its accesses."""
        return [*(record.seq for record in self.records), *(access.seq for access in self.reading.accesses)]

    @property
    def unreadable_votes(self) -> list[int]:
        return [record.seq for record in self.records if record.type == "approval.recorded" and not record.payload]

    def inputs_of(self, operation: ToolOperation) -> dict[str, list[int]]:
        """The steps that give each digest. There are several if the input changed after it was proposed or approved."""
        seqs_of = defaultdict(list)
        for step in self._steps_by_operation[operation.operation_id]:
            if digest := step.get("input_digest"):
                seqs_of[digest].append(step.seq)
        return seqs_of

    @cached_property
    def _steps_by_operation(self) -> dict[str | None, list[StepRecord]]:
        steps = defaultdict(list)
        for step in self.reading.steps:
            if step.type != "model.called":
                steps[step.operation_id].append(step)
        return steps


class CaseEffect(Struct, kw_only=True):
    """`step` is the first of its attempt to name the thing."""

    step: StepRecord
    run: CaseRun
    operation: ToolOperation
    attempt: ToolAttempt


class CaseApproval(Struct, kw_only=True):
    """`steps` are the request, the votes and the outcome. `cited` is how an operation relies on it, if one does."""

    id: str | None
    steps: list[StepRecord]
    operation: ToolOperation | None = None
    cited: OperationApproval | None = None


class SurroundingAct(Struct, kw_only=True):
    """Something that was done outside the case's runs, once or repeatedly."""

    actor: Actor | None
    origin: str | None
    run_id: str | None
    description: str
    steps: list[StepRecord]


class CaseFile(Struct, kw_only=True):
    """`unreadable` says why each record that has no content lacks it."""

    manifest: Manifest
    checkpoint: Checkpoint
    witnessed: list[Witnessed]
    records: list[Record]
    unreadable: dict[int, str]
    runs: list[CaseRun]
    effects: list[CaseEffect]
    approvals: list[CaseApproval]
    surroundings: list[SurroundingAct]

    @property
    def gaps(self) -> list[tuple[CaseRun, Gap]]:
        return [(run, gap) for run in self.runs for gap in run.reading.gaps]

    @property
    def is_partial(self) -> bool:
        """An ordinary export of less than the whole log may lack what a run's reading rests on."""
        return not self.manifest.selection.report and len(self.records) < self.checkpoint.size

    @property
    def unreadable_by_reason(self) -> dict[str, list[int]]:
        reasons = Counter(self.unreadable.values())
        return {reason: [seq for seq, why in self.unreadable.items() if why == reason] for reason in reasons}


class _Content(Struct):
    payload: Raw = Raw(b"")


def new_copy() -> ExportCopy:
    return ExportCopy(MAX_RECORDS, MAX_BYTES)


def read_case(export: ExportCopy) -> CaseFile:
    if not export.is_whole:
        raise ReportTooLargeError
    records = [
        Record(decode_header(line), b"", None, bytes(msgspec.json.decode(line, type=_Content).payload) or None, None)
        for line in export.lines
    ]
    steps = {record.seq: StepRecord(record) for record in records if record.payload}
    runs, others = _runs(records, steps, export.manifest)
    omitted = export.manifest.omitted
    erased, expired = Ranges(sorted(omitted.erased.ranges)), Ranges(sorted(omitted.expired.ranges))
    case = CaseFile(
        manifest=export.manifest,
        checkpoint=export.checkpoint,
        witnessed=export.witnessed,
        records=records,
        unreadable={
            record.seq: "erased" if record.seq in erased else "expired" if record.seq in expired else "withheld"
            for record in records
            if not record.payload
        },
        runs=runs,
        effects=[effect for run in runs for effect in _effects(run)],
        approvals=list(_approvals(runs, in_order(list(steps.values())))),
        surroundings=_surroundings(
            [steps[record.seq] for record in others if record.payload], records, export.manifest
        ),
    )
    if case.is_partial:
        for run in runs:
            _doubt_pending_approvals(run.reading)
    return case


def _runs(
    records: list[Record], steps: dict[int, StepRecord], manifest: Manifest
) -> tuple[list[CaseRun], list[Record]]:
    """The case's runs, and the records that belong to none of them."""
    scope = manifest.selection.report
    loose = {steps[seq].operation_id for seq in scope.effects if seq in steps} if scope else None
    wanted = set(scope.runs) if scope else {each.header.execution_id for each in records if each.type in EVIDENCE_TYPES}
    by_run: dict[str | None, list[Record]] = defaultdict(list)
    tied: dict[tuple[str, str], list[Record]] = defaultdict(list)
    others: list[Record] = []
    for record in records:
        run_id, step = run_of(record), steps.get(record.seq)
        is_loose = not run_id and step and step.operation_id and (loose is None or step.operation_id in loose)
        (by_run[run_id] if is_loose or (run_id and run_id in wanted) else others).append(record)
        for tie in step.answers if step else ():
            tied[tie].append(record)
    by_id = {record.header.event_id: record for record in records}
    runs = []
    for run_id, own in by_run.items():
        ties = {tie for record in own if record.seq in steps for tie in steps[record.seq].asks}
        related = {record.seq: record for tie in ties for record in tied[tie]}
        parents = [by_id[id] for record in own if (id := record.header.parent_event_id or "") in by_id]
        reading = read_run(
            RunRecords(own=own, related=list(related.values()), parents=parents), lambda record: steps[record.seq]
        )
        if evidence := sorted((record for record in own if record.type in EVIDENCE_TYPES), key=_when):
            parent_id = next(filter(None, (record.header.parent_execution_id for record in evidence)), None)
            runs.append(CaseRun(number=0, id=run_id, parent_id=parent_id, records=evidence, reading=reading))
    runs.sort(key=lambda run: _when(run.records[0]))
    for number, run in enumerate(runs, 1):
        run.number = number
    return runs, others


def _when(record: Record) -> tuple[datetime, int]:
    return record.header.event_time, record.seq


def _effects(run: CaseRun) -> Iterator[CaseEffect]:
    naming = {step.seq: step for step in run.reading.steps if step.effect}
    for operation in run.reading.operations:
        for attempt in operation.attempts:
            first = {naming[seq].effect: naming[seq] for seq in reversed(attempt.seqs) if seq in naming}
            for step in in_order(list(first.values())):
                yield CaseEffect(step=step, run=run, operation=operation, attempt=attempt)


def _approvals(runs: list[CaseRun], steps: list[StepRecord]) -> Iterator[CaseApproval]:
    by_id: dict[str | None, list[StepRecord]] = defaultdict(list)
    for step in steps:
        if step.type.startswith("approval.") and step.approval_id:
            by_id[step.approval_id].append(step)
    for run in runs:
        votes = {step.seq: step for step in run.reading.steps if step.type == "approval.recorded"}
        told: set[int] = set()
        for operation in run.reading.operations:
            for cited in operation.approvals:
                own = by_id[cited.id] or [votes[vote.seq] for vote in cited.decisions if vote.seq in votes]
                told.update(step.seq for step in own)
                yield CaseApproval(id=cited.id, steps=own, operation=operation, cited=cited)
        for vote in votes.values():
            if vote.seq not in told:
                own = by_id[vote.approval_id] or [vote]
                told.update(step.seq for step in own)
                yield CaseApproval(id=vote.approval_id, steps=own)


def _surroundings(steps: list[StepRecord], records: list[Record], manifest: Manifest) -> list[SurroundingAct]:
    """Of a tool's steps, only its last and its effects: the others would tell one use several times."""
    since, until = manifest.selection.since, manifest.selection.until
    runs = {record.seq: run_of(record) for record in records}
    steps = [
        step
        for step in in_order(steps)
        if step.type in SURROUNDING_TYPES and (not since or since <= step.time) and (not until or step.time < until)
    ]
    last = {(runs[step.seq], step.operation_id): step.seq for step in steps}
    acts: dict[tuple[object, ...], SurroundingAct] = {}
    for step in steps:
        actor, run_id = step.step.actor, runs[step.seq]
        if step.type == EDGE and is_use(step):
            words = f"{access_verb(step.get('resource_kind'), step.get('mode'))} {quoted(step.get('resource_ref'))}"
        elif step.type != EDGE and (step.type == "effect.confirmed" or last[run_id, step.operation_id] == step.seq):
            words = describe(step)
        else:
            continue
        origin = step.step.source if step.get("origin_kind") == "session" else step.get("origin_ref")
        act = SurroundingAct(actor=actor, origin=origin, run_id=run_id, description=words, steps=[])
        acts.setdefault((actor, origin, run_id, words), act).steps.append(step)
    return list(acts.values())


def _doubt_pending_approvals(reading: RunReading) -> None:
    """An approval's outcome names no run, so a selection by run leaves it out. That is no proof that it was refused."""
    open_ended = {
        operation.operation_id
        for operation in reading.operations
        if any(approval.status == "pending" for approval in operation.approvals)
    }
    for gap in reading.gaps:
        if gap.kind == "effect_without_authorization" and gap.operation_id in open_ended:
            gap.message = "An effect rests on an approval whose outcome this export does not hold."
