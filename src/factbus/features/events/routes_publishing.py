"""`POST /v1/events`."""

import asyncio
from collections.abc import Iterable
from functools import partial
from typing import Any

from litestar import Response, post
from litestar.openapi.spec import Operation
from msgspec import Struct

from factbus.errors import FactbusError
from factbus.events.batches import split_body
from factbus.events.limits import MAX_BODY_BYTES, MAX_EVENTS
from factbus.events.schemas import schema_of
from factbus.events.submission import LongForm, ShortForm
from factbus.intake.door import IntakeOutcome, Quarantined, status_of
from factbus.ledger.append import Receipt
from factbus.server.http.bodies import large_body
from factbus.server.http.errors import Problem
from factbus.server.http.request import Request

PATH = "/v1/events"

_JSON_LINES = (b"application/x-ndjson", b"application/ndjson", b"application/jsonl")
_SLOW_TO_SPLIT = 2**19  # bytes: a larger body of brackets would hold up every other request


class Result(Struct, omit_defaults=True, gc=False):
    status: str
    id: str | None = None
    seq: int | None = None
    error: Problem | None = None


class Published(Struct):
    accepted: int
    duplicates: int
    rejected: int
    quarantined: int
    results: list[Result]


class _Described(Operation):
    """Litestar cannot see a body that the route reads itself, nor a second status of success."""

    def to_schema(self) -> dict[str, Any]:
        operation = super().to_schema()
        event = {"anyOf": [schema_of(ShortForm), schema_of(LongForm)]}
        body = {"anyOf": [*event["anyOf"], {"type": "array", "items": event, "maxItems": MAX_EVENTS}]}
        content = {"application/json": {"schema": body}, "application/x-ndjson": {"schema": {"type": "string"}}}
        operation["requestBody"] = {"required": True, "content": content}
        operation["responses"]["207"] = operation["responses"]["200"] | {
            "description": "Some of a batch were rejected."
        }
        return operation


@post(PATH, status_code=200, tags=["events"], operation_class=_Described)
async def publish_events(request: Request) -> Response[Published]:
    """Publish one event, an array of them, or JSON Lines. The answer comes once they are on disk."""
    status, answer = await publish(request)
    return Response(answer, status_code=status)


async def publish(request: Request) -> tuple[int, Published]:
    request.principal.require_role("ingest:write")
    async with large_body(request, MAX_BODY_BYTES, request.services.body_limiter) as body:
        split = partial(split_body, body, ndjson=request.raw_header(b"content-type").lower().startswith(_JSON_LINES))
        items, is_single = await asyncio.to_thread(split) if len(body) > _SLOW_TO_SPLIT else split()
        outcomes = await request.services.intake.publish_json(request.principal, items)
    if is_single and isinstance(outcomes[0], FactbusError):
        raise outcomes[0]
    answer = _published(map(result_of, outcomes))
    return 207 if answer.rejected else 200, answer


def result_of(outcome: IntakeOutcome) -> Result:
    if isinstance(outcome, Receipt):
        return Result(status_of(outcome), outcome.id, outcome.seq)
    if isinstance(outcome, Quarantined):
        return Result("quarantined", outcome.id)
    return Result("rejected", error=Problem(**outcome.describe()))


def _published(each: Iterable[Result]) -> Published:
    results = list(each)
    count = [result.status for result in results].count
    return Published(count("accepted"), count("duplicate"), count("rejected"), count("quarantined"), results)


ROUTES = [publish_events]
