"""Listing runs, showing one as a timeline, and tracing an effect back to what authorised it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import sqlalchemy as sa
from msgspec.structs import asdict, replace

from factbus.access.principal import Principal
from factbus.api.queries import MAX_LIMIT
from factbus.api.views import FoldedPage
from factbus.errors import NotFoundError
from factbus.events.field_rules import run_id_spellings, stored_name
from factbus.events.protection import token_for
from factbus.events.record import Record
from factbus.features.executions import api
from factbus.features.executions.api import GOVERNANCE_SOURCE, Effect, Execution, Gap, Timeline, ToolOperation
from factbus.features.executions.attempts import operations_of
from factbus.features.executions.gaps import gaps_of, past_the_limit
from factbus.features.executions.steps import StepRecord, in_order
from factbus.features.executions.tables import execution_links, executions
from factbus.features.executions.view import ExecutionIndex, IndexKey, link
from factbus.ledger.damage import damaged_ranges
from factbus.ledger.queries import records_at
from factbus.ledger.tables import identities
from factbus.operations.handlers import serves
from factbus.server.services import Services
from factbus.store.paging import read_page
from factbus.store.transaction import Row, Transaction

T = TypeVar("T")

MAX_STEPS = 10_000


class StepReader:
    """Fetches steps through the index, as one caller may see them.

    It notes the records that cannot be shown: `missing` are withheld, expired or erased, and `damaged` are lost.
    """

    def __init__(self, tx: Transaction, principal: Principal) -> None:
        self.missing: set[int] = set()
        self.damaged: set[int] = set()
        self._tx = tx
        self._principal = principal
        self._tenant = principal.tenant
        self._names: dict[str, str] = {}

    def linked(self, *keys: IndexKey) -> sa.Select[int]:
        links = [link(self._tenant, key) for key in keys]
        columns = execution_links.c
        return sa.select(columns.seq).where(columns.tenant_id == self._tenant.id, columns.link.in_(links))

    def steps(self, *keys: IndexKey) -> list[StepRecord]:
        return self.steps_at(self._tx.scalars(self.linked(*keys).order_by("seq").limit(MAX_STEPS)))

    def steps_at(self, seqs: Sequence[int]) -> list[StepRecord]:
        sound = self.records(seqs)
        shown = {seq: record for seq, record in sound.items() if record.payload and self.may_read(record)}
        self.missing |= sound.keys() - shown.keys()
        self.damaged |= set(seqs) - sound.keys()
        return in_order([self._evidence(record) for record in shown.values()])

    def records(self, seqs: Iterable[int]) -> dict[int, Record]:
        """Those that are not damaged."""
        return records_at(self._tx, self._tenant, list(seqs))

    def may_read(self, record: Record) -> bool:
        return self._principal.may_read(record.type, record.source)

    def examine(self, steps: list[StepRecord]) -> tuple[list[ToolOperation], list[Gap]]:
        approvals = {("approval", step.approval_id) for step in steps if step.approval_id}
        operations = operations_of(steps, self.steps(*approvals))
        keys = {("idempotency_key", each.idempotency_key) for each in operations if each.idempotency_key}
        same_keys = self.steps(*keys)
        return operations, gaps_of(steps, operations, same_keys, self.missing, self.damaged)

    def name_of(self, actor_id: str, permission: str = "privacy:admin") -> str:
        """The person behind a pseudonym, for a reader who has the permission."""
        if not (actor_id.startswith("tok_") and self._principal.may(permission)):
            return actor_id
        if actor_id not in self._names:
            query = sa.select(identities.c.value).filter_by(tenant_id=self._tenant.id, token=actor_id)
            self._names[actor_id] = self._tx.scalar(query) or actor_id
        return self._names[actor_id]

    def _evidence(self, record: Record) -> StepRecord:
        actor = record.header.actor
        # The approval itself names its deciders, and a vote's pseudonym is used nowhere else.
        is_vote = record.type == "approval.recorded" and record.source == GOVERNANCE_SOURCE
        permission = "governance:approval:read" if is_vote else "privacy:admin"
        return StepRecord(record, actor and replace(actor, id=self.name_of(actor.id, permission)))


@serves(api.LIST)
async def list_executions(services: Services, principal: Principal, query: api.ExecutionQuery) -> FoldedPage[Execution]:
    """Runs, the latest to arrive first."""
    runs = sa.select(executions).filter_by(tenant_id=principal.tenant.id)
    if actor := query.actor:
        # Finding a person's runs by name would resolve their pseudonym.
        pseudonym = token_for(actor, principal.tenant.key) if principal.may("privacy:admin") else actor
        runs = runs.where(executions.c.actor_id.in_([actor, pseudonym]))
    if query.since:
        runs = runs.where(executions.c.last_step_at >= query.since)
    if query.until:
        runs = runs.where(executions.c.started_at < query.until)

    def read(tx: Transaction, stale: bool) -> FoldedPage[Execution]:
        rows = read_page(tx, runs, query, by=executions.c.first_seq, build=lambda row: row, newest_first=True)
        found = _summaries(StepReader(tx, principal), rows.items)
        return FoldedPage(found, rows.cursor, rows.has_more, stale, damaged_ranges(tx, principal.tenant))

    return await _read_index(services, principal, read)


@serves(api.GET)
async def get_execution(services: Services, principal: Principal, id: str) -> Timeline:
    """A run's steps, its operations and their attempts, its child runs and its gaps."""
    runs = sa.select(executions).filter_by(tenant_id=principal.tenant.id)

    def read(tx: Transaction, stale: bool) -> Timeline:
        reader = StepReader(tx, principal)
        ids = run_id_spellings(id, principal.tenant.key)
        named = runs.where(executions.c.id.in_(ids)).order_by(executions.c.first_seq)
        if not (found := _summaries(reader, tx.rows(named))):
            hint = "The index is still catching up." if stale else "See `factbus executions list`."
            raise NotFoundError("There is no such execution.", hint=hint)
        steps = reader.steps(*(("execution", each) for each in ids))
        operations, gaps = reader.examine(steps)
        if (unread := found[0].step_count - MAX_STEPS) > 0:
            gaps.append(past_the_limit(unread, steps))
        children = tx.rows(
            runs.where(executions.c.parent_id.in_(ids)).order_by(executions.c.first_seq).limit(MAX_LIMIT)
        )
        return Timeline(
            **asdict(found[0]),
            steps=[step.step for step in steps],
            operations=operations,
            children=_summaries(reader, children),
            gaps=gaps,
            missing_steps=len(reader.missing) + max(unread, 0),
            stale=stale,
            damaged=damaged_ranges(tx, principal.tenant),
        )

    return await _read_index(services, principal, read)


