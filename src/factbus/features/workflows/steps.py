"""The kinds of step. They drive other features through the same operations that any caller would use."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Meta
from msgspec.structs import asdict

from factbus.access.principal import Principal
from factbus.api.bodies import Body, Name, Seconds
from factbus.api.spelling import read_body
from factbus.errors import FactbusError
from factbus.events.payloads import WorkflowSignal
from factbus.features.approvals.api.approvals import ASK, ApprovalTier, ApprovalUse, Approvers, NewApproval, Remark
from factbus.features.approvals.service import cancel_approval, consume_approval, get_approval, request_approval
from factbus.features.peers.api import NewBinding
from factbus.features.peers.bindings import get_binding, start_binding
from factbus.features.peers.caller import PeerCaller
from factbus.features.work import handoffs, messages
from factbus.features.work.api.fields import LowerUuid
from factbus.features.work.api.items import AssignItem, NewItem, ReadyItem, Transition
from factbus.features.work.api.messages import HandoffRefusal, NewHandoff, NewMessage
from factbus.features.work.items import create_work_item
from factbus.features.work.transitions import transition_work_item
from factbus.features.workflows.api import WRITE, Output
from factbus.ledger.change import Change

StepConfig = TypeVar("StepConfig")

Awaited = str | datetime
"""A time, or the id of a thing whose next event may end the wait."""


class StepFailedError(FactbusError):
    """What a step waited for ended badly."""


@dataclass(frozen=True, slots=True)
class StepContext:
    """Where and as whom a step acts. The change also saves the step's state, so nothing is done twice."""

    change: Change
    principal: Principal
    peers: PeerCaller
    workflow_id: str
    run_id: str
    ref: str


@dataclass(frozen=True, slots=True, kw_only=True)
class StepKind(Generic[StepConfig]):
    """Its functions fail the step by raising a FactbusError, which undoes whatever they had done."""

    permission: str
    read: Callable[[dict[str, Any], str], StepConfig]  # takes the config, and the field to name in a refusal
    start: Callable[[StepContext, StepConfig], Output]
    outputs: tuple[str, ...] = ()
    awaits: Callable[[StepContext, Output], Awaited | None] | None = None  # None from it means that the wait is over
    woken_by: tuple[str, ...] = ()  # the types of the events that name what it awaits
    withdraw: Callable[[StepContext, Output], object] | None = None  # when the run is canceled during the wait
    is_literal: bool = False  # its config takes no references


def _reader(shape: type[StepConfig]) -> Callable[[dict[str, Any], str], StepConfig]:
    return partial(read_body, shape)


class EmitConfig(Body, frozen=True, kw_only=True):
    label: Name


class WaitConfig(Body, frozen=True, kw_only=True):
    seconds: Annotated[float, Meta(ge=0, le=366 * 86_400)]


def _emit(context: StepContext, config: EmitConfig) -> Output:
    signal = WorkflowSignal(
        workflow_ref=context.workflow_id, run_ref=context.run_id, step_ref=context.ref, label=config.label
    )
    return {"event_id": context.change.record("workflow.signal", signal, source="factbus.workflows").id}


def _begin_wait(context: StepContext, config: WaitConfig) -> Output:
    return {"until": (context.change.now + timedelta(seconds=config.seconds)).isoformat().replace("+00:00", "Z")}


def _time_left(context: StepContext, output: Output) -> datetime | None:
    until = datetime.fromisoformat(output["until"])
    return until if until > context.change.now else None


class GateConfig(Body, frozen=True, kw_only=True):
    action: Name = "workflow.continue"
    reason: Remark | None = None
    risk_tier: ApprovalTier | None = None
    required_approvals: Approvers | None = None
    expires_in_seconds: Seconds | None = None
    escalate_in_seconds: Seconds | None = None


class CreateConfig(NewItem, frozen=True, kw_only=True):
    ready: bool = False


class OnItem(msgspec.Struct):
    work_item_id: LowerUuid


class AckConfig(Body, frozen=True, kw_only=True):
    message_id: LowerUuid


def _open_gate(context: StepContext, config: GateConfig) -> Output:
    wanted = NewApproval(subject_kind="workflow_step", subject_ref=f"{context.run_id}/{context.ref}", **asdict(config))
    return {"approval_id": request_approval(context.change, context.principal, wanted).id}


def _await_approval(context: StepContext, output: Output) -> str | None:
    approval = get_approval(context.change.tx, context.principal, output["approval_id"])
    if approval.status == "pending":
        return approval.id
    if approval.status != "approved":
        raise StepFailedError(f"The approval ended as {approval.status}.", code=f"approval_{approval.status}")
    use = ApprovalUse(action=approval.action, subject_kind=approval.subject_kind, subject_ref=approval.subject_ref)
    consume_approval(context.change, context.principal, approval.id, use)
    return None


def _create(context: StepContext, config: CreateConfig) -> Output:
    item = create_work_item(context.change, context.principal, config)
    if config.ready:
        transition_work_item(context.change, context.principal, item.id, ReadyItem())
    return {"work_item_id": item.id}


