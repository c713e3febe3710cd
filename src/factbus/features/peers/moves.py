"""Moving a binding, and its item with it. Callers check permissions."""

from datetime import timedelta

from factbus.errors import ConflictError
from factbus.events.payloads.work import ProtocolBindingEvent
from factbus.features.peers.api import BindingVerdict
from factbus.features.peers.lifecycle import BINDING, CODES, ITEM_STATUSES, OPEN, PeerStatus
from factbus.features.peers.tables import BINDINGS, SPECS, StoredBinding, StoredSpec
from factbus.features.work import delivery
from factbus.features.work.api.fields import MAX_TEXT_BYTES
from factbus.features.work.api.lifecycles import ITEM
from factbus.features.work.api.model import Party, WorkItem
from factbus.features.work.item_changes import LeaseHeldError, count_event, end_lease, grant_lease, open_item
from factbus.features.work.tables import SOURCE
from factbus.features.work.transitions import close_if_ended
from factbus.ids import new_id
from factbus.ledger.change import Change
from factbus.operations.hashes import text_hash
from factbus.operations.timers import clear_timer, set_timer

BINDING_TIMER = "binding.check"
CALL_CHECK_SECONDS = 2

# The peer is asked again after a quarter of the time that nothing has changed, within these bounds in seconds.
_ASKING_PACE = {"working": (0.25, 15), "canceling": (1, 15), "waiting": (30, 300), "ambiguous": (30, 3600)}
_VERDICTS: dict[str, BindingVerdict] = {
    "reserved": "UNKNOWN",
    "ambiguous": "UNKNOWN",
    "canceling": "UNKNOWN",
    "failed": "BROKEN",
}
_CUT = "\n[cut at 64 KiB]"


def reserve(
    change: Change,
    item: WorkItem,
    spec: StoredSpec,
    started_by: Party,
    reply_to: Party,
    *,
    server_id: str | None,
    external_id: str | None = None,
) -> StoredBinding:
    """Bind a ready item. With a server to call the peer the binding is outbound, and without one inbound."""
    earlier = BINDINGS.select(change.tenant, work_item_id=item.id).order_by(BINDINGS.c.generation.desc())
    last = BINDINGS.first(change.tx, earlier)
    if last and not last.terminal:
        raise ConflictError(
            f"The work item's binding {last.id} is {last.state}, so its peer may still act.",
            code="binding_open",
            hint="Reconcile, resolve or cancel that one first.",
        )
    if item.live_lease:
        raise LeaseHeldError
    ITEM.after(item.status, "lease.acquire")
    binding = StoredBinding(
        id=new_id(),
        work_item_id=item.id,
        generation=last.generation + 1 if last else 1,
        spec_id=spec.id,
        spec_name=spec.name,
        spec_generation=spec.generation,
        protocol=spec.protocol,
        direction="outbound" if server_id else "inbound",
        work_status=item.status,
        item_fence=item.fence,
        external_id=external_id,
        started_by=started_by,
        reply_to=reply_to,
        created_at=change.now,
        updated_at=change.now,
        turn=1,
        server_id=server_id,
    )
    move(change, binding, "reserve", "reserved_before_transmit")
    return binding


def observe(change: Change, binding: StoredBinding, seen: PeerStatus) -> None:
    """Apply what was learnt of the peer's work. Only a change of state records an event."""
    state, code = seen.state, seen.code
    if binding.cancel_requested_at and state in {"working", "waiting"}:
        state, code = "canceling", "cancel_requested"
    elif state == "canceled" and not binding.cancel_requested_at:
        state, code = "failed", "canceled_by_peer"  # a peer cannot cancel our item
    binding.external_id = binding.external_id or seen.external_id
    if not BINDING.allows(binding.state, f"peer {state}"):
        save(change, binding)
        return
    if seen.reply and state != "working":
        forward_to_inbox(change, binding, "protocol-reply", _storable(seen.reply))
    move(change, binding, f"peer {state}", code)


def request_cancel(change: Change, binding: StoredBinding) -> None:
    binding.cancel_requested_at = change.now
    if not binding.sent_at:
        binding.server_id = None
    move(change, binding, "cancel", "cancel_requested")
    if binding.direction == "outbound" and not (binding.sent_at or binding.external_id):
        move(change, binding, "peer canceled", "canceled_before_transmit")


def is_unwanted(change: Change, binding: StoredBinding) -> bool:
    """Whether its item was canceled directly, so that the peer has yet to be told."""
    return not binding.cancel_requested_at and open_item(change, binding.work_item_id).status == "canceled"