@serves(api.FIND_EFFECTS)
async def find_effects(services: Services, principal: Principal, query: api.EffectQuery) -> FoldedPage[Effect]:
    """The attempts that made or changed a thing elsewhere, each with its policy decision, approval and input digest."""
    keys = [("reference", query.system, id) for id in (query.id, stored_name(query.id, principal.tenant.key))]

    def read(tx: Transaction, stale: bool) -> FoldedPage[Effect]:
        reader = StepReader(tx, principal)
        seqs = read_page(tx, reader.linked(*keys), query, by=execution_links.c.seq, build=lambda row: row.seq)
        effects = [effect for step in reader.steps_at(seqs.items) for effect in _effects_of(reader, step)]
        return FoldedPage(effects, seqs.cursor, seqs.has_more, stale, damaged_ranges(tx, principal.tenant))

    return await _read_index(services, principal, read)


async def _read_index(services: Services, principal: Principal, read: Callable[[Transaction, bool], T]) -> T:
    """`read` is told whether the index is still behind the log."""
    is_current = await services.views.catch_up(principal.tenant, ExecutionIndex.name)
    return await services.store.read(lambda tx: read(tx, not is_current))


def _summaries(reader: StepReader, rows: Sequence[Row]) -> list[Execution]:
    """A run is shown to those who may read its first record. Damage to that record must not hide the run."""
    firsts = reader.records(row.first_seq for row in rows)
    return [
        Execution(
            id=row.id,
            name=StepRecord(firsts[row.first_seq]).get("name") if row.first_seq in firsts else None,
            actor_id=row.actor_id and reader.name_of(row.actor_id),
            parent_execution_id=row.parent_id,
            started_at=row.started_at,
            last_step_at=row.last_step_at,
            step_count=row.step_count,
        )
        for row in rows
        if row.first_seq not in firsts or reader.may_read(firsts[row.first_seq])
    ]


def _effects_of(reader: StepReader, step: StepRecord) -> Iterator[Effect]:
    """The step's attempt, unless an earlier step of it has named the same thing."""
    reader.missing, reader.damaged = set(), set()  # or one effect's unreadable steps would be gaps of the next
    steps = reader.steps(("operation", step.step.execution_id, step.operation_id))
    operations, gaps = reader.examine(steps)
    naming = {each.seq for each in steps if each.effect == step.effect}
    for operation in operations:
        for attempt in operation.attempts:
            if step.reference and step.seq == min(naming.intersection(attempt.seqs), default=None):
                yield Effect(
                    **asdict(attempt),
                    external_reference=step.reference,
                    execution_id=step.step.execution_id,
                    actor=step.step.actor,
                    operation_id=operation.operation_id,
                    tool=operation.tool,
                    idempotency_key=operation.idempotency_key,
                    gaps=gaps,
                )
