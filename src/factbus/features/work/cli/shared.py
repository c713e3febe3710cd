"""The options and output that `work`, `messages`, `handoffs` and `bindings` share."""

from typing import Annotated, Any

from cyclopts import Parameter
from msgspec import Struct
from msgspec.structs import asdict

from factbus.api.operation import Conditions
from factbus.cli.operator import call
from factbus.cli.output import say
from factbus.features.work.api.items import TRANSITION
from factbus.features.work.api.model import Party, Transitioned

ItemArgument = Annotated[str, Parameter(help="The work item's id.")]
HeldFenceOption = Annotated[int, Parameter(help="The fence that came with your lease.")]
FenceOption = Annotated[int | None, Parameter(help="Act as the holder: refused unless this is the live lease's fence.")]


def transition(id: str, command: str, conditions: Conditions, /, **fields: Any) -> Transitioned:
    """Run a command on an item. Options that were not given are left out, since null would clear a field."""
    return call(TRANSITION, id, conditions=conditions, command=command, **fields)


def say_lines(text: str, *, indent: str = "") -> None:
    for line in text.splitlines():
        say(indent + line)


def with_names(thing: Struct) -> dict[str, Any]:
    """The thing's fields, with each party written as it would be typed."""
    return {field: _named(value) for field, value in asdict(thing).items()}


def _named(value: object) -> object:
    if isinstance(value, list):
        return [_named(member) for member in value]
    return str(value) if isinstance(value, Party) else value