def move(change: Change, binding: StoredBinding, command: str, code: str) -> None:
    binding.state = "reserved" if command == "reserve" else BINDING.after(binding.state, command)
    binding.verdict, binding.terminal = _VERDICTS.get(binding.state, "CLEAN"), binding.state not in OPEN
    binding.code, binding.detail = code, CODES[code]
    binding.version, binding.updated_at = binding.version + 1, change.now
    item = open_item(change, binding.work_item_id)
    if has_item(binding, item):
        _move_item(change, binding, item, "binding.cancel" if command == "cancel" else "binding.observe")
    save(change, binding)
    _announce(change, binding, item, BINDING.moves[command].event)


def has_item(binding: StoredBinding, item: WorkItem) -> bool:
    """False once someone has moved the item. The peer is then fenced out, like any other holder."""
    return (item.status, item.fence) == (binding.work_status, binding.item_fence)


def forward_to_inbox(change: Change, binding: StoredBinding, purpose: delivery.Purpose, content: str) -> None:
    """Put the peer's words in an inbox, which is the only place where they are kept."""
    message = delivery.draft(change, _peer_of(binding), binding.reply_to, content)
    binding.message_id = delivery.publish_carrier(change, open_item(change, binding.work_item_id), purpose, message).id


def save(change: Change, binding: StoredBinding) -> None:
    """Save the binding, with a timer for its next check."""
    BINDINGS.save(change, binding)
    if (seconds := _seconds_to_next_check(change, binding)) is None:
        clear_timer(change, BINDING_TIMER, binding.id)
    else:
        set_timer(change, BINDING_TIMER, binding.id, change.now + timedelta(seconds=seconds))


def can_be_asked(binding: StoredBinding, spec: StoredSpec) -> bool:
    has_handle = bool(binding.external_id) or spec.send_context_id
    return binding.direction == "outbound" and binding.protocol == "a2a" and has_handle


def _seconds_to_next_check(change: Change, binding: StoredBinding) -> float | None:
    if binding.terminal:
        return None
    if binding.server_id:
        return CALL_CHECK_SECONDS
    spec = SPECS.find(change.tx, change.tenant, binding.spec_id)
    if binding.direction == "inbound":
        return None if binding.state in {"waiting", "ambiguous"} else spec.silence_seconds
    if not (can_be_asked(binding, spec) and (binding.sent_at or binding.external_id)):
        return None
    unchanged_seconds = (change.now - binding.updated_at).total_seconds()
    if binding.state == "canceling" and not unchanged_seconds:
        return 0
    shortest, longest = _ASKING_PACE[binding.state]
    return min(max(unchanged_seconds / 4, shortest), longest)


def _move_item(change: Change, binding: StoredBinding, item: WorkItem, command: str) -> None:
    status = ITEM_STATUSES.get(binding.state, "blocked")
    if status != "active":
        item.status, item.reason = status, f"Binding {binding.id} is {binding.state}. {binding.detail}"
        if status == "review":
            item.submitted_by = _peer_of(binding)
        end_lease(change, item, command, "holder_released")
        close_if_ended(change, item)
    elif not item.live_lease:
        item.status = "ready"
        grant_lease(change, item, "lease.acquire", holder=_peer_of(binding), holder_sid=f"binding:{binding.id}")
        binding.lease_fence = item.fence
    binding.work_status, binding.item_fence = item.status, item.fence


def _announce(change: Change, binding: StoredBinding, item: WorkItem, type: str) -> None:
    if item.status not in {"active", "review", "blocked", "canceled"}:
        # The event cannot name this status, and must not name another.
        action = type.removeprefix("work.")
        change.record_admin(action, binding.id, work_item_id=item.id, verdict=binding.verdict, code=binding.code)
        return
    event = ProtocolBindingEvent(
        binding_id=binding.id,
        binding_spec_id=binding.spec_id,
        binding_spec_generation=binding.spec_generation,
        binding_generation=binding.generation,
        protocol=binding.protocol,
        work_item_id=item.id,
        workspace_id=item.workspace_id,
        work_status=item.status,  # type: ignore[arg-type]
        lease_fence=binding.lease_fence,
        verdict=binding.verdict,
        code=binding.code,
        terminal=binding.terminal,
        event_seq=count_event(change, item, changed=has_item(binding, item)),
        external_id_hash=binding.external_id and text_hash(binding.external_id),
    )
    change.record(type, event, source=SOURCE)


def _peer_of(binding: StoredBinding) -> Party:
    return (
        binding.started_by if binding.direction == "inbound" else Party(kind="agent", ref=f"peer:{binding.spec_name}")
    )


def _storable(reply: str) -> str:
    """Cut and clean a reply. It cannot be refused as a request can, since the work is done."""
    encoded = reply.replace("\x00", "\ufffd").encode(errors="replace")
    if len(encoded) <= MAX_TEXT_BYTES:
        return encoded.decode()
    return encoded[: MAX_TEXT_BYTES - len(_CUT)].decode(errors="ignore") + _CUT
