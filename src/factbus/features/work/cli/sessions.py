"""What `work`, `messages` and `handoffs` share: sending a command under its conditions, and naming parties."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any

from cyclopts import Parameter

from factbus.cli.operator import connect, operator_target
from factbus.cli.options import Duration
from factbus.cli.output import say
from factbus.client.connection import BlockingConnection
from factbus.client.http import Http, segment
from factbus.client.modes import Async, finish
from factbus.client.polling import poll
from factbus.features.work.client.sessions import ROOT


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Conditions:
    if_match: Annotated[int | None, Parameter(help="Only if this is still its version.")] = None
    idempotency_key: Annotated[str | None, Parameter(help="A repeat with this key does nothing new.")] = None


ANY = Conditions()

ItemId = Annotated[str, Parameter(help="The work item's id.")]
HeldFence = Annotated[int, Parameter(help="The fence that came with your lease.")]
Fence = Annotated[int | None, Parameter(help="Act as the holder: refused unless this is the live lease's fence.")]
Wait = Annotated[Duration, Parameter(help="Wait up to this long for the outcome, such as 30s.")]


def item_path(id: str) -> str:
    return f"/work-items/{segment(id)}"


def post(path: str, conditions: Conditions = ANY, /, **fields: object) -> Any:
    """Fields that are None are left out."""
    return send(path, {name: value for name, value in fields.items() if value is not None}, conditions)


def send(path: str, body: Mapping[str, object], conditions: Conditions) -> Any:
    version = None if conditions.if_match is None else f'"{conditions.if_match}"'
    return connect().post(
        ROOT + path, body, headers={"Idempotency-Key": conditions.idempotency_key, "If-Match": version}
    )


def transition(id: str, command: str, conditions: Conditions, /, **fields: object) -> Any:
    return post(f"{item_path(id)}/transitions", conditions, command=command, **fields)


def get(path: str, wait: timedelta | None, until: Callable[[Any], object], **query: object) -> Any:
    http = Http(BlockingConnection(operator_target()), Async)
    return finish(poll(http, ROOT + path, wait.total_seconds() if wait else 0, until, **query))


def say_lines(text: str, *, indent: str = "") -> None:
    for line in text.splitlines():
        say(indent + line)


def name_of(party: Mapping[str, str] | None) -> str | None:
    return f"{party['kind']}:{party['ref']}" if party else None


def with_names(thing: Mapping[str, Any]) -> dict[str, Any]:
    """The thing, with each party written as it would be typed."""
    return {field: _named(value) for field, value in thing.items()}


def _named(value: Any) -> Any:
    if isinstance(value, list):
        return [_named(member) for member in value]
    return name_of(value) if isinstance(value, dict) and value.keys() == {"kind", "ref"} else value
