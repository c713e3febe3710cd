"""Decisions on an item. They are only ever added, and the latest for a key is effective unless it revokes."""

from factbus.access.principal import Principal
from factbus.api.queries import Page, PageRequest
from factbus.errors import ConflictError, InvalidError
from factbus.features.work.api import items as api
from factbus.features.work.api.model import WorkDecision, WorkItem
from factbus.features.work.item_changes import CommandResult, announce
from factbus.features.work.parties import party_of
from factbus.features.work.tables import DECISIONS, ITEMS
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.operations.handlers import reads
from factbus.store.transaction import Transaction


def decision_for(change: Change, item: WorkItem, key: str) -> WorkDecision | None:
    return DECISIONS.first(change.tx, DECISIONS.select(change.tenant, work_item_id=item.id, key=key, effective=True))


def record_decision(
    change: Change, principal: Principal, item: WorkItem, wanted: api.SetDecision | api.RevokeDecision
) -> CommandResult:
    principal.require("sessions:decision:write")
    operation, previous = wanted.name.removeprefix("decision."), decision_for(change, item, wanted.key)
    if previous and operation == "set":
        raise ConflictError(
            "This key has an effective decision.", code="decision_exists", field="key", hint="Use decision.supersede."
        )
    if not previous and operation != "set":
        raise ConflictError(
            "This key has no effective decision.", code="no_decision", field="key", hint="Use decision.set."
        )
    statement, rationale = (wanted.statement, wanted.rationale) if isinstance(wanted, api.SetDecision) else (None, None)
    decision = WorkDecision(
        id=new_id(),
        work_item_id=item.id,
        key=wanted.key,
        operation=operation,
        statement=statement,
        rationale=rationale or wanted.reason,
        effective=operation != "revoke",
        decided_by=party_of(principal),
        decided_at=change.now,
    )
    DECISIONS.save(change, decision)
    result = announce(change, item, wanted.name, ("sessions.work_decision", decision.id))
    if previous:
        _retire(change, item, previous, wanted.name)
    return result


def effective_decision(change: Change, item: WorkItem, id: str | None) -> WorkDecision:
    """The decision that a waiver or a forced takeover rests on."""
    hint = "An editor records one on this item with decision.set."
    if id is None:
        raise InvalidError("This needs an effective decision.", field="decision_id", hint=hint)
    decision = DECISIONS.first(change.tx, DECISIONS.select(change.tenant, id=id, work_item_id=item.id, effective=True))
    if decision is None:
        raise ConflictError(
            "That is not an effective decision on this work item.", code="no_decision", field="decision_id", hint=hint
        )
    return decision


@reads(api.DECISIONS)
def list_work_decisions(tx: Transaction, principal: Principal, id: str, page: PageRequest) -> Page[WorkDecision]:
    """Every decision on the item, oldest first."""
    item = ITEMS.find(tx, principal.tenant, id)
    return DECISIONS.page(tx, DECISIONS.select(principal.tenant, work_item_id=item.id), page, newest_first=False)


def _retire(change: Change, item: WorkItem, decision: WorkDecision, command: str) -> None:
    decision.effective = False
    DECISIONS.save(change, decision)
    for criterion in item.acceptance:
        if criterion.decision_id == decision.id:
            criterion.state, criterion.decision_id, criterion.evaluated_by = "pending", None, None
            announce(change, item, command, ("sessions.work_acceptance", criterion.id), type="work.acceptance.changed")
