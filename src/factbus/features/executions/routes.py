"""Agents' runs, and the effects that they had."""

from typing import Annotated

from litestar import get
from litestar.params import FromPath, QueryParameter

from factbus.api.queries import PageRequest, read_time
from factbus.features.executions.service import EffectPage, ExecutionPage, Executions, Timeline
from factbus.server.http.parameters import Cursor, Limit, Since, Until
from factbus.server.http.request import Request


@get("/v1/executions", tags=["executions"])
async def list_executions(
    request: Request,
    actor: Annotated[str | None, QueryParameter(description="Only this actor's runs.")] = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> ExecutionPage:
    """Runs, the latest to arrive first."""
    return await request.services[Executions].page(
        request.principal,
        PageRequest(limit, cursor),
        actor=actor,
        since=read_time(since, "since"),
        until=read_time(until, "until"),
    )


@get("/v1/executions/{id:path}", tags=["executions"])  # `path`, since a producer's ids may hold slashes
async def get_execution(request: Request, id: FromPath[str]) -> Timeline:
    """A run's steps, its operations and their attempts, its child runs and its gaps."""
    return await request.services[Executions].timeline(request.principal, id.removeprefix("/"))


@get("/v1/effects", tags=["executions"])
async def find_effects(
    request: Request,
    system: Annotated[str, QueryParameter(description="The other system, such as `erp`.")],
    id: Annotated[str, QueryParameter(description="What that system calls the thing.")],
    limit: Limit = 100,
    cursor: Cursor = None,
) -> EffectPage:
    """The attempts that made or changed a thing elsewhere, each with its policy decision, approval and input digest."""
    return await request.services[Executions].effects(request.principal, system, id, PageRequest(limit, cursor))


ROUTES = [list_executions, get_execution, find_effects]
