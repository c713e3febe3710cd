"""Services: plain functions that each carry out one operation.

A service's parameters are where it runs, the caller, the variables of its path, and what the operation takes. Its
name is the operation's id in the OpenAPI document, and its docstring the description. The decorator says where it runs:

    @reads        def (tx: Transaction, principal, ...)         on one snapshot of the database
    @changes      def (change: Change, principal, ...)          in one transaction that holds the tenant's head lock
    @serves       async def (services: Services, principal, ...)     when it needs more than one transaction
    @serves_http  async def (request: Request, principal, ...)       when it reads or writes HTTP itself

The operation's permission is checked on every call, also when another service calls the function directly.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import wraps
from types import ModuleType
from typing import Any, Concatenate, Literal, ParamSpec, Protocol, TypeVar

from factbus.access.principal import Principal
from factbus.api.operation import Operation, PerEvent
from factbus.ledger.change import Change
from factbus.store.transaction import Transaction

P = ParamSpec("P")
Where = TypeVar("Where")
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Handler:
    operation: Operation[Any]
    function: Callable[..., Any]
    runs_in: Literal["snapshot", "change", "services", "request"]
    topic: Callable[..., str] | None = None
    current: Callable[..., Any] | None = None
    before: Callable[..., Awaitable[object]] | None = None
    after: Callable[..., Awaitable[Any]] | None = None
    using: Sequence[type] = ()
    read_yaml: Callable[[bytes], object] | None = None
    openapi: Callable[[], dict[str, Any]] | None = None

    def authorise(self, principal: Principal) -> None:
        for permission in self.operation.permissions:
            (principal.require_role if isinstance(permission, PerEvent) else principal.require)(permission)


class _Decorator(Protocol[Where, Answer]):
    def __call__(
        self, function: Callable[Concatenate[Where, Principal, P], Answer], /
    ) -> Callable[Concatenate[Where, Principal, P], Answer]: ...


def reads(operation: Operation[Answer], *, topic: Callable[..., str] | None = None) -> _Decorator[Transaction, Answer]:
    """For a long poll, `topic(principal, *ids)` names the signal on which to read again.

    A function whose operation takes a bare `LongPoll` is not given it.
    """
    return _decorator(operation, "snapshot", topic=topic)


def changes(
    operation: Operation[Answer],
    *,
    current: Callable[..., Any] | None = None,
    before: Callable[..., Awaitable[object]] | None = None,
    after: Callable[..., Awaitable[Any]] | None = None,
    using: Sequence[type] = (),
    read_yaml: Callable[[bytes], object] | None = None,
) -> _Decorator[Change, Answer]:
    """The change and its events commit together.

    Args:
        current: `current(tx, principal, *ids)` reads the thing whose version `If-Match` is about. Where the path has
            no ids, it is given the body.
        before: `await before(services, principal, *arguments)` runs first, for what no transaction may wait on.
        after: Is called in the same way once the change has committed, and gives the answer.
        using: Parts of the server to pass as the function's last arguments.
        read_yaml: Decodes a body that is sent as YAML.
    """
    return _decorator(
        operation, "change", current=current, before=before, after=after, using=using, read_yaml=read_yaml
    )


def serves(
    operation: Operation[Answer], *, read_yaml: Callable[[bytes], object] | None = None
) -> _Decorator[Any, Awaitable[Answer]]:
    return _decorator(operation, "services", read_yaml=read_yaml)


def serves_http(
    operation: Operation[Any], *, openapi: Callable[[], dict[str, Any]] | None = None
) -> _Decorator[Any, Awaitable[Any]]:
    """The function returns a `Response`. `openapi` adds to its entry what the declaration cannot say."""
    return _decorator(operation, "request", openapi=openapi)


def handlers_in(module: ModuleType) -> Iterator[Handler]:
    for member in vars(module).values():
        if isinstance(handler := getattr(member, "handler", None), Handler) and member.__module__ == module.__name__:
            yield handler


def _decorator(operation: Operation[Any], runs_in: Any, **options: Any) -> _Decorator[Any, Any]:
    def decorate(function: Any) -> Any:
        @wraps(function)
        def checked(where: object, principal: Principal, *arguments: object, **named: object) -> Any:
            handler.authorise(principal)
            return function(where, principal, *arguments, **named)

        handler = vars(checked)["handler"] = Handler(operation, checked, runs_in, **options)
        return checked

    return decorate
