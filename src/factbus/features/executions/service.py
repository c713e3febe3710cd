"""Listing runs, showing one as a timeline, and tracing an effect back to what authorised it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

import sqlalchemy as sa
from msgspec.structs import asdict

from factbus.access.actors import actor_spellings
from factbus.access.principal import Principal
from factbus.api.queries import MAX_LIMIT
from factbus.api.views import FoldedPage, require_ordered
from factbus.errors import NotFoundError
from factbus.events.field_rules import run_id_spellings, stored_name
from factbus.features.executions import api
from factbus.features.executions.api import Effect, Execution, Timeline
from factbus.features.executions.gaps import hidden_children, past_the_limit
from factbus.features.executions.reader import StepReader
from factbus.features.executions.reading import COST, EDGE, read_run
from factbus.features.executions.steps import StepRecord, in_order
from factbus.features.executions.tables import execution_links, executions
from factbus.features.executions.view import ExecutionIndex, runs_of
from factbus.ledger.archived.segments import archived_through
from factbus.ledger.damage import damaged_ranges
from factbus.operations.handlers import serves
from factbus.server.services import Services
from factbus.store.fetching import skip_if_away
from factbus.store.paging import read_page
from factbus.store.transaction import Row, Transaction

T = TypeVar("T")

MAX_STEPS = 10_000
MAX_FACTS = 20_000  # accesses and costs, in one timeline


@serves(api.LIST)
async def list_executions(services: Services, principal: Principal, query: api.ExecutionQuery) -> FoldedPage[Execution]:
    """Runs, the latest to arrive first."""
    require_ordered(query.since, query.until)
    runs, order = sa.select(executions).filter_by(tenant_id=principal.tenant.id), executions.c.first_seq
    if actor := query.actor:
        ids = await services.store.read(lambda tx: actor_spellings(tx, principal, actor))
        runs, order = runs_of(principal.tenant, ids)
    if query.since:
        runs = runs.where(executions.c.last_step_at >= query.since)
    if query.until:
        runs = runs.where(executions.c.started_at < query.until)

    def read(tx: Transaction, stale: bool) -> FoldedPage[Execution]:
        rows = read_page(tx, runs, query, by=order, build=lambda row: row, newest_first=True)
        reader = StepReader(tx, principal)
        with skip_if_away(tx):
            found = _summaries(reader, rows.items)
            return FoldedPage(found, rows.cursor, rows.has_more, stale, damaged_ranges(tx, principal.tenant))
        # The page ends with the recent runs. If there are none, it fails for want of the archive.
        archived = archived_through(tx, principal.tenant)
        shown = [row for row in rows.items if row.first_seq > archived] or rows.items
        found = _summaries(reader, shown)
        return FoldedPage(found, str(shown[-1].first_seq), True, stale, damaged_ranges(tx, principal.tenant))

    return await _read_index(services, principal, read)


@serves(api.GET)
async def get_execution(services: Services, principal: Principal, id: str) -> Timeline:
    """A run's steps, its operations and their attempts, its child runs, its gaps, what it touched and its cost."""
    runs = sa.select(executions).filter_by(tenant_id=principal.tenant.id)

    def read(tx: Transaction, stale: bool) -> Timeline:
        reader = StepReader(tx, principal)
        ids = run_id_spellings(id, principal.tenant.key)
        named = runs.where(executions.c.id.in_(ids)).order_by(executions.c.first_seq)
        if not (found := _summaries(reader, tx.rows(named))):
            hint = "The index is still catching up." if stale else "See `factbus executions list`."
            raise NotFoundError("There is no such execution.", hint=hint)
        records = reader.steps_under(*(("execution", each) for each in ids), limit=MAX_STEPS)
        facts = reader.accesses_and_costs(ids)
        records.own += islice(facts, MAX_FACTS)
        run, beyond = read_run(records, reader.named_step), Counter(record.type for record in facts)
        if (unread := found[0].step_count - MAX_STEPS) > 0:
            run.gaps.append(past_the_limit(unread, run.steps))
        started = runs.where(executions.c.parent_id.in_(ids))
        children = _summaries(reader, tx.rows(started.order_by(executions.c.first_seq).limit(MAX_LIMIT)))
        if hidden := (tx.scalar(sa.select(sa.func.count()).select_from(started.subquery())) or 0) - len(children):
            run.gaps.append(hidden_children(hidden, run.steps))
        return Timeline(
            **asdict(found[0]),
            steps=[step.step for step in run.steps],
            operations=run.operations,
            children=children,
            gaps=run.gaps,
            missing_steps=run.missing_steps + max(unread, 0),
            stale=stale,
            damaged=damaged_ranges(tx, principal.tenant),
            accesses=run.accesses,
            costs=run.costs,
            missing_accesses=run.missing_accesses + beyond[EDGE],
            missing_costs=max(run.missing_costs, beyond[COST]),
        )

    return await _read_index(services, principal, read)


@serves(api.FIND_EFFECTS)
async def find_effects(services: Services, principal: Principal, query: api.EffectQuery) -> FoldedPage[Effect]:
    """The attempts that made or changed a thing elsewhere, each with its policy decision, approval and input digest."""
    keys = [("reference", query.system, id) for id in (query.id, stored_name(query.id, principal.tenant.key))]

    def read(tx: Transaction, stale: bool) -> FoldedPage[Effect]:
        reader = StepReader(tx, principal)
        seqs = read_page(tx, reader.linked(*keys), query, by=execution_links.c.seq, build=lambda row: row.seq)
        naming = [reader.named_step(record) for record in reader.records(seqs.items).values() if record.payload]
        effects = [effect for step in in_order(naming) for effect in _effects_of(reader, step)]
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
    records = reader.steps_under(("operation", step.step.execution_id, step.operation_id), limit=MAX_STEPS)
    run = read_run(records, reader.named_step)
    naming = {each.seq for each in run.steps if each.effect == step.effect}
    for operation in run.operations:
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
                    gaps=run.gaps,
                )
