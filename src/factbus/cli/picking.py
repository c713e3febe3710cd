"""Letting a person name a thing by its name rather than its id."""

from collections.abc import Iterable
from typing import Any, TypeVar

from factbus.errors import ConflictError, NotFoundError

T = TypeVar("T")


def _field(item: Any, name: str) -> Any:
    return item[name] if isinstance(item, dict) else getattr(item, name)


def pick(items: Iterable[T], wanted: str, *, noun: str, command: str) -> T:
    """The item with this id, or else the only one with this name."""
    named = []
    for item in items:
        if _field(item, "id") == wanted:
            return item
        if _field(item, "name") == wanted:
            named.append(item)
    if not named:
        raise NotFoundError(f"No {noun} has that id or name.", hint=f"See `factbus {command} list`.")
    if len(named) > 1:
        ids = ", ".join(_field(item, "id") for item in named)
        raise ConflictError(f"More than one {noun} has that name.", hint=f"Give one of their ids: {ids}.")
    return named[0]
