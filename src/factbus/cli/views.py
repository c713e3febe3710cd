"""What the commands that read a view share: paging that says when an answer is cut short or behind."""

from typing import Any, TypeVar

from factbus.api.operation import Operation
from factbus.api.views import FoldedPage, ViewPage
from factbus.cli.operator import operator_target
from factbus.cli.output import note, say
from factbus.client.calling import each_page
from factbus.client.connection import BlockingConnection
from factbus.client.modes import iterate
from factbus.proofs.ranges import ranges_text

T = TypeVar("T")


def view_items(
    operation: Operation[ViewPage[T]] | Operation[FoldedPage[T]], *, limit: int | None = None, **query: Any
) -> list[T]:
    """All of a list's items, or the first `limit`."""
    listing: Operation[Any] = operation
    pages = list(iterate(each_page(BlockingConnection(operator_target()), listing, limit=limit, **query)))
    warn_if_incomplete(pages[-1])
    if pages[-1].has_more:
        note(f"There are more than these {limit}. Raise --limit to see them.")
    return [item for page in pages for item in page.items]


def warn_if_incomplete(answer: Any) -> None:
    """For an answer that has `stale`, and perhaps `damaged`."""
    if answer.stale:
        say(("The view is still catching up, so the latest events are missing.", "yellow"), err=True)
    if damaged := getattr(answer, "damaged", None):
        say((f"The log is damaged at {ranges_text(damaged)}, so this may be incomplete.", "red"), err=True)
