"""`@client.tool`: every call of a function, recorded as a use of a tool."""

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar, cast

from factbus.client.connection import AsyncConnection, BlockingConnection, Connection
from factbus.client.modes import Async, BlockingScope
from factbus.client.sending import log
from factbus.events.payloads import ExternalReference
from factbus.features.executions.client.recorder import Run, current_run, open_run
from factbus.features.executions.client.step_sender import StepSender
from factbus.features.executions.client.steps import ToolCall

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class ToolDecorator:
    connection: Connection
    sender: StepSender
    name: str | None
    version: str | None
    policy: str | None
    approval: bool
    keep_input: bool
    idempotency_key: Callable[..., str] | None
    confirm: Callable[[Any], ExternalReference | None] | None

    def __call__(self, function: F) -> F:
        is_async = inspect.iscoroutinefunction(function)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("A generator returns before its work is done. Use `run.tool` inside it.")
        # Any call may be held, and must then wait in the function's own way, whichever kind the client is.
        kind = AsyncConnection if is_async else BlockingConnection
        connection = self.connection if isinstance(self.connection, kind) else kind(self.connection.target)

        @wraps(function)
        async def awaited(*args: Any, **kwargs: Any) -> Any:
            async with self._attempt(connection, function, args, kwargs) as call:
                return self._record_result(call, await function(*args, **kwargs))

        @wraps(function)
        def blocking(*args: Any, **kwargs: Any) -> Any:
            with BlockingScope(self._attempt(connection, function, args, kwargs)) as call:
                return self._record_result(call, function(*args, **kwargs))

        return cast(F, awaited if is_async else blocking)

    def _record_result(self, call: ToolCall, result: object) -> object:
        call.result(result)
        try:
            made = self.confirm(result) if self.confirm and not call._failure else None
        except Exception:
            # The function has done its work: raising would record a failure, and invite a retry.
            log.exception("A tool ran, but its `confirm` failed, so no effect is recorded.")
            made = None
        if made:
            call.confirm(system=made.system, type=made.type, id=made.id)
        return result

    @asynccontextmanager
    async def _attempt(
        self, connection: Connection, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> AsyncIterator[ToolCall]:
        name = self.name or function.__name__
        input = _named_arguments(function, args, kwargs)
        async with AsyncExitStack() as stack:
            if recorder := current_run.get():
                run = Run(connection, Async, recorder)
            else:
                run = await stack.enter_async_context(open_run(connection, Async, self.sender, None, {"name": name}))
            async with run.tool(
                name,
                input=input,
                idempotency_key=self.idempotency_key(*args, **kwargs) if self.idempotency_key else None,
                version=self.version,
                policy=self.policy,
                approval=self.approval,
                keep_input=self.keep_input,
            ) as call:
                yield call


def _named_arguments(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Those that `**kwargs` collects stand beside the others, where a rule on arguments looks for them."""
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    named = {name: value for name, value in bound.arguments.items() if name not in {"self", "cls"}}
    for name, parameter in bound.signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD and named[name].keys().isdisjoint(named.keys() - {name}):
            named |= named.pop(name)
    return named
