"""The kinds of step through which workflows drive other features, by the commands that anyone else would use."""

from typing import Any

import msgspec
from msgspec.structs import asdict

from factbus.api.bodies import Body, Name, Seconds
from factbus.api.spelling import read_body
from factbus.features.approvals.asking import cancel_approval, consume_approval, request_approval
from factbus.features.approvals.queries import ASK, get_approval
from factbus.features.approvals.shapes import Approvers, NewApproval, Remark, RiskTier, Use
from factbus.features.peers.outbound import NewBinding, Outbound
from factbus.features.peers.steering import get_binding
from factbus.features.work import handoffs, messages
from factbus.features.work.api.fields import Id
from factbus.features.work.api.transitions import AssignItem, ReadyItem, Transition
from factbus.features.work.items import NewItem, create_item
from factbus.features.work.transitions import transition
from factbus.features.workflows.kinds import OWN_KINDS, Kind, Kinds, StepFailedError, Turn, reader
from factbus.features.workflows.shapes import Output


class Gate(Body, frozen=True, kw_only=True):
    action: Name = "workflow.continue"
    reason: Remark | None = None
    risk_tier: RiskTier | None = None
    required_approvals: Approvers | None = None
    expires_in_seconds: Seconds | None = None
    escalate_in_seconds: Seconds | None = None


class Create(NewItem, frozen=True, kw_only=True):
    ready: bool = False


class OnItem(msgspec.Struct):
    work_item_id: Id


class WaitForAck(Body, frozen=True, kw_only=True):
    message_id: Id


def _open_gate(turn: Turn, config: Gate) -> Output:
    wanted = NewApproval(subject_kind="workflow_step", subject_ref=f"{turn.run_id}/{turn.ref}", **asdict(config))
    return {"approval_id": request_approval(turn.change, turn.principal, wanted).id}


def _await_approval(turn: Turn, output: Output) -> str | None:
    approval = get_approval(turn.change.tx, turn.principal, output["approval_id"])
    if approval.status == "pending":
        return approval.id
    if approval.status != "approved":
        raise StepFailedError(f"The approval ended as {approval.status}.", code=f"approval_{approval.status}")
    use = Use(action=approval.action, subject_kind=approval.subject_kind, subject_ref=approval.subject_ref)
    consume_approval(turn.change, turn.principal, approval.id, use)
    return None


def _create(turn: Turn, config: Create) -> Output:
    item = create_item(turn.change, turn.principal, config)
    if config.ready:
        transition(turn.change, turn.principal, item.id, ReadyItem())
    return {"work_item_id": item.id}


def _read_transition(config: dict[str, Any], field: str, shape: object = Transition) -> tuple[str, Transition]:
    command = {name: value for name, value in config.items() if name != "work_item_id"}
    return read_body(OnItem, config, field).work_item_id, read_body(shape, command, field)


def _read_assignment(config: dict[str, Any], field: str) -> tuple[str, Transition]:
    return _read_transition({"command": "item.assign"} | config, field, AssignItem)


def _transition(turn: Turn, config: tuple[str, Transition]) -> Output:
    moved = transition(turn.change, turn.principal, *config)
    return {"work_item_id": moved.id, "result_id": moved.result_id}


def _send(turn: Turn, config: messages.NewMessage) -> Output:
    return {"message_id": messages.send(turn.change, turn.principal, config).id}


def _await_ack(turn: Turn, output: Output) -> str | None:
    message = messages.get_message(turn.change.tx, turn.principal, output["message_id"])
    while message.escalated_as:
        message = messages.get_message(turn.change.tx, turn.principal, message.escalated_as)
    if message.delivery_state not in {"available", "acknowledged"}:
        raise StepFailedError(f"The delivery ended as {message.delivery_state}.", code="not_acknowledged")
    return message.id if message.delivery_state == "available" else None


def _offer(turn: Turn, config: handoffs.NewHandoff) -> Output:
    handoff = handoffs.offer(turn.change, turn.principal, config)
    return {"handoff_id": handoff.id, "work_item_id": handoff.work_item_id}


def _await_answer(turn: Turn, output: Output) -> str | None:
    handoff = handoffs.get_handoff(turn.change.tx, turn.principal, output["handoff_id"])
    if handoff.state not in {"offered", "accepted"}:
        raise StepFailedError(f"The handoff ended as {handoff.state}.", code=f"handoff_{handoff.state}")
    return handoff.id if handoff.state == "offered" else None


def _await_peer(turn: Turn, output: Output) -> str | None:
    """An outcome that is unknown is waited out, until the peer or a person settles it."""
    binding = get_binding(turn.change.tx, turn.principal, output["binding_id"])
    if binding.state in {"failed", "canceled"}:
        raise StepFailedError(
            f"The binding ended as {binding.state} ({binding.code}).", code=f"binding_{binding.state}"
        )
    return None if binding.state == "succeeded" else binding.id


def step_kinds(outbound: Outbound) -> Kinds:
    def start_remote(turn: Turn, config: NewBinding) -> Output:
        binding = outbound.start(turn.change, turn.principal, config)
        return {"binding_id": binding.id, "work_item_id": binding.work_item_id}

    remote = Kind(
        permission="sessions:lease:write",
        read=reader(NewBinding),
        start=start_remote,
        outputs=("binding_id", "work_item_id"),
        awaits=_await_peer,
        woken_by=("work.binding.observed",),
    )
    return {**OWN_KINDS, **_LOCAL_KINDS, "remote-start": remote}


_WORK = "sessions:work:write"
_MOVED = ("work_item_id", "result_id")

_LOCAL_KINDS: Kinds = {
    "approval-gate": Kind(
        permission=ASK,
        read=reader(Gate),
        start=_open_gate,
        outputs=("approval_id",),
        awaits=_await_approval,
        woken_by=("approval.resolved",),
        withdraw=lambda turn, output: cancel_approval(turn.change, turn.principal, output["approval_id"]),
    ),
    "work-create": Kind(permission=_WORK, read=reader(Create), start=_create, outputs=("work_item_id",)),
    "work-assign": Kind(permission=_WORK, read=_read_assignment, start=_transition, outputs=_MOVED),
    "work-transition": Kind(permission=_WORK, read=_read_transition, start=_transition, outputs=_MOVED),
    "work-message": Kind(
        permission="sessions:message:write", read=reader(messages.NewMessage), start=_send, outputs=("message_id",)
    ),
    "work-wait-ack": Kind(
        permission="sessions:message:read",
        read=reader(WaitForAck),
        start=lambda _, config: {"message_id": config.message_id},
        outputs=("message_id",),
        awaits=_await_ack,
        woken_by=tuple(f"work.message.{end}" for end in ("acknowledged", "overdue", "expired", "retracted")),
    ),
    "work-handoff": Kind(
        permission="sessions:handoff:write",
        read=reader(handoffs.NewHandoff),
        start=_offer,
        outputs=("handoff_id", "work_item_id"),
        awaits=_await_answer,
        woken_by=tuple(f"work.handoff.{end}" for end in ("accepted", "rejected", "withdrawn", "expired")),
        withdraw=lambda turn, output: handoffs.withdraw(
            turn.change, turn.principal, output["handoff_id"], handoffs.Refusal()
        ),
    ),
}
