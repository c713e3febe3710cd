"""Every failure as an HTTP status and one shape of JSON."""

from typing import Any

import structlog
from litestar import Response
from litestar.exceptions import HTTPException
from msgspec import Struct

from factbus.api.events import Problem
from factbus.errors import (
    HTTP_STATUSES,
    FactbusError,
    InvalidError,
    NotFoundError,
    TooLargeError,
    UnauthenticatedError,
    UnavailableError,
)
from factbus.store.failures import is_disk_full, unavailable

MAX_BODY_BYTES = 2**20

_SEE_THE_DOCUMENT = "/openapi.json lists the routes and their fields."

log = structlog.get_logger()


class ErrorAnswer(Struct):
    error: Problem


def status_of(error: FactbusError) -> int:
    return next((HTTP_STATUSES[family] for family in type(error).__mro__ if family in HTTP_STATUSES), 500)


def headers_of(error: FactbusError) -> dict[str, str]:
    if isinstance(error, UnavailableError):
        return {"Retry-After": str(error.retry_after_seconds)}
    return {"WWW-Authenticate": "Bearer"} if isinstance(error, UnauthenticatedError) else {}


def answer_error(_request: object, error: Exception) -> Response[dict[str, Any]]:
    if isinstance(error, HTTPException) and error.status_code == 405:
        refusal = FactbusError("This route takes other methods.", code="method_not_allowed", hint=_SEE_THE_DOCUMENT)
        return Response({"error": refusal.describe()}, status_code=405, headers=error.headers or {})
    explained = explain(error)
    return Response({"error": explained.describe()}, status_code=status_of(explained), headers=headers_of(explained))


def explain(error: Exception) -> FactbusError:
    match error:
        case FactbusError():
            return error
        case HTTPException(status_code=404):
            return NotFoundError("There is no such route.", hint=_SEE_THE_DOCUMENT)
        case HTTPException(status_code=413):
            return TooLargeError(f"The body is over this route's limit of {MAX_BODY_BYTES:,} bytes.")
        case HTTPException(status_code=400) | RecursionError() | UnicodeDecodeError():
            return InvalidError("The body is not valid JSON.", hint="Send one JSON object, in UTF-8.")
        case HTTPException(detail="client disconnected prematurely"):  # Nobody will read the answer.
            return InvalidError("The connection closed before the body ended.", hint="Send the request again.")
        case OSError() if is_disk_full(error):
            return unavailable(error)
    log.error("request_failed", exc_info=error)
    return FactbusError("The server failed.", code="internal", hint="Its log says where.")
