"""Running workflows. A run moves when its timer fires, one step to a change, and each change sets the next timer."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime

import sqlalchemy as sa

from factbus.access.principal import Principal
from factbus.errors import FactbusError, UnavailableError
from factbus.events.record import Draft
from factbus.features.workflows.graph import INPUT, check, in_order, read_config
from factbus.features.workflows.kinds import RUN, Awaited, Kinds, Turn
from factbus.features.workflows.lifecycle import LIFECYCLE
from factbus.features.workflows.queries import find_run, get_run, get_workflow, run_topic
from factbus.features.workflows.shapes import NewRun, Problem, Progress, WorkflowRun
from factbus.features.workflows.tables import runs, waits
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.ledger.log import Ledger
from factbus.ledger.tenants import Tenant
from factbus.operations.timers import clear_timer, set_timer
from factbus.store.transaction import Row, Transaction

ADVANCE = "workflow.advance"

_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Runner:
    def __init__(self, ledger: Ledger, kinds: Kinds, token: Callable[[Transaction, str], Principal]) -> None:
        self._ledger = ledger
        self._kinds = kinds
        self._token = token
        self._waking_types = frozenset(type for kind in kinds.values() for type in kind.woken_by)

    def start_run(self, change: Change, principal: Principal, workflow_id: str, wanted: NewRun) -> WorkflowRun:
        principal.require(RUN)
        workflow = get_workflow(change.tx, principal, workflow_id)
        check(workflow.steps, self._kinds, wanted.inputs)
        id, snapshot = new_id(), in_order(workflow.steps)
        insert = sa.insert(runs).values(
            tenant_id=change.tenant.id,
            id=id,
            workflow_id=workflow.id,
            workflow_version=workflow.version,
            status="running",
            version=1,
            steps=[Progress(ref=step.ref, kind=step.kind, depends_on=list(step.depends_on)) for step in snapshot],
            snapshot=snapshot,
            inputs=wanted.inputs,
            started_by=principal.id,
            started_at=change.now,
        )
        change.tx.execute(insert)
        change.record_admin("workflow_run.started", id, workflow=workflow.id, version=workflow.version)
        set_timer(change, ADVANCE, id, change.now)
        return get_run(change.tx, principal, id)

    def cancel_run(self, change: Change, principal: Principal, id: str) -> WorkflowRun:
        principal.require(RUN)
        run = find_run(change.tx, change.tenant, id)
        LIFECYCLE.after(run.status, "cancel")
        for step in run.steps:
            if step.status == "waiting" and (withdraw := self._kinds[step.kind].withdraw):
                with suppress(FactbusError), change.tx.savepoint():  # it may have just ended by itself
                    withdraw(self._turn(change, run, step), step.output)
            if step.status in {"pending", "waiting"}:
                step.status, step.ended_at = "canceled", change.now
        _end(change, run, "cancel")
        return get_run(change.tx, principal, id)

    def advance(self, change: Change, id: str) -> None:
        """The timer's handler. Steps are kept in order, so one pass carries a failure to all its dependents."""
        run = find_run(change.tx, change.tenant, id)
        steps: dict[str, Progress] = {step.ref: step for step in run.steps}
        awaited = [self._look(change, run, step) for step in run.steps if step.status == "waiting"]
        for step in run.steps:
            before = {steps[ref].status for ref in step.depends_on}
            if step.status == "pending" and before & {"failed", "skipped"}:
                step.status, step.ended_at = "skipped", change.now
            elif step.status == "pending" and before <= {"succeeded"}:
                self._start(change, run, step)
                _save(change, run, [change.now])
                return
        if any(awaited):
            _save(change, run, list(filter(None, awaited)))
        else:
            _end(change, run, "fail" if any(step.error for step in run.steps) else "succeed")

    def wake(self, tx: Transaction, tenant: Tenant, drafts: list[Draft]) -> list[Draft]:
        """Sees each append, so that a run is woken in the very commit that ends what it waits for."""
        if news := [draft.payload for draft in drafts if draft.type in self._waking_types]:
            named = set(_ID.findall(b" ".join(news).decode()))
            waiting = sa.select(waits.c.run_id).where(waits.c.tenant_id == tenant.id, waits.c.awaited_id.in_(named))
            for run_id in tx.scalars(waiting):
                set_timer(self._ledger.begin(tx, tenant), ADVANCE, run_id, tx.now)
        return []

    def _start(self, change: Change, run: Row, step: Progress) -> None:
        kind, step.started_at = self._kinds[step.kind], change.now
        written = next(each for each in run.snapshot if each.ref == step.ref)
        known = {INPUT: run.inputs} | {each.ref: each.output for each in run.steps}
        with _failing_alone(change, step):
            step.output = kind.start(self._turn(change, run, step), read_config(written, self._kinds, known))
            step.status, step.ended_at = ("waiting", None) if kind.awaits else ("succeeded", change.now)

    def _look(self, change: Change, run: Row, step: Progress) -> Awaited | None:
        with _failing_alone(change, step):
            awaits = self._kinds[step.kind].awaits
            if awaits and (awaited := awaits(self._turn(change, run, step), step.output)):
                return awaited
            step.status, step.ended_at = "succeeded", change.now
        return None

    def _turn(self, change: Change, run: Row, step: Progress) -> Turn:
        """The starter's token as it stands now, so that revoking it, or a new policy, stops the run."""
        principal = self._token(change.tx, run.started_by)
        principal.require(RUN)
        return Turn(replace(change, token_id=principal.id), principal, run.workflow_id, run.id, step.ref)


@contextmanager
def _failing_alone(change: Change, step: Progress) -> Iterator[None]:
    try:
        with change.tx.savepoint():
            yield
    except UnavailableError:
        raise  # the timer tries again
    except FactbusError as refusal:
        step.status, step.error, step.ended_at = "failed", Problem(refusal.code, refusal.message), change.now


def _save(change: Change, run: Row, awaited: list[Awaited], **values: object) -> None:
    tx, mine = change.tx, {"tenant_id": change.tenant.id}
    tx.execute(sa.update(runs).filter_by(id=run.id, **mine).values(steps=run.steps, version=run.version + 1, **values))
    tx.execute(sa.delete(waits).filter_by(run_id=run.id, **mine))
    tx.insert_rows(waits, [(change.tenant.id, id, run.id) for id in set(awaited) if isinstance(id, str)])
    if times := [time for time in awaited if isinstance(time, datetime)]:
        set_timer(change, ADVANCE, run.id, min(times))


def _end(change: Change, run: Row, command: str) -> None:
    status = LIFECYCLE.after(run.status, command)
    _save(change, run, [], status=status, ended_at=change.now, snapshot=[], inputs={})
    clear_timer(change, ADVANCE, run.id)
    change.record_admin(f"workflow_run.{status}", run.id, workflow=run.workflow_id)
    change.tx.signal(run_topic(run.id))
