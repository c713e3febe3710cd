"""Choosing the records of a report's export.

- A case is its runs, whole, and every run that they started.
- It includes every record that reading those runs takes, so that the export alone gives the same reading.
- What their agents did around then is added, nearest in time first, up to a limit.
"""

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from heapq import nsmallest
from itertools import islice

import sqlalchemy as sa

from factbus.access.actors import actor_spellings
from factbus.access.principal import Principal
from factbus.errors import InvalidError, NotFoundError
from factbus.events.catalog import EVIDENCE_TYPES
from factbus.events.field_rules import run_id_spellings, stored_name
from factbus.events.record import Record
from factbus.events.subjects import actor_id, subjects_of
from factbus.features.auditing.api import ReportQuery
from factbus.features.auditing.reports.case import MAX_BYTES, MAX_RECORDS, SURROUNDING_TYPES, ReportTooLargeError
from factbus.features.executions.reader import StepReader
from factbus.features.executions.reading import COST, EDGE, RunRecords, run_of
from factbus.features.executions.steps import StepRecord
from factbus.features.executions.tables import executions
from factbus.features.executions.view import runs_of
from factbus.ledger.damage import damaged_ranges
from factbus.ledger.queries import Selection, weight
from factbus.proofs.manifest import ExportSelection, ReportScope
from factbus.store.transaction import Transaction

MAX_RUNS = 1000
MAX_SURROUNDING = 2000

_EARLIEST, _LATEST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


def select_case(tx: Transaction, principal: Principal, query: ReportQuery) -> tuple[ExportSelection, list[int]]:
    """What the manifest will say, and the records in the log's order."""
    case = _CaseSelector(tx, principal)
    effects: list[Record] = []
    actors: set[str] = set()
    if query.effect:
        effects = case.add_effect(query.effect)
    elif query.execution:
        case.add_execution(query.execution)
    elif query.actor:
        actors = actor_spellings(tx, principal, query.actor)
        case.add_actor(actors, query.since, query.until)
    case.add_approval_requests()

    times = [record.header.event_time for record in effects or case.steps]
    since, until = query.since, query.until
    if times and not query.actor:
        around = timedelta(seconds=query.around_seconds)
        since = since or max(min(times), _EARLIEST + around) - around
        until = until or min(max(times), _LATEST - around - timedelta(seconds=1)) + around + timedelta(seconds=1)
    acting = {step.header.actor for step in case.steps if step.type != "approval.recorded"}
    agents = actors or {actor_id(actor.id) for actor in acting if actor}
    left_out = case.add_surroundings(agents, since, until, times)
    if not case.records:
        hint = "Check the name and the period. Naming a person takes privacy:admin, or else give their pseudonym."
        raise NotFoundError("No run or access that you may read is about that actor.", hint=hint)

    scope = ReportScope(
        runs=tuple(case.run_ids),
        effects=tuple(record.seq for record in effects),
        left_out=left_out,
        damaged=tuple(damaged_ranges(tx, principal.tenant)),
    )
    # Under a name that the log itself uses, or the manifest would hold a person's name.
    used = (id for record in case.records.values() for id in case.public_actors_of(record))
    actor = next((id for id in used if id in actors), "unnamed") if query.actor else None
    execution = case.run_ids[0] if query.execution else None
    selection = ExportSelection(since=since, until=until, execution=execution, actor=actor, report=scope)
    return selection, sorted(case.records)


