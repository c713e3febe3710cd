"""Pages of answers that come from a view, which can lag behind the log."""

from datetime import datetime
from typing import Generic, TypeVar

from msgspec import field

from factbus.api.queries import Page, PageRequest
from factbus.errors import InvalidError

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


def require_ordered(since: datetime | None, until: datetime | None) -> None:
    """Refuse a reversed period, since an empty answer would read as "nothing happened"."""
    if since and until and until < since:
        raise InvalidError("The period ends before it begins.", field="until", hint="Swap the two times.")


def numeric_cursor(page: PageRequest) -> int | None:
    if page.cursor and not (page.cursor.isdecimal() and len(page.cursor) < 17):
        raise BadCursorError
    return int(page.cursor) if page.cursor else None
