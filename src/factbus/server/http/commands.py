"""What the routes of stateful modules share: `Idempotency-Key` and `If-Match` in, `ETag` out."""

import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar, TypeVarTuple

from litestar import Response, Router
from litestar.di import NamedDependency, Provide
from litestar.params import HeaderParameter, SkipValidation
from litestar.types import ControllerRouterHandler

from factbus.access.principal import Principal
from factbus.api.operation import Conditions
from factbus.api.spelling import respelled
from factbus.errors import InvalidError
from factbus.ledger.change import Change
from factbus.operations.running import Commands
from factbus.server.http.request import Request
from factbus.store.transaction import Transaction

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_VERSION = re.compile(r'(?:W/)?"?([0-9]{1,15})"?')

IdempotencyKey = Annotated[
    str | None,
    HeaderParameter(name="Idempotency-Key", description="For 24 hours, a repeat gets the first answer again."),
]
IfMatch = Annotated[str | None, HeaderParameter(name="If-Match", description="Only if this is still the `version`.")]
Conditional = NamedDependency[SkipValidation[Conditions]]
"""Annotates a handler's `conditions` argument."""


class CommandCall(Request):
    """A request whose body is read as its caller spelt it."""

    async def json(self) -> Any:
        data = self.route_handler.parsed_data_field
        return respelled(data.annotation if data else Any, await self.decoded())

    async def decoded(self) -> Any:
        return await super().json()


async def run_on(
    request: Request,
    conditions: Conditions,
    getter: Callable[[Transaction, Principal, str], object],
    command: Callable[[Change, Principal, str, *Arguments], T],
    id: str,
    *arguments: *Arguments,
) -> T:
    """Run a command on the thing with this id. The getter reads it, for If-Match."""
    principal = request.principal
    return await request.services[Commands].run(
        principal, command, id, *arguments, conditions=conditions, current=lambda tx: getter(tx, principal, id)
    )


async def read_conditions(idempotency_key: IdempotencyKey = None, if_match: IfMatch = None) -> Conditions:
    if if_match is None or if_match == "*":
        return Conditions(idempotency_key)
    if version := _VERSION.fullmatch(if_match):
        return Conditions(idempotency_key, int(version[1]))
    raise InvalidError("If-Match is not a version.", field="If-Match", hint='Send the ETag as it came, such as "3".')


async def add_etag(response: Response[Any]) -> Response[Any]:
    if version := getattr(response.content, "version", None):
        response.set_header("ETag", f'"{version}"')
    return response


def command_router(path: str, tag: str, handlers: Sequence[ControllerRouterHandler]) -> Router:
    dependencies = {"conditions": Provide(read_conditions)}
    return Router(
        path,
        tags=[tag],
        route_handlers=handlers,
        dependencies=dependencies,
        after_request=add_etag,
        request_class=CommandCall,
    )
