"""OTLP's three signals: how an export of each is read, and how it is answered."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec
from google.protobuf.json_format import MessageToJson
from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from factbus.errors import InvalidError
from factbus.features.telemetry.otlp import from_json, from_protobuf
from factbus.features.telemetry.otlp.items import Item


@dataclass(frozen=True)
class Signal:
    name: str
    grpc_service: str
    read_protobuf: Callable[[bytes], Iterator[Item]]
    read_json: Callable[[bytes], Iterator[Item]]
    response: Callable[..., Message]
    rejected_field: str

    def decode(self, body: bytes, *, is_json: bool) -> list[Item]:
        read = self.read_json if is_json else self.read_protobuf
        try:
            return list(read(body))
        except (DecodeError, ValueError, RecursionError) as error:
            raise InvalidError(
                f"The body is not an OTLP {self.name} export in {'JSON' if is_json else 'protobuf'}{_where(error)}.",
                hint="Check that Content-Type and Content-Encoding match what is sent.",
            ) from None

    def answer(self, rejected: Counter[str], *, is_json: bool) -> bytes:
        """Success, which is partial when items were rejected: the exporter logs the reasons and does not retry."""
        reasons = "; ".join(f"{reason} ({count})" for reason, count in rejected.most_common(5))
        partial = {self.rejected_field: rejected.total(), "error_message": reasons} if rejected else None
        response = self.response(partial_success=partial)
        return MessageToJson(response, indent=None).encode() if is_json else response.SerializeToString()


TRACES = Signal(
    "traces",
    "opentelemetry.proto.collector.trace.v1.TraceService",
    from_protobuf.spans,
    from_json.spans,
    ExportTraceServiceResponse,
    "rejected_spans",
)
LOGS = Signal(
    "logs",
    "opentelemetry.proto.collector.logs.v1.LogsService",
    from_protobuf.log_records,
    from_json.log_records,
    ExportLogsServiceResponse,
    "rejected_log_records",
)
METRICS = Signal(
    "metrics",
    "opentelemetry.proto.collector.metrics.v1.MetricsService",
    from_protobuf.points,
    from_json.points,
    ExportMetricsServiceResponse,
    "rejected_data_points",
)
SIGNALS = (TRACES, LOGS, METRICS)


def _where(error: Exception) -> str:
    """The position of a fault, from those parsers whose messages hold none of the body."""
    return f": {error}" if isinstance(error, json.JSONDecodeError | msgspec.ValidationError) else ""
