"""Saving workflows, and trying them without effect."""

from contextlib import suppress
from dataclasses import dataclass

import sqlalchemy as sa

from factbus.access.principal import Principal
from factbus.errors import FactbusError, UnavailableError
from factbus.features.workflows.graph import INPUT, check, in_order, read_config
from factbus.features.workflows.kinds import RUN, Kinds, Turn
from factbus.features.workflows.queries import get_workflow
from factbus.features.workflows.shapes import (
    Draft,
    DryRun,
    Forecast,
    NewRun,
    NewWorkflow,
    Output,
    Problem,
    Step,
    Workflow,
)
from factbus.features.workflows.tables import workflows
from factbus.ids import new_id
from factbus.ledger.change import Change


class _RehearsalOverError(FactbusError):
    """Rolls a dry run back."""


@dataclass(frozen=True, slots=True)
class Definitions:
    kinds: Kinds

    def create_workflow(self, change: Change, principal: Principal, wanted: NewWorkflow) -> Workflow:
        values, id = self._checked(change, principal, wanted), new_id()
        insert = sa.insert(workflows).values(tenant_id=change.tenant.id, id=id, version=1, created_at=change.now)
        change.tx.execute(insert.values(values))
        change.record_admin("workflow.created", id)
        return get_workflow(change.tx, principal, id)

    def replace_workflow(self, change: Change, principal: Principal, id: str, wanted: NewWorkflow) -> Workflow:
        values = self._checked(change, principal, wanted)
        version = get_workflow(change.tx, principal, id).version + 1
        update = sa.update(workflows).filter_by(tenant_id=change.tenant.id, id=id)
        change.tx.execute(update.values(version=version, **values))
        change.record_admin("workflow.updated", id, version=version)
        return get_workflow(change.tx, principal, id)

    def delete_workflow(self, change: Change, principal: Principal, id: str) -> None:
        principal.require(RUN)
        get_workflow(change.tx, principal, id)
        change.tx.execute(sa.delete(workflows).filter_by(tenant_id=change.tenant.id, id=id))
        change.record_admin("workflow.deleted", id)

    def try_workflow(self, change: Change, principal: Principal, id: str, wanted: NewRun) -> DryRun:
        saved = get_workflow(change.tx, principal, id)
        workflow = NewWorkflow(name=saved.name, steps=tuple(saved.steps))
        return self.try_draft(change, principal, Draft(workflow=workflow, inputs=wanted.inputs))

    def try_draft(self, change: Change, principal: Principal, draft: Draft) -> DryRun:
        """Really do each step that needs no wait to end first, so that it meets its real checks, then undo it all."""
        principal.require(RUN)
        check(draft.workflow.steps, self.kinds, draft.inputs)
        known, forecasts = {INPUT: draft.inputs}, dict[str, Forecast]()
        with suppress(_RehearsalOverError), change.tx.savepoint():
            for step in in_order(draft.workflow.steps):
                turn = Turn(change, principal, new_id(), new_id(), step.ref)
                forecasts[step.ref] = self._rehearse(turn, step, known, forecasts)
            raise _RehearsalOverError("")
        return DryRun(ok=not any(step.error for step in forecasts.values()), steps=list(forecasts.values()))

    def _rehearse(self, turn: Turn, step: Step, known: dict[str, Output], earlier: dict[str, Forecast]) -> Forecast:
        kind, before = self.kinds[step.kind], {earlier[ref].outcome for ref in step.depends_on}
        forecast = Forecast(ref=step.ref, kind=step.kind, depends_on=list(step.depends_on), outcome="unknown")
        if before & {"fails", "skipped"}:
            forecast.outcome = "skipped"
            return forecast
        try:
            turn.principal.require(kind.permission)
            if before <= {"succeeds"}:
                with turn.change.tx.savepoint():
                    known[step.ref] = output = kind.start(turn, read_config(step, self.kinds, known))
                    forecast.outcome = "waits" if kind.awaits and kind.awaits(turn, output) else "succeeds"
        except UnavailableError:
            raise
        except FactbusError as refusal:
            forecast.outcome, forecast.error = "fails", Problem(refusal.code, str(refusal))
        return forecast

    def _checked(self, change: Change, principal: Principal, wanted: NewWorkflow) -> dict[str, object]:
        principal.require(RUN)
        return {
            "name": wanted.name,
            "description": wanted.description,
            "steps": wanted.steps,
            "inputs": check(wanted.steps, self.kinds),
            "updated_at": change.now,
        }
