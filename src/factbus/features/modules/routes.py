"""The events that the server's modules gave up on."""

from typing import Annotated

from litestar import Router, get, post
from litestar.params import JSONBody, QueryParameter

from factbus.api.queries import Page, PageRequest
from factbus.features.modules.dead_letters import BusDeadLetter, BusDeadLetters, BusRedeliver, BusRedelivery
from factbus.server.http.parameters import Cursor, Limit
from factbus.server.http.request import Request


@get("/dead-letters")
async def list_bus_dead_letters(
    request: Request,
    module: Annotated[str | None, QueryParameter(max_length=1000)] = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[BusDeadLetter]:
    """The events that a module gave up on, in the log's order."""
    return await request.services[BusDeadLetters].list(request.principal, module, PageRequest(limit, cursor))


@post("/redeliver", status_code=200)
async def redeliver_bus_dead_letters(request: Request, data: JSONBody[BusRedeliver]) -> BusRedelivery:
    """Feed dead letters to their modules again. Each leaves the list once its module has handled it."""
    return await request.services[BusDeadLetters].redeliver(request.principal, data)


ROUTES = [Router("/v1/bus", tags=["bus"], route_handlers=[list_bus_dead_letters, redeliver_bus_dead_letters])]
