"""Letting a person name a thing by its name rather than its id."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

from factbus.errors import ConflictError, NotFoundError


class _Named(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def name(self) -> str: ...


T = TypeVar("T", bound=_Named)


def pick(items: Iterable[T], wanted: str, *, noun: str, command: str) -> T:
    """The item with this id, or else the only one with this name."""
    named = []
    for item in items:
        if item.id == wanted:
            return item
        if item.name == wanted:
            named.append(item)
    if not named:
        raise NotFoundError(f"No {noun} has that id or name.", hint=f"See `factbus {command} list`.")
    if len(named) > 1:
        ids = ", ".join(item.id for item in named)
        raise ConflictError(f"More than one {noun} has that name.", hint=f"Give one of their ids: {ids}.")
    return named[0]
