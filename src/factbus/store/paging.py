"""Lists that come a page at a time."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa

from factbus.api.queries import Page, PageRequest
from factbus.errors import InvalidError
from factbus.store.transaction import Row, Transaction

T = TypeVar("T")


def read_page(
    tx: Transaction,
    query: sa.Select[*tuple[Any, ...]],
    page: PageRequest,
    *,
    by: sa.Column[Any],
    build: Callable[[Row], T],
    newest_first: bool = False,
) -> Page[T]:
    """One page of the query, ordered by a column (text or number) that is unique within it."""
    if page.cursor:
        last = _parse_cursor(page.cursor, by.type.python_type)
        query = query.where(by < last if newest_first else by > last)
    rows = tx.rows(query.order_by(by.desc() if newest_first else by).limit(page.limit + 1))
    shown, has_more = rows[: page.limit], len(rows) > page.limit
    return Page([build(row) for row in shown], str(shown[-1]._mapping[by]) if has_more else None, has_more)


def from_row(shape: type[T], row: Row) -> T:
    """A Struct filled from the row's columns of the same names."""
    return msgspec.convert(row, shape, from_attributes=True)


def _parse_cursor(cursor: str, shape: type[T]) -> T:
    try:
        return msgspec.convert(cursor, shape, strict=False)
    except msgspec.ValidationError:
        raise InvalidError(
            "This cursor does not belong to this list.",
            field="cursor",
            hint="Pass the cursor of the last page as it is.",
        ) from None
