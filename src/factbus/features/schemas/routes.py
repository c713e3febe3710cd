"""A tenant's schemas, and its quarantine."""

from typing import Annotated

from litestar import Router, get, post
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter
from msgspec import Struct
from msgspec.structs import replace

from factbus.api.queries import Page, PageRequest
from factbus.events.submission import ID_PATTERN
from factbus.features.events.routes_publishing import Result, result_of
from factbus.intake.quarantine import Choice, Held, HeldEvent, Release
from factbus.intake.schemas import NewSchema, RegisteredSchema
from factbus.server.http.parameters import Cursor, Limit
from factbus.server.http.request import Request


class Released(Struct):
    """Those that are rejected stay in quarantine."""

    released: int
    rejected: int
    results: list[Result]


class Discarded(Struct):
    discarded: int


@post()
async def register_schema(request: Request, data: JSONBody[NewSchema]) -> RegisteredSchema:
    """Register a version of a `custom.*` type. A change that breaks compatibility needs a new major version."""
    return await request.services.intake.schemas.register(request.principal, data)


@get()
async def list_schemas(request: Request, limit: Limit = 100, cursor: Cursor = None) -> Page[RegisteredSchema]:
    """Every version of the tenant's own types."""
    return await request.services.intake.schemas.list(request.principal, PageRequest(limit, cursor))


@get("/{type:str}")
async def get_schema(request: Request, type: FromPath[str], version: FromQuery[str | None] = None) -> RegisteredSchema:
    """The schema of a tenant's or built-in type, by default its newest version."""
    return await request.services.intake.schemas.get(request.principal, type, version)


@get()
async def list_quarantine(request: Request, limit: Limit = 100, cursor: Cursor = None) -> Page[Held]:
    """The events that wait for their version to be supported, oldest first."""
    return await request.services.intake.quarantine.page(request.principal, PageRequest(limit, cursor))


@get("/event")
async def get_quarantined_event(request: Request, id: Annotated[str, QueryParameter(pattern=ID_PATTERN)]) -> HeldEvent:
    """One of them, masked. The id is in the query because it may hold any visible character."""
    return await request.services.intake.quarantine.get(request.principal, id)


@post("/release", status_code=200)
async def release_quarantined(request: Request, data: JSONBody[Release]) -> Released:
    """Check quarantined events again, and append those that now pass."""
    outcomes = await request.services.intake.quarantine.release(request.principal, data)
    results = [replace(result_of(outcome), id=id) for id, outcome in outcomes.items()]
    rejected = sum(result.error is not None for result in results)
    return Released(len(results) - rejected, rejected, results)


@post("/discard", status_code=200)
async def discard_quarantined(request: Request, data: JSONBody[Choice]) -> Discarded:
    """Delete quarantined events."""
    return Discarded(await request.services.intake.quarantine.discard(request.principal, data))


ROUTES = [
    Router("/v1/schemas", tags=["schemas"], route_handlers=[register_schema, list_schemas, get_schema]),
    Router(
        "/v1/quarantine",
        tags=["schemas"],
        route_handlers=[list_quarantine, get_quarantined_event, release_quarantined, discard_quarantined],
    ),
]
