"""Listing runs, telling one as a timeline, and tracing an effect back to its authority."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import TypeVar

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import asdict

from factbus.access.principal import Principal
from factbus.api.queries import MAX_LIMIT, PageRequest
from factbus.errors import NotFoundError
from factbus.events.field_rules import run_id_spellings, stored_name
from factbus.events.payloads import ExternalReference, Tool
from factbus.events.protection import token_for
from factbus.events.record import Actor
from factbus.features.executions.gaps import Gap, past_the_limit
from factbus.features.executions.lookup import MAX_STEPS, Lookup
from factbus.features.executions.operations import Attempt, Operation
from factbus.features.executions.steps import Evidence, Step
from factbus.features.executions.tables import execution_links, executions
from factbus.features.executions.view import ExecutionIndex
from factbus.ledger.damage import SeqRange, damaged_ranges
from factbus.ledger.views import Views
from factbus.store.paging import read_page
from factbus.store.store import Store
from factbus.store.transaction import Row, Transaction

T = TypeVar("T")


class Execution(Struct, kw_only=True):
    id: str
    name: str | None
    actor_id: str | None
    parent_execution_id: str | None
    started_at: datetime
    last_step_at: datetime
    step_count: int


class Timeline(Execution, kw_only=True):
    """`missing_steps` were withheld, expired, erased or past the limit, and may be what a gap lacks.

    `damaged` is the whole log's damage, since a record that was lost before it was indexed may be of any run.
    """

    steps: list[Step]
    operations: list[Operation]
    children: list[Execution]
    gaps: list[Gap]
    missing_steps: int
    stale: bool
    damaged: list[SeqRange]


class Effect(Attempt, kw_only=True):
    """The attempt behind an external reference."""

    external_reference: ExternalReference
    execution_id: str | None
    actor: Actor | None
    operation_id: str
    tool: Tool | None
    idempotency_key: str | None
    gaps: list[Gap]


class ExecutionPage(Struct):
    items: list[Execution]
    cursor: str | None
    has_more: bool
    stale: bool
    damaged: list[SeqRange]


class EffectPage(Struct):
    items: list[Effect]
    cursor: str | None
    has_more: bool
    stale: bool
    damaged: list[SeqRange]


class Executions:
    def __init__(self, store: Store, views: Views) -> None:
        self._store = store
        self._views = views

    async def page(
        self,
        principal: Principal,
        page: PageRequest,
        *,
        actor: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> ExecutionPage:
        query = sa.select(executions).filter_by(tenant_id=principal.tenant.id)
        if actor:
            # Finding a person's runs by name would resolve their pseudonym.
            pseudonym = token_for(actor, principal.tenant.key) if principal.may("privacy:admin") else actor
            query = query.where(executions.c.actor_id.in_([actor, pseudonym]))
        if since:
            query = query.where(executions.c.last_step_at >= since)
        if until:
            query = query.where(executions.c.started_at < until)

        def read(tx: Transaction, stale: bool) -> ExecutionPage:
            rows = read_page(tx, query, page, by=executions.c.first_seq, build=lambda row: row, newest_first=True)
            runs = _summaries(Lookup(tx, principal), rows.items)
            return ExecutionPage(runs, rows.cursor, rows.has_more, stale, damaged_ranges(tx, principal.tenant))

        return await self._read(principal, read)

    async def timeline(self, principal: Principal, id: str) -> Timeline:
        runs = sa.select(executions).filter_by(tenant_id=principal.tenant.id)

        def read(tx: Transaction, stale: bool) -> Timeline:
            lookup = Lookup(tx, principal)
            ids = run_id_spellings(id, principal.tenant.key)
            named = runs.where(executions.c.id.in_(ids)).order_by(executions.c.first_seq)
            if not (found := _summaries(lookup, tx.rows(named))):
                hint = "The index is still catching up." if stale else "See `factbus executions list`."
                raise NotFoundError("There is no such execution.", hint=hint)
            steps = lookup.steps(*(("execution", each) for each in ids))
            operations, gaps = lookup.examine(steps)
            if (unread := found[0].step_count - MAX_STEPS) > 0:
                gaps.append(past_the_limit(unread, steps))
            children = tx.rows(
                runs.where(executions.c.parent_id.in_(ids)).order_by(executions.c.first_seq).limit(MAX_LIMIT)
            )
            return Timeline(
                **asdict(found[0]),
                steps=[step.step for step in steps],
                operations=operations,
                children=_summaries(lookup, children),
                gaps=gaps,
                missing_steps=len(lookup.missing) + max(unread, 0),
                stale=stale,
                damaged=damaged_ranges(tx, principal.tenant),
            )

        return await self._read(principal, read)

    async def effects(self, principal: Principal, system: str, id: str, page: PageRequest) -> EffectPage:
        def read(tx: Transaction, stale: bool) -> EffectPage:
            lookup = Lookup(tx, principal)
            query = lookup.linked(
                ("reference", system, id), ("reference", system, stored_name(id, principal.tenant.key))
            )
            seqs = read_page(tx, query, page, by=execution_links.c.seq, build=lambda row: row.seq)
            effects = [effect for step in lookup.steps_at(seqs.items) for effect in _traced(lookup, step)]
            return EffectPage(effects, seqs.cursor, seqs.has_more, stale, damaged_ranges(tx, principal.tenant))

        return await self._read(principal, read)

    async def _read(self, principal: Principal, read: Callable[[Transaction, bool], T]) -> T:
        principal.require_role("audit:read")
        is_current = await self._views.catch_up(principal.tenant, ExecutionIndex.name)
        return await self._store.read(lambda tx: read(tx, not is_current))


def _summaries(lookup: Lookup, rows: Sequence[Row]) -> list[Execution]:
    """A run is shown to those who may read its first record. Damage to that record must not hide the run."""
    firsts = lookup.records(row.first_seq for row in rows)
    return [
        Execution(
            id=row.id,
            name=Evidence(firsts[row.first_seq]).get("name") if row.first_seq in firsts else None,
            actor_id=row.actor_id and lookup.name_of(row.actor_id),
            parent_execution_id=row.parent_id,
            started_at=row.started_at,
            last_step_at=row.last_step_at,
            step_count=row.step_count,
        )
        for row in rows
        if row.first_seq not in firsts or lookup.may_read(firsts[row.first_seq])
    ]


def _traced(lookup: Lookup, step: Evidence) -> Iterator[Effect]:
    """The step's attempt, unless an earlier step of it has named the same thing."""
    lookup.missing, lookup.damaged = set(), set()  # or one effect's unreadable steps would be gaps of the next
    steps = lookup.steps(("operation", step.step.execution_id, step.operation_id))
    operations, gaps = lookup.examine(steps)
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
