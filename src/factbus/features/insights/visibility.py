"""What a caller may see of a view. A policy that hides a source's events hides their share of every answer too."""

from collections.abc import Iterable
from typing import Any, Generic, TypeVar

import sqlalchemy as sa
from msgspec import field

from factbus.access.principal import Principal
from factbus.api.queries import Page, PageRequest
from factbus.errors import InvalidError
from factbus.store.transaction import Transaction

T = TypeVar("T")


class ViewPage(Page[T], Generic[T]):
    """`stale` says that the view had not yet caught up with everything accepted before the request."""

    stale: bool = False


class FoldedPage(ViewPage[T], Generic[T]):
    """`damaged` lists the first and last of each run of damaged records, which the answer may lack."""

    damaged: list[tuple[int, int]] = field(default_factory=list)


class BadCursorError(InvalidError):
    hint = "Pass the cursor of the last page as it is."

    def __init__(self) -> None:
        super().__init__("This cursor does not belong to this list.", field="cursor")


def numeric_cursor(page: PageRequest) -> int | None:
    if page.cursor and not (page.cursor.isdecimal() and len(page.cursor) < 17):
        raise BadCursorError
    return int(page.cursor) if page.cursor else None


def hidden_sources(
    tx: Transaction, principal: Principal, permission: str, type: str, sources: sa.Select[Any]
) -> set[str]:
    """Those of the view's sources that policies keep from this caller."""
    return hidden_among(tx.scalars(sources.distinct()) if principal.rules.policies else (), principal, permission, type)


def hidden_among(sources: Iterable[str], principal: Principal, permission: str, type: str) -> set[str]:
    """A caller who is denied every source gets a refusal, since an empty answer would read as "nothing happened"."""
    known = set(sources)
    hidden = {source for source in known if not principal.may(permission, type, source)}
    if hidden == known:
        principal.require(permission, type)
    return hidden
