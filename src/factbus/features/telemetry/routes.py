"""OTLP over HTTP."""

import msgspec
from litestar import Response, Router, get, post
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTracePartialSuccess

from factbus.api.queries import Page, PageRequest
from factbus.errors import FactbusError, InvalidError
from factbus.features.telemetry.otlp.protocol import LOGS, MAX_EXPORT_BYTES, METRICS, SIGNALS, TRACES, Signal
from factbus.features.telemetry.otlp.receiver import Receiver
from factbus.features.telemetry.otlp.tables import SkippedCount
from factbus.server.http.bodies import large_body
from factbus.server.http.errors import headers_of, status_of
from factbus.server.http.parameters import Cursor, Limit
from factbus.server.http.request import Request

JSON = "application/json"
PROTOBUF = "application/x-protobuf"
EXPORT_PATHS = {f"/v1/{signal.name}" for signal in SIGNALS}


class UnknownEncodingError(InvalidError):
    hint = f"Send {PROTOBUF} or {JSON}."


@post("/v1/traces", status_code=200, media_type=PROTOBUF)
async def export_traces(request: Request) -> Response[bytes]:
    """An OTLP export of spans, in protobuf or JSON. The answer has the same encoding."""
    return await _export(request, TRACES)


@post("/v1/logs", status_code=200, media_type=PROTOBUF)
async def export_logs(request: Request) -> Response[bytes]:
    """An OTLP export of log records, in protobuf or JSON. The answer has the same encoding."""
    return await _export(request, LOGS)


@post("/v1/metrics", status_code=200, media_type=PROTOBUF)
async def export_metrics(request: Request) -> Response[bytes]:
    """An OTLP export of metrics, in protobuf or JSON. The answer has the same encoding."""
    return await _export(request, METRICS)


@get("/v1/m/telemetry/skipped")
async def list_skipped_telemetry(request: Request, limit: Limit = 100, cursor: Cursor = None) -> Page[SkippedCount]:
    """How many spans, log records and data points did not become events, by reason."""
    return await request.services[Receiver].skipped(request.principal, PageRequest(limit, cursor))


async def _export(request: Request, signal: Signal) -> Response[bytes]:
    receiver, principal, media_type = request.services[Receiver], request.principal, request.content_type[0].lower()
    try:
        principal.require_role("ingest:write")
        if media_type not in (JSON, PROTOBUF):
            raise UnknownEncodingError("This is no OTLP encoding.", field="Content-Type")
        async with large_body(request, MAX_EXPORT_BYTES, receiver.budget) as body:
            answer = await receiver.export(principal, signal, body, is_json=media_type == JSON)
    except FactbusError as error:
        await receiver.refused.count(principal.tenant.id, error)
        status = 415 if isinstance(error, UnknownEncodingError) else status_of(error)
        return _refusal(error, PROTOBUF if media_type == PROTOBUF else JSON, status)
    return Response(answer, media_type=media_type)


def _refusal(error: FactbusError, media_type: str, status: int) -> Response[bytes]:
    """Exporters log the `message` of a `google.rpc.Status`, whose wire form is the same as a partial success's."""
    if media_type == JSON:
        body = msgspec.json.encode({"message": str(error), "error": error.describe()})
    else:
        body = ExportTracePartialSuccess(error_message=str(error)).SerializeToString()
    return Response(body, status_code=status, media_type=media_type, headers=headers_of(error))


ROUTES = [
    Router("/", route_handlers=[export_traces, export_logs, export_metrics, list_skipped_telemetry], tags=["telemetry"])
]
