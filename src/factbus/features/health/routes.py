"""Health, metrics and the machine-readable documents."""

import asyncio
from contextlib import suppress
from functools import cache
from typing import Any, Literal

import sqlalchemy as sa
from litestar import Response, get, post
from litestar.params import FromPath
from msgspec import Struct
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from factbus.errors import UnavailableError
from factbus.events.asyncapi import asyncapi_yaml
from factbus.server.http.openapi import openapi_document
from factbus.server.http.request import Request

READY_SECONDS = 3


class Readiness(Struct):
    status: Literal["ok", "degraded", "unavailable"]
    database: bool
    bus: bool


@get("/healthz", tags=["operations"])
async def check_health() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


@get("/readyz", tags=["operations"])
async def check_readiness(request: Request) -> Response[Readiness]:
    """503 while events cannot be stored. Without its bus a server is `degraded`, but still worth sending to."""
    store, database = request.services.store, False
    with suppress(TimeoutError, UnavailableError):
        async with asyncio.timeout(READY_SECONDS):
            await store.read(lambda tx: tx.scalar(sa.select(1)))
            database = await store.is_writable()
    bus = request.services.bus.healthy
    if not database:
        return Response(Readiness("unavailable", database, bus), status_code=503, headers={"Retry-After": "1"})
    return Response(Readiness("ok" if bus else "degraded", database, bus))


@get("/metrics", media_type="text/plain", tags=["operations"])
async def scrape_metrics(request: Request) -> Response[bytes]:
    """Metrics in Prometheus's text format."""
    request.principal.require("system:read")
    for refresh in request.services.before_scrape:
        with suppress(UnavailableError):  # the other metrics matter most just then
            await refresh()
    return Response(generate_latest(request.services.metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@post("/v1/views/{name:str}/rebuild", status_code=202, tags=["operations"])
async def rebuild_view(request: Request, name: FromPath[str]) -> dict[str, str]:
    """Fold a view again from the log. It keeps what it had counted from payloads that are gone."""
    principal = request.principal
    principal.require("audit:admin")
    await request.services.views.rebuild(principal.tenant, name, by=principal.id)
    return {"name": name}


@get("/openapi.json", include_in_schema=False)
async def describe_routes(request: Request) -> dict[str, Any]:
    return openapi_document()


@get("/asyncapi/asyncapi.yaml", media_type="application/yaml", include_in_schema=False)
async def describe_events() -> str:
    return _asyncapi()


_asyncapi = cache(asyncapi_yaml)

ROUTES = [check_health, check_readiness, scrape_metrics, rebuild_view, describe_routes, describe_events]
