"""`POST /v1/events`."""

import asyncio
from functools import partial
from typing import Any

from litestar import Response

from factbus.access.principal import Principal
from factbus.api.events import PUBLISH, Published
from factbus.errors import FactbusError
from factbus.events.limits import MAX_BODY_BYTES, MAX_EVENTS
from factbus.events.schemas import schema_of
from factbus.events.submission import LongForm, ShortForm
from factbus.features.events.batches import split_body
from factbus.intake.publishing import receipt_of
from factbus.operations.handlers import serves_http
from factbus.server.http.bodies import large_body
from factbus.server.http.request import Request

_JSON_LINES = (b"application/x-ndjson", b"application/ndjson", b"application/jsonl")
_SLOW_TO_SPLIT = 2**19  # bytes: a larger body of brackets would hold up every other request


def _describe_body() -> dict[str, Any]:
    event = {"anyOf": [schema_of(ShortForm), schema_of(LongForm)]}
    body = {"anyOf": [*event["anyOf"], {"type": "array", "items": event, "maxItems": MAX_EVENTS}]}
    content = {"application/json": {"schema": body}, "application/x-ndjson": {"schema": {"type": "string"}}}
    return {
        "requestBody": {"required": True, "content": content},
        "statuses": {"207": "Some of a batch were rejected."},
    }


@serves_http(PUBLISH, openapi=_describe_body)
async def publish_events(request: Request, _principal: Principal) -> Response[Published]:
    """Publish one event, an array of them, or JSON Lines. The answer comes once they are on disk."""
    status, answer = await publish_body(request)
    return Response(answer, status_code=status)


async def publish_body(request: Request) -> tuple[int, Published]:
    request.principal.require_role("ingest:write")  # A direct POST has not been through the declaration's check.
    async with large_body(request, MAX_BODY_BYTES, request.services.body_limiter) as body:
        split = partial(split_body, body, ndjson=request.raw_header(b"content-type").lower().startswith(_JSON_LINES))
        items, is_single = await asyncio.to_thread(split) if len(body) > _SLOW_TO_SPLIT else split()
        outcomes = await request.services.intake.publish_json(request.principal, items)
    if is_single and isinstance(outcomes[0], FactbusError):
        raise outcomes[0]
    receipts = list(map(receipt_of, outcomes))
    count = [receipt.status for receipt in receipts].count
    answer = Published(count("accepted"), count("duplicate"), count("rejected"), count("quarantined"), receipts)
    return 207 if answer.rejected else 200, answer
