"""Running workflows. A run moves when its timer fires, one step to a change, and each change sets the next timer."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial

import sqlalchemy as sa

from factbus.access.principal import Principal
from factbus.api.queries import Page
from factbus.errors import FactbusError, NotFoundError, UnavailableError
from factbus.events.record import Draft
from factbus.features.peers.caller import PeerCaller
from factbus.features.workflows import api
from factbus.features.workflows.api import LIFECYCLE, NewRun, StepProblem, StepProgress, WorkflowRun
from factbus.features.workflows.definitions import get_workflow
from factbus.features.workflows.graph import INPUT, check, in_order, read_config
from factbus.features.workflows.steps import KINDS, Awaited, StepContext
from factbus.features.workflows.tables import runs, waits
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.ledger.log import Ledger
from factbus.ledger.tenants import Tenant
from factbus.operations.handlers import changes, reads
from factbus.operations.timers import clear_timer, set_timer
from factbus.store.paging import from_row, read_page
from factbus.store.transaction import Row, Transaction

ADVANCE = "workflow.advance"

_WAKING_TYPES = frozenset(type for kind in KINDS.values() for type in kind.woken_by)
_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class WorkflowRunner:
    """Advances runs when their timers fire, and wakes them when an event that they wait for is appended."""

    def __init__(self, ledger: Ledger, peers: PeerCaller, token: Callable[[Transaction, str], Principal]) -> None:
        self._ledger = ledger
        self._peers = peers
        self._token = token

    def advance(self, change: Change, id: str) -> None:
        """The timer's handler. Steps are kept in order, so one pass carries a failure to all its dependents."""
        run = _find_run(change.tx, change.tenant, id)
        steps: dict[str, StepProgress] = {step.ref: step for step in run.steps}
        awaited = [self._check_wait(change, run, step) for step in run.steps if step.status == "waiting"]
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
        """Called on each append, so that a run is woken in the same commit that ends its wait."""
        if news := [draft.payload for draft in drafts if draft.type in _WAKING_TYPES]:
            named = set(_ID.findall(b" ".join(news).decode()))
            waiting = sa.select(waits.c.run_id).where(waits.c.tenant_id == tenant.id, waits.c.awaited_id.in_(named))
            for run_id in tx.scalars(waiting):
                set_timer(self._ledger.begin(tx, tenant), ADVANCE, run_id, tx.now)
        return []

    def _start(self, change: Change, run: Row, step: StepProgress) -> None:
        kind, step.started_at = KINDS[step.kind], change.now
        written = next(each for each in run.snapshot if each.ref == step.ref)
        known = {INPUT: run.inputs} | {each.ref: each.output for each in run.steps}
        with _recording_failure(change, step):
            step.output = kind.start(self.context_of(change, run, step), read_config(written, known))
            step.status, step.ended_at = ("waiting", None) if kind.awaits else ("succeeded", change.now)

    def _check_wait(self, change: Change, run: Row, step: StepProgress) -> Awaited | None:
        with _recording_failure(change, step):
            awaits = KINDS[step.kind].awaits
            if awaits and (awaited := awaits(self.context_of(change, run, step), step.output)):
                return awaited
            step.status, step.ended_at = "succeeded", change.now
        return None

    def context_of(self, change: Change, run: Row, step: StepProgress) -> StepContext:
        """The starter's token as it stands now, so that revoking it, or a new policy, stops the run."""
        principal = self._token(change.tx, run.started_by)
        principal.require(api.WRITE)
        return StepContext(
            replace(change, token_id=principal.id), principal, self._peers, run.workflow_id, run.id, step.ref
        )


@reads(api.GET_RUN, topic=lambda _, id: _run_topic(id))
def get_workflow_run(tx: Transaction, principal: Principal, id: str) -> WorkflowRun:
    """One run, step by step. `wait` long-polls until it has ended."""
    return from_row(WorkflowRun, _find_run(tx, principal.tenant, id))


@reads(api.LIST_RUNS)
def list_workflow_runs(tx: Transaction, principal: Principal, page: api.RunQuery) -> Page[WorkflowRun]:
    """Runs, newest first."""
    wanted = {name: value for name, value in {"workflow_id": page.workflow_id, "status": page.status}.items() if value}
    query = sa.select(*runs.c[WorkflowRun.__struct_fields__]).filter_by(tenant_id=principal.tenant.id, **wanted)
    return read_page(tx, query, page, by=runs.c.id, build=partial(from_row, WorkflowRun), newest_first=True)


@changes(api.START_RUN, current=get_workflow)
def start_workflow_run(change: Change, principal: Principal, workflow_id: str, wanted: NewRun) -> WorkflowRun:
    """Start a run, whose steps act as this token. `If-Match` pins the workflow's version."""
    workflow = get_workflow(change.tx, principal, workflow_id)
    check(workflow.steps, wanted.inputs)
    id, snapshot = new_id(), in_order(workflow.steps)
    insert = sa.insert(runs).values(
        tenant_id=change.tenant.id,
        id=id,
        workflow_id=workflow.id,
        workflow_version=workflow.version,
        status="running",
        version=1,
        steps=[StepProgress(ref=step.ref, kind=step.kind, depends_on=list(step.depends_on)) for step in snapshot],
        snapshot=snapshot,
        inputs=wanted.inputs,
        started_by=principal.id,
        started_at=change.now,
    )
    change.tx.execute(insert)
    change.record_admin("workflow_run.started", id, workflow=workflow.id, version=workflow.version)
    set_timer(change, ADVANCE, id, change.now)
    return get_workflow_run(change.tx, principal, id)


@changes(api.CANCEL_RUN, current=get_workflow_run, using=[WorkflowRunner])
def cancel_workflow_run(change: Change, principal: Principal, id: str, runner: WorkflowRunner) -> WorkflowRun:
    """Stop a run. What its steps have done stays done."""
    run = _find_run(change.tx, change.tenant, id)
    LIFECYCLE.after(run.status, "cancel")
    for step in run.steps:
        if step.status == "waiting" and (withdraw := KINDS[step.kind].withdraw):
            with suppress(FactbusError), change.tx.savepoint():  # it may have just ended by itself
                withdraw(runner.context_of(change, run, step), step.output)
        if step.status in {"pending", "waiting"}:
            step.status, step.ended_at = "canceled", change.now
    _end(change, run, "cancel")
    return get_workflow_run(change.tx, principal, id)


def _run_topic(id: str) -> str:
    """The signal that is sent when this run ends."""
    return f"workflow/{id}"


def _find_run(tx: Transaction, tenant: Tenant, id: str) -> Row:
    row = tx.row(sa.select(runs).filter_by(tenant_id=tenant.id, id=id))
    if row is None:
        raise NotFoundError("There is no such run.", hint="See `factbus workflows runs` for the ids.")
    return row


@contextmanager
def _recording_failure(change: Change, step: StepProgress) -> Iterator[None]:
    try:
        with change.tx.savepoint():
            yield
    except UnavailableError:
        raise  # the timer tries again
    except FactbusError as refusal:
        step.status, step.error, step.ended_at = "failed", StepProblem(refusal.code, refusal.message), change.now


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
    change.tx.signal(_run_topic(run.id))
