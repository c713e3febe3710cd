"""Running a command on a work item: the checks that all share, then the command's own."""

from collections.abc import Callable
from typing import Any

from msgspec import UNSET
from msgspec.structs import asdict

from factbus.access.principal import Principal
from factbus.api.lifecycle import IllegalTransitionError
from factbus.errors import ForbiddenError, InvalidError
from factbus.features.work import acceptance, decision_requests, decisions, handoffs, items
from factbus.features.work.api import items as api
from factbus.features.work.api.fields import rank, within_limit
from factbus.features.work.api.lifecycles import FINAL, ITEM
from factbus.features.work.api.model import Transitioned, WorkItem
from factbus.features.work.item_changes import (
    CommandResult,
    announce,
    change_owner,
    end_lease,
    holds,
    open_item,
    require_fence,
    require_involved,
    require_owner,
)
from factbus.features.work.parties import party_of, read_party
from factbus.ledger.change import Change
from factbus.operations.handlers import changes


@changes(api.TRANSITION, current=items.get_work_item)
def transition_work_item(change: Change, principal: Principal, id: str, wanted: api.Transition) -> Transitioned:
    """Run a command on the item, its dependencies, its acceptance criteria or its decisions."""
    item = open_item(change, id)
    if wanted.fence is not None:
        if not item.lease:  # nobody was ever fenced out, so the state is the better explanation
            ITEM.after(item.status, wanted.name)
        require_fence(principal, item, wanted.fence, wanted.holder_sid)
    status = ITEM.after(item.status, wanted.name)
    if wanted.name in {"item.fail", "item.cancel"}:
        require_owner(change, principal, item)
    require_involved(change, principal, item)
    if ITEM.moves[wanted.name].target:
        item.status, item.reason = status, wanted.reason
    kind, result_id = _EFFECTS[wanted.name](change, principal, item, wanted)
    if item.status != "active":
        code = "holder_released" if holds(principal, item) else "admin_revoked"
        end_lease(change, item, wanted.name, code, wanted.reason)
    close_if_ended(change, item)
    return Transitioned(**asdict(item), result_kind=kind, result_id=result_id)


def close_if_ended(change: Change, item: WorkItem) -> None:
    """When an item ends, withdraw its open handoff and cancel its decision requests."""
    if item.status in FINAL:
        handoffs.withdraw_stale_offer(change, item)
        decision_requests.end_with_item(change, item)


def _update(change: Change, _principal: Principal, item: WorkItem, wanted: api.UpdateItem) -> CommandResult:
    if wanted.title is not UNSET:
        item.title = wanted.title
    if wanted.brief_md is not UNSET:
        item.brief_md = within_limit(wanted.brief_md, "brief_md")
    if wanted.priority is not UNSET:
        item.priority = rank(wanted.priority)
    return announce(change, item, wanted.name)


def _make_ready(change: Change, _principal: Principal, item: WorkItem, wanted: api.ItemCommand) -> CommandResult:
    items.require_dependencies_met(change, item)
    item.expiries_in_a_row = 0
    return announce(change, item, wanted.name)


def _stop(change: Change, _principal: Principal, item: WorkItem, wanted: api.ItemCommand) -> CommandResult:
    if not wanted.reason:
        raise InvalidError(f"{wanted.name} needs a reason.", field="reason", hint="Say why, for whoever comes next.")
    return announce(change, item, wanted.name)


def _submit(change: Change, principal: Principal, item: WorkItem, wanted: api.ItemCommand) -> CommandResult:
    if wanted.fence is None:
        raise InvalidError("item.submit is for the holder.", field="fence", hint="Give the fence of your lease.")
    acceptance.require_evaluated(item)
    item.submitted_by = party_of(principal)
    return announce(change, item, wanted.name)


def _complete(change: Change, principal: Principal, item: WorkItem, wanted: api.ItemCommand) -> CommandResult:
    if any(criterion.required for criterion in item.acceptance):
        principal.require("sessions:review:write")
        if party_of(principal) == item.submitted_by:
            raise ForbiddenError(
                "Nobody completes their own work where it has required criteria.",
                code="own_work",
                hint="Ask another editor to review it.",
            )
        acceptance.require_met(item)
    return announce(change, item, wanted.name)


def _archive(change: Change, principal: Principal, item: WorkItem, wanted: api.ItemCommand) -> CommandResult:
    principal.require("sessions:work:admin")
    if item.archived_at:
        raise IllegalTransitionError(f"The work item is {item.status} and archived, which allows nothing more.")
    item.archived_at = change.now
    return announce(change, item, wanted.name)


def _assign(change: Change, _principal: Principal, item: WorkItem, wanted: api.AssignItem) -> CommandResult:
    owner = None if wanted.owner is None else read_party(change.tx, change.tenant, wanted.owner, "owner")
    change_owner(change, item, owner, wanted.name)
    return "sessions.work_item", item.id


_EFFECTS: dict[str, Callable[[Change, Principal, WorkItem, Any], CommandResult]] = {
    "item.update": _update,
    "item.ready": _make_ready,
    "item.unblock": _make_ready,
    "item.block": _stop,
    "item.submit": _submit,
    "item.complete": _complete,
    "item.fail": _stop,
    "item.cancel": _stop,
    "item.archive": _archive,
    "item.assign": _assign,
    "dependency.add": items.add_dependency,
    "dependency.remove": items.remove_dependency,
    "acceptance.add": acceptance.add_criterion,
    "acceptance.update": acceptance.update_criterion,
    "acceptance.evaluate": acceptance.evaluate_criterion,
    "decision.set": decisions.record_decision,
    "decision.supersede": decisions.record_decision,
    "decision.revoke": decisions.record_decision,
}
