"""Reading bindings of either direction, and ending them by hand."""

from factbus.access.principal import Principal
from factbus.api.bodies import Body
from factbus.api.queries import Page, PageRequest
from factbus.errors import ConflictError, ForbiddenError
from factbus.features.peers import moves
from factbus.features.peers.lifecycle import BINDING
from factbus.features.peers.model import Binding, Outcome
from factbus.features.peers.tables import BINDINGS, SPECS, StoredBinding
from factbus.features.work.api.fields import Note
from factbus.features.work.holding import open_item, require_owner
from factbus.features.work.parties import is_editor, party_of
from factbus.ledger.change import Change
from factbus.store.transaction import Transaction

HANG_UP = "bindings/hang-up"


class Cancel(Body, frozen=True, kw_only=True):
    reason: Note | None = None


class Resolve(Body, frozen=True, kw_only=True):
    outcome: Outcome
    reason: Note


def get_binding(tx: Transaction, principal: Principal, id: str) -> Binding:
    principal.require("sessions:work:read")
    return BINDINGS.find(tx, principal.tenant, id).shown()


def list_bindings(
    tx: Transaction, principal: Principal, state: str | None, work_item_id: str | None, page: PageRequest
) -> Page[Binding]:
    principal.require("sessions:work:read")
    BINDING.check_state(state)
    found = BINDINGS.page(tx, BINDINGS.select(principal.tenant, state=state, work_item_id=work_item_id), page)
    return Page([binding.shown() for binding in found.items], found.cursor, found.has_more)


def cancel(change: Change, principal: Principal, id: str, wanted: Cancel) -> Binding:
    """It ends by canceling the item, so it is for whoever started the binding, the item's owner or an admin."""
    binding = open_binding(change, principal, id, "cancel")
    if party_of(principal) != binding.started_by:
        require_owner(change, principal, open_item(change, binding.work_item_id))
    binding.reason = wanted.reason
    moves.request_cancel(change, binding)
    if binding.protocol == "mcp":
        change.tx.signal(HANG_UP, binding.id)
    return binding.shown()


def check_reconcile(change: Change, principal: Principal, id: str) -> Binding:
    """What must hold before the peer is asked, which happens outside any transaction."""
    binding = open_binding(change, principal, id, "reconcile")
    if not moves.can_be_asked(binding, SPECS.find(change.tx, change.tenant, binding.spec_id)):
        raise ConflictError(
            "This peer cannot be asked: that takes an outbound A2A binding with a task id or a context id.",
            code="cannot_ask",
            hint="Find out what it did, then resolve the binding.",
        )
    return binding.shown()


def resolve(change: Change, principal: Principal, id: str, wanted: Resolve) -> Binding:
    principal.require("sessions:review:write")
    if party_of(principal).kind != "user":
        raise ForbiddenError(
            "Only a person resolves a binding.", code="not_a_person", hint="Use a token that names a user and no agent."
        )
    binding = open_binding(change, principal, id, command := f"resolve {wanted.outcome}")
    if wanted.outcome == "canceled" and not binding.cancel_requested_at:
        raise ConflictError(
            "Nobody has asked to cancel this binding.",
            code="cancel_not_requested",
            field="outcome",
            hint="Cancel it first, or resolve it as failed to keep the item.",
        )
    binding.resolved_by, binding.reason = party_of(principal), wanted.reason
    moves.move(change, binding, command, "resolved")
    return binding.shown()


def open_binding(change: Change, principal: Principal, id: str, command: str) -> StoredBinding:
    principal.require("sessions:work:write")
    principal.require("sessions:work:read")
    binding = BINDINGS.find(change.tx, change.tenant, id)
    BINDING.after(binding.state, command)
    return binding


def require_interest(principal: Principal, binding: Binding) -> None:
    if party_of(principal) not in {binding.started_by, binding.reply_to} and not is_editor(principal):
        raise ForbiddenError(
            "This binding is someone else's.", code="not_owner", hint="Ask whoever started it, or an editor."
        )
