"""What the commands that read a view share: paging that says when an answer is cut short or behind."""

from typing import Any

from factbus.cli.operator import connect
from factbus.cli.output import note, say
from factbus.client.http import PAGE_SIZE
from factbus.proofs.ranges import ranges_text


def view_items(path: str, *, limit: int | None = None, **query: object) -> list[Any]:
    http = connect()
    items: list[Any] = []
    while True:
        page = http.get(path, limit=min(limit - len(items), PAGE_SIZE) if limit else PAGE_SIZE, **query)
        items += page["items"]
        if not page["has_more"] or len(items) == limit:
            break
        query["cursor"] = page["cursor"]
    warn_if_stale(page)
    if page["has_more"]:
        note(f"There are more than these {limit}. Raise --limit to see them.")
    return items


def warn_if_stale(answer: dict[str, Any]) -> None:
    if answer["stale"]:
        say(("The view is still catching up, so the latest events are missing.", "yellow"), err=True)
    if damaged := answer.get("damaged"):
        say((f"The log is damaged at {ranges_text(damaged)}, so this may be incomplete.", "red"), err=True)
