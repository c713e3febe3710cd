"""Reading bindings, starting outbound ones, and ending any by hand."""

import sqlalchemy as sa

from factbus.access.principal import Principal
from factbus.api.queries import LongPoll, Page
from factbus.errors import ConflictError, ForbiddenError, InvalidError, RateLimitedError
from factbus.events.limits import bounded_canonical, check_values
from factbus.features.peers import api, moves
from factbus.features.peers.api import Binding
from factbus.features.peers.caller import PeerCaller
from factbus.features.peers.calls import PeerRequest
from factbus.features.peers.lifecycle import BINDING
from factbus.features.peers.specs import require_extra, usable_spec
from factbus.features.peers.tables import BINDINGS, SPECS, StoredBinding, StoredSpec
from factbus.features.work.api.fields import within_limit
from factbus.features.work.api.messages import StateQuery
from factbus.features.work.api.model import WorkItem
from factbus.features.work.item_changes import open_item, require_owner
from factbus.features.work.parties import is_editor, party_of, read_party, speaks_for
from factbus.features.work.tables import row_topic
from factbus.ledger.change import Change
from factbus.operations.handlers import changes, reads
from factbus.server.services import Services
from factbus.store.transaction import Transaction

MAX_CALLS_PER_PEER = 100
HANG_UP = "bindings/hang-up"


@reads(api.GET, topic=row_topic)
def get_binding(tx: Transaction, principal: Principal, id: str) -> Binding:
    """One binding. `wait` long-polls until it has ended or needs a person."""
    return BINDINGS.find(tx, principal.tenant, id).shown()


@reads(api.LIST)
def list_bindings(tx: Transaction, principal: Principal, wanted: StateQuery) -> Page[Binding]:
    """Bindings, newest first."""
    BINDING.check_state(wanted.state)
    query = BINDINGS.select(principal.tenant, state=wanted.state, work_item_id=wanted.work_item_id)
    found = BINDINGS.page(tx, query, wanted)
    return Page([binding.shown() for binding in found.items], found.cursor, found.has_more)


@changes(api.START, using=[PeerCaller])
def start_binding(change: Change, principal: Principal, wanted: api.NewBinding, caller: PeerCaller) -> Binding:
    """Give a ready item to a peer. The answer is the reservation, and the call follows its commit."""
    spec = usable_spec(change, wanted.spec)
    if not spec.address:
        raise InvalidError(f"{spec.name} has no url to call.", field="spec", hint="Register it again, with one.")
    require_extra()
    item = open_item(change, wanted.work_item_id)
    if item.owner and not (speaks_for(change.tx, principal, item.owner) or is_editor(principal)):
        raise ForbiddenError(
            "Only its owner or an editor gives a work item to a peer.", code="not_owner", hint="Ask one of them."
        )
    work, me = _request_for(spec, item, wanted), party_of(principal)
    reply_to = me if wanted.reply_to is None else read_party(change.tx, change.tenant, wanted.reply_to, "reply_to")
    _require_room(change, spec)
    binding = moves.reserve(change, item, spec, me, reply_to, server_id=caller.server_id)
    caller.send_after_commit(change, binding, spec, work)
    return binding.shown()


@changes(api.ANSWER, current=get_binding, using=[PeerCaller])
def answer_binding(change: Change, principal: Principal, id: str, wanted: api.PeerInput, caller: PeerCaller) -> Binding:
    """Give an A2A agent the input that it waits for. Like the work itself, it is sent at most once."""
    binding = _binding_that_allows(change, id, "answer")
    if party_of(principal) not in {binding.started_by, binding.reply_to} and not is_editor(principal):
        hint = "Ask whoever started it, or an editor."
        raise ForbiddenError("This binding is someone else's.", code="not_owner", hint=hint)
    if binding.direction == "inbound":
        raise ConflictError("An inbound peer reads its own inbox.", hint=f"Send {binding.started_by} a message.")
    require_extra()
    if not moves.has_item(binding, open_item(change, binding.work_item_id)):
        raise ConflictError(
            "The work item has been moved since the peer asked.",
            code="item_moved",
            hint="Cancel or resolve the binding, and start another.",
        )
    within_limit(wanted.text, "text")
    spec = SPECS.find(change.tx, change.tenant, binding.spec_id)
    _require_room(change, spec)
    binding.turn, binding.sent_at, binding.server_id = binding.turn + 1, None, caller.server_id
    moves.move(change, binding, "answer", "reserved_before_transmit")
    caller.send_after_commit(change, binding, spec, PeerRequest(wanted.text, {}))
    return binding.shown()


