"""Health, metrics and the machine-readable documents."""

import asyncio
import shutil
from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from litestar import Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from factbus.access.principal import Principal
from factbus.errors import UnavailableError
from factbus.features.health import api
from factbus.features.health.asyncapi import asyncapi_yaml
from factbus.operations.handlers import serves, serves_http
from factbus.server.http.openapi import openapi_document
from factbus.server.http.request import Request
from factbus.server.services import Services

READY_SECONDS = 3
MIN_FREE_BYTES = 2**20


async def can_store_events(services: Services) -> bool:
    """On a full disk a trial write may still fit in SQLite's WAL where an event does not."""
    has_room = services.store.is_shared or shutil.disk_usage(services.settings.folder).free >= MIN_FREE_BYTES
    return has_room and not services.ledger.has_gone_back and await services.store.is_writable()


@serves(api.HEALTH)
async def check_health(_services: Services, _nobody: Principal) -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


@serves_http(api.READINESS)
async def check_readiness(request: Request, _nobody: Principal) -> Response[api.Readiness]:
    """503 while events cannot be stored. Without its bus a server is `degraded`, but still worth sending to."""
    store, database = request.services.store, False
    with suppress(TimeoutError, UnavailableError):
        async with asyncio.timeout(READY_SECONDS):
            await store.read(lambda tx: tx.scalar(sa.select(1)))
            database = await can_store_events(request.services)
    bus = request.services.bus.healthy
    if not database:
        return Response(api.Readiness("unavailable", database, bus), status_code=503, headers={"Retry-After": "1"})
    return Response(api.Readiness("ok" if bus else "degraded", database, bus))


@serves_http(api.METRICS)
async def scrape_metrics(request: Request, _principal: Principal) -> Response[bytes]:
    """Metrics in Prometheus's text format."""
    for refresh in request.services.before_scrape:
        with suppress(UnavailableError):  # the other metrics matter most just then
            await refresh()
    return Response(generate_latest(request.services.metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@serves(api.REBUILD_VIEW)
async def rebuild_view(services: Services, principal: Principal, name: str) -> dict[str, str]:
    """Compute a view again from the log. It keeps what it had counted from payloads that are gone."""
    await services.views.rebuild(principal.tenant, name, by=principal.id)
    return {"name": name}


@serves(api.OPENAPI)
async def describe_routes(_services: Services, _nobody: Principal) -> dict[str, Any]:
    return openapi_document()


@serves(api.ASYNCAPI)
async def describe_events(_services: Services, _nobody: Principal) -> str:
    return asyncapi_yaml()
