"""Bindings that the peer opens and reports on, under the token that its spec names."""

from factbus.access.principal import Principal
from factbus.api.lifecycle import IllegalTransitionError
from factbus.errors import ForbiddenError, InvalidError
from factbus.features.peers import api, moves
from factbus.features.peers.api import Binding
from factbus.features.peers.bindings import get_binding
from factbus.features.peers.lifecycle import OPEN, PeerStatus
from factbus.features.peers.specs import usable_spec
from factbus.features.peers.tables import BINDINGS, SPECS
from factbus.features.work.api.items import NewItem, ReadyItem
from factbus.features.work.item_changes import open_item
from factbus.features.work.items import create_work_item
from factbus.features.work.parties import party_of, speaks_for
from factbus.features.work.transitions import transition_work_item
from factbus.ledger.change import Change
from factbus.operations.handlers import changes

_CODES = {"waiting": "input_required", "succeeded": "completed"}


class NotThePeerError(ForbiddenError):
    code = "not_the_peer"
    hint = "Use the token whose id is the peer's token_id."


@changes(api.OPEN)
def open_inbound_binding(change: Change, principal: Principal, wanted: api.NewInbound) -> Binding:
    """As a peer, take on a ready item or bring a new one."""
    spec, peer = usable_spec(change, wanted.spec), party_of(principal)
    if spec.token_id != principal.id:
        raise NotThePeerError(f"This token does not speak for {spec.name}.")
    item = open_item(change, _item_id(change, principal, wanted))
    if item.owner and not speaks_for(change.tx, principal, item.owner):
        raise ForbiddenError(
            "A work item that has an owner is leased only by that owner.",
            code="not_owner",
            hint=f"Ask an editor to assign it to {peer}.",
        )
    reply_to = spec.inbox if item.created_by == peer else item.created_by
    binding = moves.reserve(change, item, spec, peer, reply_to, server_id=None, external_id=wanted.external_id)
    return binding.shown()


@changes(api.REPORT, current=get_binding)
def write_to_binding(change: Change, principal: Principal, id: str, wanted: api.PeerMessage) -> Binding:
    """As the peer of an inbound binding, send a message and say how the work stands."""
    binding = BINDINGS.find(change.tx, change.tenant, id)
    if binding.direction != "inbound":
        raise NotThePeerError("An outbound binding takes no messages.", hint="To give its peer input, use answer.")
    if SPECS.find(change.tx, change.tenant, binding.spec_id).token_id != principal.id:
        raise NotThePeerError(f"This token does not speak for {binding.spec_name}.")
    if binding.terminal:
        raise IllegalTransitionError(f"The binding is {binding.state}, which allows nothing more.")
    if moves.is_unwanted(change, binding):
        moves.request_cancel(change, binding)
    state = wanted.state or ("waiting" if binding.state == "waiting" else "working")
    binding.heard_at = change.now
    moves.forward_to_inbox(change, binding, "protocol-inbound", wanted.content)
    moves.observe(change, binding, PeerStatus(state, _CODES.get(state, state)))
    return binding.shown()


def lose_bindings_of_token(change: Change, token_id: str) -> None:
    named = SPECS.select(change.tenant, token_id=token_id).with_only_columns(SPECS.c.id)
    theirs = BINDINGS.c.state.in_(OPEN), BINDINGS.c.spec_id.in_(named)
    for binding in BINDINGS.all(change.tx, BINDINGS.select(change.tenant, direction="inbound").where(*theirs)):
        moves.observe(change, binding, PeerStatus("ambiguous", "token_revoked"))


def _item_id(change: Change, principal: Principal, wanted: api.NewInbound) -> str:
    if wanted.work_item_id and not (wanted.title or wanted.brief_md):
        return wanted.work_item_id
    if wanted.work_item_id or not wanted.title:
        raise InvalidError(
            "Give either work_item_id or title.", field="work_item_id", hint="With a title, a new item is made."
        )
    item = create_work_item(change, principal, NewItem(title=wanted.title, brief_md=wanted.brief_md))
    return transition_work_item(change, principal, item.id, ReadyItem()).id
