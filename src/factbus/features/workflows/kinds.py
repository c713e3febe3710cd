"""What a kind of step provides, and the two kinds that need no other feature."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Annotated, Any, Generic, TypeVar

from msgspec import Meta

from factbus.access.principal import Principal
from factbus.api.bodies import Body, Name
from factbus.api.spelling import read_body
from factbus.errors import FactbusError
from factbus.events.payloads import WorkflowSignal
from factbus.features.workflows.shapes import Output
from factbus.ledger.change import Change

Config = TypeVar("Config")

RUN = "orchestration:workflow:write"

Awaited = str | datetime
"""A time, or the id of a thing whose next event may end the wait."""


class StepFailedError(FactbusError):
    """What a step waited for ended badly."""


@dataclass(frozen=True, slots=True)
class Turn:
    """One step's chance to act. The change also saves the step's state, which is why nothing is done twice."""

    change: Change
    principal: Principal
    workflow_id: str
    run_id: str
    ref: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Kind(Generic[Config]):
    """Its functions fail the step by raising a FactbusError, which undoes whatever they had done."""

    permission: str
    read: Callable[[dict[str, Any], str], Config]  # takes the config, and the field to name in a refusal
    start: Callable[[Turn, Config], Output]
    outputs: tuple[str, ...] = ()
    awaits: Callable[[Turn, Output], Awaited | None] | None = None  # None from it means that the wait is over
    woken_by: tuple[str, ...] = ()  # the types of the events that name what it awaits
    withdraw: Callable[[Turn, Output], object] | None = None  # when the run is canceled during the wait
    is_literal: bool = False  # its config takes no references


Kinds = Mapping[str, Kind[Any]]


def reader(shape: type[Config]) -> Callable[[dict[str, Any], str], Config]:
    return partial(read_body, shape)


class Emit(Body, frozen=True, kw_only=True):
    label: Name


class Wait(Body, frozen=True, kw_only=True):
    seconds: Annotated[float, Meta(ge=0, le=366 * 86_400)]


def _emit(turn: Turn, config: Emit) -> Output:
    signal = WorkflowSignal(workflow_ref=turn.workflow_id, run_ref=turn.run_id, step_ref=turn.ref, label=config.label)
    return {"event_id": turn.change.record("workflow.signal", signal, source="factbus.workflows").id}


def _begin_wait(turn: Turn, config: Wait) -> Output:
    return {"until": (turn.change.now + timedelta(seconds=config.seconds)).isoformat().replace("+00:00", "Z")}


def _time_left(turn: Turn, output: Output) -> datetime | None:
    until = datetime.fromisoformat(output["until"])
    return until if until > turn.change.now else None


OWN_KINDS: Kinds = {
    # A label is sealed, so a run's inputs must not find their way into it.
    "eventing-emit": Kind(permission=RUN, read=reader(Emit), start=_emit, outputs=("event_id",), is_literal=True),
    "wait": Kind(permission=RUN, read=reader(Wait), start=_begin_wait, outputs=("until",), awaits=_time_left),
}