@changes(api.CANCEL, current=get_binding)
def cancel_binding(change: Change, principal: Principal, id: str, wanted: api.BindingCancellation) -> Binding:
    """Ask the peer to stop. The item is blocked, and canceled once the peer confirms.

    This is for whoever started the binding, the item's owner or an admin.
    """
    binding = _binding_that_allows(change, id, "cancel")
    if party_of(principal) != binding.started_by:
        require_owner(change, principal, open_item(change, binding.work_item_id))
    binding.reason = wanted.reason
    moves.request_cancel(change, binding)
    if binding.protocol == "mcp":
        change.tx.signal(HANG_UP, binding.id)
    return binding.shown()


async def _ask_peer(services: Services, principal: Principal, id: str) -> Binding:
    await services[PeerCaller].reconcile(principal.tenant, id)
    return await services.call(api.GET, principal, id, LongPoll())


@changes(api.RECONCILE, current=get_binding, after=_ask_peer)
def reconcile_binding(change: Change, principal: Principal, id: str) -> Binding:
    """Ask an A2A agent now how the work stands. The work is not sent again."""
    binding = _binding_that_allows(change, id, "reconcile")
    if not moves.can_be_asked(binding, SPECS.find(change.tx, change.tenant, binding.spec_id)):
        raise ConflictError(
            "This peer cannot be asked: that takes an outbound A2A binding with a task id or a context id.",
            code="cannot_ask",
            hint="Find out what it did, then resolve the binding.",
        )
    return binding.shown()


@changes(api.RESOLVE, current=get_binding)
def resolve_binding(change: Change, principal: Principal, id: str, wanted: api.BindingResolution) -> Binding:
    """As a person, say how the work ended."""
    if party_of(principal).kind != "user":
        raise ForbiddenError(
            "Only a person resolves a binding.", code="not_a_person", hint="Use a token that names a user and no agent."
        )
    binding = _binding_that_allows(change, id, command := f"resolve {wanted.outcome}")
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


def _binding_that_allows(change: Change, id: str, command: str) -> StoredBinding:
    binding = BINDINGS.find(change.tx, change.tenant, id)
    BINDING.after(binding.state, command)
    return binding


def _request_for(spec: StoredSpec, item: WorkItem, wanted: api.NewBinding) -> PeerRequest:
    arguments = wanted.arguments or {}
    check_values(arguments, "arguments")
    bounded_canonical(arguments, "arguments")
    text = within_limit(wanted.text, "text") or "\n\n".join(filter(None, (item.title, item.brief_md)))
    if spec.text_argument:
        return PeerRequest(text, {spec.text_argument: text} | arguments)
    if spec.protocol == "mcp" and wanted.text:
        raise InvalidError(f"{spec.name} has no text_argument to take text.", field="text", hint="Give arguments.")
    return PeerRequest(text, arguments)


def _require_room(change: Change, spec: StoredSpec) -> None:
    calling = BINDINGS.select(change.tenant, state="reserved", spec_id=spec.id, direction="outbound")
    if change.tx.scalar(calling.with_only_columns(sa.func.count(), maintain_column_froms=True)) >= MAX_CALLS_PER_PEER:
        raise RateLimitedError(
            f"{spec.name} has {MAX_CALLS_PER_PEER} calls unanswered.", hint="Try again when some have ended."
        )