class _CaseSelector:
    def __init__(self, tx: Transaction, principal: Principal) -> None:
        self.records: dict[int, Record] = {}
        self.steps: list[Record] = []
        self.run_ids: list[str] = []
        self._tx = tx
        self._tenant = principal.tenant
        self._reader = StepReader(tx, principal)
        self._runs = sa.select(executions.c.id).filter_by(tenant_id=self._tenant.id).order_by(executions.c.first_seq)
        self._bytes = 0

    def add_effect(self, reference: str) -> list[Record]:
        """Either half may hold a colon, so each is tried as the divider."""
        halves = [(reference[:at].strip(), reference[at + 1 :].strip()) for at, c in enumerate(reference) if c == ":"]
        if not halves:
            raise InvalidError("An effect is SYSTEM:ID.", field="effect", hint="Write, say, erp:CN-2026-1042.")
        keys = [
            ("reference", system, name) for system, id in halves for name in (id, stored_name(id, self._tenant.key))
        ]
        found = self._reader.records(self._tx.scalars(self._reader.linked(*keys).limit(MAX_RECORDS + 1))).values()
        if not (naming := sorted((record for record in found if record.payload), key=lambda record: record.seq)):
            hint = "Names must match exactly: `factbus search` finds them. An erased or expired effect is not found."
            raise NotFoundError("No record that you may read has that effect.", hint=hint)
        self._add_runs([id for record in naming if (id := record.header.execution_id)])
        if loose := {StepRecord(record).operation_id for record in naming if not record.header.execution_id}:
            self._add_steps(self._reader.steps_under(*(("operation", None, id) for id in loose), limit=MAX_RECORDS + 1))
        return naming

    def add_execution(self, id: str) -> None:
        spellings = run_id_spellings(id, self._tenant.key)
        self._add_runs(self._tx.scalars(self._runs.where(executions.c.id.in_(spellings))))
        if not self.steps:
            raise NotFoundError("There is no such execution.", hint="See `factbus executions list`.")

    def add_actor(self, ids: Collection[str], since: datetime | None, until: datetime | None) -> None:
        runs, order = runs_of(self._tenant, ids)
        if since:
            runs = runs.where(executions.c.last_step_at >= since)
        if until:
            runs = runs.where(executions.c.started_at < until)
        self._add_runs([row.id for row in self._tx.rows(runs.order_by(order).limit(MAX_RUNS + 1))])
        # Some subagents, and the person at a coding agent, are named only by a session's costs.
        costs = self._reader.about([("actor", id) for id in ids], Selection(types=(COST,), since=since, until=until))
        own = (cost for cost in costs if self._reader.may_read(cost) and any(id in ids for id in self.actors_of(cost)))
        sessions = iter({run_of(cost) for cost in own} - {None})
        while some := list(islice(sessions, MAX_RUNS)):
            self._add_runs(self._tx.scalars(self._runs.where(executions.c.id.in_(some))))

    def add_approval_requests(self) -> None:
        ids = {StepRecord(record).approval_id for record in self.steps if record.payload} - {None}
        for record in self._reader.about([("approval", str(id)) for id in ids], Selection(types=("approval.*",))):
            if record.payload and StepRecord(record).approval_id in ids:
                self._add([record])

    def add_surroundings(
        self, actors: set[str], since: datetime | None, until: datetime | None, times: Sequence[datetime]
    ) -> int:
        """Returns how many records were past the limit."""
        first, last, total = min(times, default=_LATEST), max(times, default=_LATEST), 0

        def distance(record: Record) -> timedelta:
            nonlocal total
            total += 1
            return max(first - record.header.event_time, record.header.event_time - last)

        nearest = nsmallest(MAX_SURROUNDING, self._done_by(actors, since, until), key=distance)
        self._add(nearest)
        return total - len(nearest)

    def actors_of(self, record: Record) -> list[str]:
        """Of a record that the caller may not read, only what its header says: finding it would tell the rest."""
        if self._reader.may_read(record):
            return [each.id for each in subjects_of(record) if each.kind == "actor"]
        return [actor_id(record.header.actor.id if record.header.actor else record.source)]

    def public_actors_of(self, record: Record) -> list[str]:
        """Without a cost's `Actor`, which is a person's name as it was sent."""
        if record.type != COST:
            return self.actors_of(record)
        agent = StepRecord(record).get("agent_ref") if record.payload else None
        return [actor_id(agent)] if agent else []

    def _done_by(self, actors: set[str], since: datetime | None, until: datetime | None) -> Iterator[Record]:
        """Some accesses name only a session, so the sessions of the actors' other runs are searched too."""
        seen, runs = set(self.records), set()
        selection = Selection(types=tuple(sorted(SURROUNDING_TYPES)), since=since, until=until)
        for record in self._reader.about([("actor", id) for id in actors], selection):
            if record.seq not in seen and not actors.isdisjoint(self.actors_of(record)):
                seen.add(record.seq)
                runs.add(run_of(record) or "")
                yield record
        edges = self._reader.accesses_and_costs(runs - {""}, Selection(types=(EDGE,), since=since, until=until))
        yield from (edge for edge in edges if edge.seq not in seen and not edge.header.actor)

    def _add_runs(self, ids: Sequence[str]) -> None:
        """And their descendants. The caller cannot ask for a run of which they may read no step."""
        is_asked_for = True
        while new := [id for id in dict.fromkeys(ids) if id not in self.run_ids]:
            if len(self.run_ids) + len(new) > MAX_RUNS:
                raise ReportTooLargeError
            self._reader.fetch_steps(*(("execution", id) for id in new), limit=MAX_RECORDS + 1)
            for id in new:
                found = self._reader.steps_under(("execution", id), limit=MAX_RECORDS + 1)
                if is_asked_for and not any(map(self._reader.may_read, found.own)):
                    continue
                self.run_ids.append(id)
                self._add_steps(found)
            kept = set(new).intersection(self.run_ids)
            self._add(list(islice(self._reader.accesses_and_costs(kept), MAX_RECORDS + 1)))
            ids = self._tx.scalars(self._runs.where(executions.c.parent_id.in_(kept)).limit(MAX_RUNS + 1))
            is_asked_for = False

    def _add_steps(self, found: RunRecords) -> None:
        self.steps += [record for record in found.own if record.type in EVIDENCE_TYPES]
        self._add([*found.own, *found.related, *found.parents])

    def _add(self, records: list[Record]) -> None:
        new = {record.seq: record for record in records if record.seq not in self.records}
        self.records |= new
        self._bytes += sum(map(weight, new.values()))
        if len(self.records) > MAX_RECORDS or self._bytes > MAX_BYTES:
            raise ReportTooLargeError
