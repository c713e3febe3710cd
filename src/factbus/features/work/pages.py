"""Work items on a board, with who holds each."""

from factbus.api.queries import LongPoll, PageRequest
from factbus.features.work.api import items as api
from factbus.features.work.api.lifecycles import FINAL, OPEN
from factbus.server.console.context import PageContext
from factbus.server.console.rendering import Html
from factbus.server.console.routing import MenuEntry, Pages

CARDS_SHOWN = 15
COLUMNS = {**{status: (status,) for status in OPEN}, "ended": FINAL}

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
    return ctx.render("work", columns=columns, only=only)


@pages.show("/{id:str}")
async def show_item(ctx: PageContext, id: str) -> Html:
    return ctx.render("work_item", item=await ctx.services.call(api.GET, ctx.principal, id, LongPoll()))
