"""Work items and their leases."""

from typing import Annotated

from litestar import get, post
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter

from factbus.api.queries import Page, PageRequest
from factbus.features.work import decisions, dependencies, items
from factbus.features.work.api.lifecycles import FINAL
from factbus.features.work.api.model import Decision, Transitioned, WorkItem
from factbus.features.work.api.transitions import Transition
from factbus.features.work.rows import topic_of
from factbus.features.work.transitions import transition
from factbus.operations.running import Commands
from factbus.server.http.commands import Conditional, command_router, run_on
from factbus.server.http.parameters import Cursor, Limit, Wait, read_names
from factbus.server.http.request import Request

Statuses = Annotated[list[str] | None, QueryParameter(description="Any of these, repeated or with commas.")]


@post()
async def create_work_item(request: Request, data: JSONBody[items.NewItem], conditions: Conditional) -> WorkItem:
    """Make a work item, as a draft."""
    return await request.services[Commands].run(request.principal, items.create_item, data, conditions=conditions)


@get()
async def list_work_items(
    request: Request,
    status: Statuses = None,
    owner: FromQuery[str | None] = None,
    workspace_id: FromQuery[str | None] = None,
    archived: FromQuery[bool] = False,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[WorkItem]:
    """Work items, newest first."""
    wanted = items.ItemFilter(statuses=read_names(status), owner=owner, workspace_id=workspace_id, archived=archived)
    return await request.services[Commands].read(
        request.principal, items.list_items, wanted, PageRequest(limit, cursor)
    )


@get("/{id:str}")
async def get_work_item(request: Request, id: FromPath[str], wait: Wait = 0) -> WorkItem:
    """One work item. `wait` long-polls until it is completed, failed or canceled."""
    return await request.services[Commands].poll(
        request.principal, items.get_item, id, until=lambda item: item.status in FINAL, topic=topic_of(id), seconds=wait
    )


@post("/{id:str}/transitions", status_code=200)
async def transition_work_item(
    request: Request, id: FromPath[str], data: JSONBody[Transition], conditions: Conditional
) -> Transitioned:
    """Run a command on the item, its dependencies, its acceptance criteria or its decisions."""
    return await run_on(request, conditions, items.get_item, transition, id, data)


@get("/{id:str}/dependencies")
async def list_dependencies(
    request: Request, id: FromPath[str], limit: Limit = 100, cursor: Cursor = None
) -> Page[WorkItem]:
    """The items that this one depends on."""
    page = PageRequest(limit, cursor)
    return await request.services[Commands].read(request.principal, dependencies.list_dependencies, id, page)


@get("/{id:str}/decisions")
async def list_work_decisions(
    request: Request, id: FromPath[str], limit: Limit = 100, cursor: Cursor = None
) -> Page[Decision]:
    """Every decision on the item, oldest first."""
    return await request.services[Commands].read(
        request.principal, decisions.list_decisions, id, PageRequest(limit, cursor)
    )


_ITEMS = create_work_item, list_work_items, get_work_item, transition_work_item, list_dependencies, list_work_decisions

ROUTES = [command_router("/v1/m/sessions/work-items", "work", _ITEMS)]
