"""Write a call once, as `async def`, and offer it both blocking and awaitable.

A blocking client's connection does its I/O without ever suspending, so its coroutines finish in one step and need
no event loop. The decorators here take that step, and tell type checkers which form the caller gets.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager
from functools import update_wrapper, wraps
from types import TracebackType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, cast, overload


class Sync:
    """Calls block."""


class Async:
    """Calls are awaited."""


Mode = TypeVar("Mode", bound=Sync | Async)
P = ParamSpec("P")
T = TypeVar("T")


class Dual(Generic[Mode]):
    """An object whose `@call`, `@stream` and `@scope` methods follow its mode."""

    def __init__(self, mode: type[Mode]) -> None:
        self._mode = mode


def finish(steps: Awaitable[T]) -> T:
    try:
        steps.__await__().send(None)
    except StopIteration as done:
        return cast(T, done.value)
    raise RuntimeError("A blocking call awaited something that needs an event loop.")


class _Method:
    def __init__(self, written: Callable[..., Any], blocking: Callable[[Any], Any]) -> None:
        @wraps(written)
        def block(*args: Any, **kwargs: Any) -> Any:
            return blocking(written(*args, **kwargs))

        self._forms: dict[type, Callable[..., Any]] = {Async: written, Sync: block}
        update_wrapper(cast(Any, self), written)

    def _bind(self, owner: Dual[Any] | None) -> Any:
        return self if owner is None else self._forms[owner._mode].__get__(owner)


class call(_Method, Generic[P, T]):  # noqa: N801
    """A coroutine: the blocking form returns its result."""

    def __init__(self, method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> None:
        super().__init__(method, finish)

    @overload
    def __get__(self, owner: None, _: type) -> Self: ...
    @overload
    def __get__(self, owner: Dual[Sync], _: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, owner: Dual[Async], _: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, owner: Dual[Any] | None, _: type) -> Any:
        return self._bind(owner)


class stream(_Method, Generic[P, T]):  # noqa: N801
    """An async generator: the blocking form is a plain one."""

    def __init__(self, method: Callable[Concatenate[Any, P], AsyncGenerator[T, None]]) -> None:
        super().__init__(method, iterate)

    @overload
    def __get__(self, owner: None, _: type) -> Self: ...
    @overload
    def __get__(self, owner: Dual[Sync], _: type) -> Callable[P, Generator[T, None, None]]: ...
    @overload
    def __get__(self, owner: Dual[Async], _: type) -> Callable[P, AsyncGenerator[T, None]]: ...
    def __get__(self, owner: Dual[Any] | None, _: type) -> Any:
        return self._bind(owner)


class scope(_Method, Generic[P, T]):  # noqa: N801
    """An async generator that yields once, as for `asynccontextmanager`: the blocking form is used in `with`."""

    def __init__(self, method: Callable[Concatenate[Any, P], AsyncGenerator[T, None]]) -> None:
        super().__init__(asynccontextmanager(method), BlockingScope)

    @overload
    def __get__(self, owner: None, _: type) -> Self: ...
    @overload
    def __get__(self, owner: Dual[Sync], _: type) -> Callable[P, AbstractContextManager[T, None]]: ...
    @overload
    def __get__(self, owner: Dual[Async], _: type) -> Callable[P, AbstractAsyncContextManager[T, None]]: ...
    def __get__(self, owner: Dual[Any] | None, _: type) -> Any:
        return self._bind(owner)


def iterate(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    try:
        while True:
            yield finish(anext(items))
    except StopAsyncIteration:
        return
    finally:
        finish(items.aclose())


class BlockingScope(Generic[T]):
    """An async context manager, entered with a plain `with`. It never swallows an exception."""

    def __init__(self, manager: AbstractAsyncContextManager[T, Any]) -> None:
        self._manager = manager

    def __enter__(self) -> T:
        return finish(self._manager.__aenter__())

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        finish(self._manager.__aexit__(kind, error, trace))
