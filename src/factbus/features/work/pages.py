"""Work items on a board, with who holds each."""

import re
from collections.abc import Sequence
from contextlib import suppress

from factbus.api.queries import MAX_LIMIT, LongPoll, PageRequest
from factbus.errors import NotFoundError
from factbus.features.work.api import items as api
from factbus.features.work.api.lifecycles import FINAL, OPEN
from factbus.features.work.api.model import WorkItem
from factbus.server.console.context import PageContext
from factbus.server.console.rendering import Html
from factbus.server.console.routing import MenuEntry, Pages

CARDS_SHOWN = 15
IDS_NAMED = 3  # in one reason
COLUMNS = {**{status: (status,) for status in OPEN}, "ended": FINAL}

_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# The item's own page gives the binding. A card has room only for what follows it.
_BINDING_STATE = re.compile(rf"^Binding {_ID.pattern} is \w+\. (?=\S)")

pages = Pages("/console/work", MenuEntry(70, "Work", "work", api.READ))


@pages.show()
async def show_board(ctx: PageContext) -> Html:
    """The newest of every column, or one column a page at a time."""
    only = ctx.choice("column", COLUMNS, None)
    page = ctx.page if only else PageRequest(CARDS_SHOWN)
    columns = {
        name: await ctx.services.call(api.LIST, ctx.principal, api.ItemQuery(page.limit, page.cursor, status=statuses))
        for name, statuses in COLUMNS.items()
        if only in (None, name)
    }
    reasons = await _reasons(ctx, [item for column in columns.values() for item in column.items])
    briefly = {id: _BINDING_STATE.sub("", reason) for id, reason in reasons.items()}
    return ctx.render("work", columns=columns, only=only, reasons=briefly)


@pages.show("/{id:str}")
async def show_item(ctx: PageContext, id: str) -> Html:
    item = await ctx.services.call(api.GET, ctx.principal, id, LongPoll())
    needed = await ctx.services.call(api.DEPENDENCIES, ctx.principal, id, PageRequest(MAX_LIMIT))
    return ctx.render("work_item", item=item, needed=needed.items, reasons=await _reasons(ctx, [item]))


async def _reasons(ctx: PageContext, items: Sequence[WorkItem]) -> dict[str, str]:
    """Each item's reason for its status, with the titles of the items that it names in place of their ids."""
    reasons = {item.id: item.reason for item in items if item.reason}
    named = {id for reason in reasons.values() for id in _ID.findall(reason)[:IDS_NAMED]}
    known = {item.id: item for item in items}
    for id in named - known.keys():
        with suppress(NotFoundError):
            known[id] = await ctx.services.call(api.GET, ctx.principal, id, LongPoll())

    def title(found: re.Match[str]) -> str:
        item = known.get(found[0])
        return f"“{item.title}” ({item.status})" if item else found[0]

    return {id: _ID.sub(title, reason) for id, reason in reasons.items()}
