"""The commands that send something to a peer, once they have committed."""

from typing import Annotated, Any

import sqlalchemy as sa
from msgspec import Meta

from factbus.access.principal import Principal
from factbus.api.bodies import Body
from factbus.errors import ConflictError, ForbiddenError, InvalidError, RateLimitedError
from factbus.events.limits import bounded_canonical, check_values
from factbus.features.peers import moves
from factbus.features.peers.calls import Parcel
from factbus.features.peers.courier import Courier
from factbus.features.peers.model import Binding
from factbus.features.peers.specs import SpecName, require_extra, usable_spec
from factbus.features.peers.steering import open_binding, require_interest
from factbus.features.peers.tables import BINDINGS, SPECS, StoredSpec
from factbus.features.work.api.fields import Id, LongText, Who, within_limit
from factbus.features.work.api.model import WorkItem
from factbus.features.work.holding import open_item
from factbus.features.work.parties import is_editor, party_of, read_party, speaks_for
from factbus.ledger.change import Change

MAX_CALLS_PER_PEER = 100

Text = Annotated[LongText, Meta(min_length=1)]


class NewBinding(Body, frozen=True, kw_only=True):
    work_item_id: Id
    spec: SpecName
    text: Text | None = None
    arguments: dict[str, Any] | None = None
    reply_to: Who | None = None


class Answer(Body, frozen=True, kw_only=True):
    text: Text


class Outbound:
    def __init__(self, courier: Courier) -> None:
        self._courier = courier

    def start(self, change: Change, principal: Principal, wanted: NewBinding) -> Binding:
        """Reserve a binding in this change. Nothing is sent unless the change commits."""
        for permission in ("sessions:work:write", "sessions:work:read", "sessions:lease:write"):
            principal.require(permission)
        spec = usable_spec(change, wanted.spec)
        if not spec.address:
            raise InvalidError(f"{spec.name} has no url to call.", field="spec", hint="Register it again, with one.")
        require_extra()
        item = open_item(change, wanted.work_item_id)
        if item.owner and not (speaks_for(change.tx, principal, item.owner) or is_editor(principal)):
            raise ForbiddenError(
                "Only its owner or an editor gives a work item to a peer.", code="not_owner", hint="Ask one of them."
            )
        parcel, me = _pack(spec, item, wanted), party_of(principal)
        reply_to = me if wanted.reply_to is None else read_party(change.tx, change.tenant, wanted.reply_to, "reply_to")
        _require_room(change, spec)
        binding = moves.reserve(change, item, spec, me, reply_to, server_id=self._courier.server_id)
        self._courier.send_after_commit(change, binding, spec, parcel)
        return binding.shown()

    def answer(self, change: Change, principal: Principal, id: str, wanted: Answer) -> Binding:
        """Give an A2A agent the input that it waits for, with the same care as the work itself."""
        binding = open_binding(change, principal, id, "answer")
        principal.require("sessions:lease:write")
        require_interest(principal, binding)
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
        binding.turn, binding.sent_at, binding.server_id = binding.turn + 1, None, self._courier.server_id
        moves.move(change, binding, "answer", "reserved_before_transmit")
        self._courier.send_after_commit(change, binding, spec, Parcel(wanted.text, {}))
        return binding.shown()


def _pack(spec: StoredSpec, item: WorkItem, wanted: NewBinding) -> Parcel:
    arguments = wanted.arguments or {}
    check_values(arguments, "arguments")
    bounded_canonical(arguments, "arguments")
    text = within_limit(wanted.text, "text") or "\n\n".join(filter(None, (item.title, item.brief_md)))
    if spec.text_argument:
        return Parcel(text, {spec.text_argument: text} | arguments)
    if spec.protocol == "mcp" and wanted.text:
        raise InvalidError(f"{spec.name} has no text_argument to take text.", field="text", hint="Give arguments.")
    return Parcel(text, arguments)


def _require_room(change: Change, spec: StoredSpec) -> None:
    calling = BINDINGS.select(change.tenant, state="reserved", spec_id=spec.id, direction="outbound")
    if change.tx.scalar(calling.with_only_columns(sa.func.count(), maintain_column_froms=True)) >= MAX_CALLS_PER_PEER:
        raise RateLimitedError(
            f"{spec.name} has {MAX_CALLS_PER_PEER} calls unanswered.", hint="Try again when some have ended."
        )
