"""Taking a person's name out of workflows and their runs."""

import sqlalchemy as sa
from msgspec.structs import replace

from factbus.events.mentions import Mentions
from factbus.features.workflows.api import WorkflowStep
from factbus.features.workflows.graph import map_texts
from factbus.features.workflows.tables import runs, workflows
from factbus.ledger.change import Change
from factbus.operations.erasure import may_mention
from factbus.store.transaction import Row


def erase_from_workflows(change: Change, subject: str) -> None:
    without = Mentions(subject).removed_from

    def cleared(steps: list[WorkflowStep]) -> list[WorkflowStep]:
        return [replace(step, config=map_texts(step.config, without)) for step in steps]

    def rewrite(table: sa.Table, row: Row, **values: object) -> None:
        if any(value != getattr(row, name) for name, value in values.items()):
            change.tx.execute(sa.update(table).filter_by(tenant_id=row.tenant_id, id=row.id).values(values))

    for row in change.tx.rows(sa.select(workflows).filter_by(tenant_id=change.tenant.id)):
        description = row.description and without(row.description)
        rewrite(workflows, row, name=without(row.name), description=description, steps=cleared(row.steps))
    candidates = may_mention(runs.c["steps", "snapshot", "inputs"], subject)
    for row in change.tx.rows(sa.select(runs).filter_by(tenant_id=change.tenant.id).where(candidates)):
        steps = [
            replace(step, error=step.error and replace(step.error, message=without(step.error.message)))
            for step in row.steps
        ]
        rewrite(runs, row, steps=steps, snapshot=cleared(row.snapshot), inputs=map_texts(row.inputs, without))