def _read_transition(config: dict[str, Any], field: str, shape: object = Transition) -> tuple[str, Transition]:
    command = {name: value for name, value in config.items() if name != "work_item_id"}
    return read_body(OnItem, config, field).work_item_id, read_body(shape, command, field)


def _read_assignment(config: dict[str, Any], field: str) -> tuple[str, Transition]:
    return _read_transition({"command": "item.assign"} | config, field, AssignItem)


def _transition(context: StepContext, config: tuple[str, Transition]) -> Output:
    moved = transition_work_item(context.change, context.principal, *config)
    return {"work_item_id": moved.id, "result_id": moved.result_id}


def _send(context: StepContext, config: NewMessage) -> Output:
    return {"message_id": messages.send_message(context.change, context.principal, config).id}


def _await_ack(context: StepContext, output: Output) -> str | None:
    message = messages.get_message(context.change.tx, context.principal, output["message_id"])
    while message.escalated_as:
        message = messages.get_message(context.change.tx, context.principal, message.escalated_as)
    if message.delivery_state not in {"available", "acknowledged"}:
        raise StepFailedError(f"The delivery ended as {message.delivery_state}.", code="not_acknowledged")
    return message.id if message.delivery_state == "available" else None


def _offer(context: StepContext, config: NewHandoff) -> Output:
    handoff = handoffs.offer_handoff(context.change, context.principal, config)
    return {"handoff_id": handoff.id, "work_item_id": handoff.work_item_id}


def _await_answer(context: StepContext, output: Output) -> str | None:
    handoff = handoffs.get_handoff(context.change.tx, context.principal, output["handoff_id"])
    if handoff.state not in {"offered", "accepted"}:
        raise StepFailedError(f"The handoff ended as {handoff.state}.", code=f"handoff_{handoff.state}")
    return handoff.id if handoff.state == "offered" else None


def _await_peer(context: StepContext, output: Output) -> str | None:
    """An outcome that is unknown is waited out, until the peer or a person settles it."""
    binding = get_binding(context.change.tx, context.principal, output["binding_id"])
    if binding.state in {"failed", "canceled"}:
        raise StepFailedError(
            f"The binding ended as {binding.state} ({binding.code}).", code=f"binding_{binding.state}"
        )
    return None if binding.state == "succeeded" else binding.id


def _start_remote(context: StepContext, config: NewBinding) -> Output:
    binding = start_binding(context.change, context.principal, config, context.peers)
    return {"binding_id": binding.id, "work_item_id": binding.work_item_id}


_WORK = "sessions:work:write"
_MOVED = ("work_item_id", "result_id")

KINDS: Mapping[str, StepKind[Any]] = {
    # A label is sealed, so a run's inputs must not find their way into it.
    "eventing-emit": StepKind(
        permission=WRITE, read=_reader(EmitConfig), start=_emit, outputs=("event_id",), is_literal=True
    ),
    "wait": StepKind(
        permission=WRITE, read=_reader(WaitConfig), start=_begin_wait, outputs=("until",), awaits=_time_left
    ),
    "approval-gate": StepKind(
        permission=ASK,
        read=_reader(GateConfig),
        start=_open_gate,
        outputs=("approval_id",),
        awaits=_await_approval,
        woken_by=("approval.resolved",),
        withdraw=lambda context, output: cancel_approval(context.change, context.principal, output["approval_id"]),
    ),
    "work-create": StepKind(permission=_WORK, read=_reader(CreateConfig), start=_create, outputs=("work_item_id",)),
    "work-assign": StepKind(permission=_WORK, read=_read_assignment, start=_transition, outputs=_MOVED),
    "work-transition": StepKind(permission=_WORK, read=_read_transition, start=_transition, outputs=_MOVED),
    "work-message": StepKind(
        permission="sessions:message:write", read=_reader(NewMessage), start=_send, outputs=("message_id",)
    ),
    "work-wait-ack": StepKind(
        permission="sessions:message:read",
        read=_reader(AckConfig),
        start=lambda _, config: {"message_id": config.message_id},
        outputs=("message_id",),
        awaits=_await_ack,
        woken_by=tuple(f"work.message.{end}" for end in ("acknowledged", "overdue", "expired", "retracted")),
    ),
    "work-handoff": StepKind(
        permission="sessions:handoff:write",
        read=_reader(NewHandoff),
        start=_offer,
        outputs=("handoff_id", "work_item_id"),
        awaits=_await_answer,
        woken_by=tuple(f"work.handoff.{end}" for end in ("accepted", "rejected", "withdrawn", "expired")),
        withdraw=lambda context, output: handoffs.withdraw_handoff(
            context.change, context.principal, output["handoff_id"], HandoffRefusal()
        ),
    ),
    "remote-start": StepKind(
        permission="sessions:lease:write",
        read=_reader(NewBinding),
        start=_start_remote,
        outputs=("binding_id", "work_item_id"),
        awaits=_await_peer,
        woken_by=("work.binding.observed",),
    ),
}
