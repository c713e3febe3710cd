"""OTLP over HTTP, and the counts of what was skipped."""

from traceback import clear_frames

import msgspec
from litestar import Response
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTracePartialSuccess

from factbus.access.principal import Principal
from factbus.api.operation import JSON
from factbus.api.queries import Page, PageRequest
from factbus.errors import FactbusError, InvalidError
from factbus.features.telemetry import api
from factbus.features.telemetry.api import PROTOBUF
from factbus.features.telemetry.otlp.limits import MAX_EXPORT_BYTES
from factbus.features.telemetry.otlp.protocol import LOGS, METRICS, TRACES, Signal
from factbus.features.telemetry.otlp.receiver import OtlpReceiver
from factbus.features.telemetry.otlp.tables import list_skipped
from factbus.operations.handlers import reads, serves_http
from factbus.server.http.bodies import large_body
from factbus.server.http.errors import headers_of, status_of
from factbus.server.http.request import Request
from factbus.store.transaction import Transaction


class UnknownEncodingError(InvalidError):
    hint = f"Send {PROTOBUF} or {JSON}."


@serves_http(api.EXPORT_TRACES)
async def export_traces(request: Request, principal: Principal) -> Response[bytes]:
    """An OTLP export of spans, in protobuf or JSON. The answer has the same encoding."""
    return await _export(request, principal, TRACES)


@serves_http(api.EXPORT_LOGS)
async def export_logs(request: Request, principal: Principal) -> Response[bytes]:
    """An OTLP export of log records, in protobuf or JSON. The answer has the same encoding."""
    return await _export(request, principal, LOGS)


@serves_http(api.EXPORT_METRICS)
async def export_metrics(request: Request, principal: Principal) -> Response[bytes]:
    """An OTLP export of metrics, in protobuf or JSON. The answer has the same encoding."""
    return await _export(request, principal, METRICS)


@reads(api.LIST_SKIPPED)
def list_skipped_telemetry(tx: Transaction, principal: Principal, page: PageRequest) -> Page[api.SkippedCount]:
    """How many spans, log records and data points did not become events, by reason."""
    return list_skipped(tx, principal.tenant, page)


async def _export(request: Request, principal: Principal, signal: Signal) -> Response[bytes]:
    receiver, media_type = request.services[OtlpReceiver], request.content_type[0].lower()
    try:
        principal.require_role("ingest:write")
        if media_type not in (JSON, PROTOBUF):
            raise UnknownEncodingError("This is no OTLP encoding.", field="Content-Type")
        async with large_body(request, MAX_EXPORT_BYTES, receiver.body_limiter) as body:
            answer = await receiver.export(principal, signal, body, is_json=media_type == JSON)
    except FactbusError as error:
        clear_frames(error.__traceback__)  # They hold the body, in a cycle that would wait for the garbage collector.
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
