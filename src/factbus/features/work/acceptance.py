"""Acceptance criteria: what must be true before an item counts as done."""

from itertools import count

from factbus.access.principal import Principal
from factbus.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError
from factbus.features.work.api.items import MAX_CRITERIA, AddCriterion, EvaluateCriterion, NewCriterion, UpdateCriterion
from factbus.features.work.api.model import Criterion, WorkItem
from factbus.features.work.decisions import effective_decision
from factbus.features.work.item_changes import CommandResult, announce
from factbus.features.work.parties import is_editor, party_of
from factbus.ids import new_id
from factbus.ledger.change import Change

_KIND = "sessions.work_acceptance"


def append_criterion(item: WorkItem, wanted: NewCriterion | AddCriterion) -> Criterion:
    statement = wanted.statement or wanted.key
    if not statement:
        raise InvalidError("A criterion needs a statement or a key.", field="statement", hint="Say what must be true.")
    taken = {criterion.key for criterion in item.acceptance}
    if len(taken) >= MAX_CRITERIA:
        raise ConflictError(f"A work item may have {MAX_CRITERIA} criteria.", hint="Split it into several items.")
    if wanted.key in taken:
        raise ConflictError("A criterion has this key already.", code="criterion_exists", field="key")
    key = wanted.key or next(key for number in count(len(taken) + 1) if (key := f"c{number}") not in taken)
    item.acceptance.append(Criterion(id=new_id(), key=key, statement=statement, required=wanted.required))
    return item.acceptance[-1]


def add_criterion(change: Change, _principal: Principal, item: WorkItem, wanted: AddCriterion) -> CommandResult:
    return announce(change, item, wanted.name, (_KIND, append_criterion(item, wanted).id))


def update_criterion(change: Change, principal: Principal, item: WorkItem, wanted: UpdateCriterion) -> CommandResult:
    # Otherwise a worker could make its criteria optional, and then complete its own work.
    if party_of(principal) != item.created_by and not is_editor(principal):
        raise ForbiddenError("Only the work item's creator or an editor may change its criteria.")
    old = _find(item, wanted.key)
    required = old.required if wanted.required is None else wanted.required
    # An earlier verdict was about the old statement, so it is dropped.
    new = Criterion(id=old.id, key=old.key, statement=wanted.statement or old.statement, required=required)
    item.acceptance[item.acceptance.index(old)] = new
    return announce(change, item, wanted.name, (_KIND, old.id))


def evaluate_criterion(
    change: Change, principal: Principal, item: WorkItem, wanted: EvaluateCriterion
) -> CommandResult:
    criterion = _find(item, wanted.key)
    if wanted.state == "passed" and not (wanted.evidence_ref and wanted.evidence_hash):
        raise InvalidError(
            "A criterion passes on evidence.",
            field="evidence_hash" if wanted.evidence_ref else "evidence_ref",
            hint="Give evidence_ref, which says where it is, and evidence_hash, its SHA-256 in hex.",
        )
    waiver = effective_decision(change, item, wanted.decision_id) if wanted.state == "waived" else None
    criterion.state, criterion.evaluated_by = wanted.state, party_of(principal)
    criterion.evidence_ref, criterion.evidence_hash = wanted.evidence_ref, wanted.evidence_hash
    criterion.decision_id = waiver.id if waiver else None
    return announce(change, item, wanted.name, (_KIND, criterion.id))


def require_evaluated(item: WorkItem) -> None:
    if pending := [criterion.key for criterion in item.acceptance if criterion.state == "pending"]:
        raise ConflictError(
            f"These criteria are pending: {', '.join(pending)}.",
            code="criteria_pending",
            hint="Mark each as passed, failed or waived with acceptance.evaluate.",
        )


def require_met(item: WorkItem) -> None:
    if unmet := [it.key for it in item.acceptance if it.required and it.state not in {"passed", "waived"}]:
        raise ConflictError(
            f"These required criteria are neither passed nor waived: {', '.join(unmet)}.",
            code="criteria_unmet",
            hint="Evaluate them again, or send the item back with item.block and item.unblock.",
        )


def _find(item: WorkItem, key: str) -> Criterion:
    for criterion in item.acceptance:
        if key in {criterion.key, criterion.id}:
            return criterion
    known = ", ".join(criterion.key for criterion in item.acceptance) or "none"
    raise NotFoundError("The work item has no such criterion.", field="key", hint=f"Its keys: {known}.")
