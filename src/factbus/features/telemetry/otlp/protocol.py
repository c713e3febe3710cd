"""OTLP's three signals: how an export of each is read, and how it is answered."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from traceback import clear_frames

import msgspec
from google.protobuf.json_format import MessageToJson
from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from factbus.errors import InvalidError, TooLargeError
from factbus.features.telemetry.otlp import from_json, from_protobuf
from factbus.features.telemetry.otlp.items import Item, Value
from factbus.features.telemetry.otlp.parts import ExportPart, cut_into_parts

ItemReader = Callable[[bytes | msgspec.Raw, str, dict[str, Value]], Iterator[Item]]


@dataclass(frozen=True)
class Signal:
    name: str
    grpc_service: str
    read_protobuf: ItemReader
    read_json: ItemReader
    response: Callable[..., Message]
    rejected_field: str
    part_bytes: int = 2**21

    def split(self, body: bytes, *, is_json: bool) -> list[ExportPart]:
        """Refuses an export that is over a limit, or whose items cannot be told apart."""
        with self._refusing_unreadable(is_json):
            groups = (from_json if is_json else from_protobuf).split(body, self.name)
            return cut_into_parts(groups, max_bytes=self.part_bytes, is_json=is_json)

    def read(self, part: ExportPart) -> Iterator[Item]:
        """The part's items, parsed one at a time."""
        encoding, read = (from_json, self.read_json) if part.is_json else (from_protobuf, self.read_protobuf)
        read_resource = cache(encoding.read_resource)
        with self._refusing_unreadable(part.is_json):
            for group in part.groups:
                scope, resource = encoding.read_scope(group.scope), read_resource(group.resource)
                for item in group.items:
                    yield from read(item, scope, resource)

    def __reduce__(self) -> str:
        return self.name.upper()  # Another process finds it by its name in this module.

    @contextmanager
    def _refusing_unreadable(self, is_json: bool) -> Iterator[None]:
        try:
            yield
        except TooLargeError as error:
            clear_frames(error.__traceback__)  # or what was parsed stays in memory for as long as the error does
            raise
        except (DecodeError, ValueError, RecursionError) as error:
            clear_frames(error.__traceback__)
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
    from_protobuf.read_span,
    from_json.read_span,
    ExportTraceServiceResponse,
    "rejected_spans",
)
LOGS = Signal(
    "logs",
    "opentelemetry.proto.collector.logs.v1.LogsService",
    from_protobuf.read_log_record,
    from_json.read_log_record,
    ExportLogsServiceResponse,
    "rejected_log_records",
)
METRICS = Signal(
    "metrics",
    "opentelemetry.proto.collector.metrics.v1.MetricsService",
    from_protobuf.read_metric,
    from_json.read_metric,
    ExportMetricsServiceResponse,
    "rejected_data_points",
    part_bytes=2**17,  # A metric holds many points, and each is small.
)
SIGNALS = (TRACES, LOGS, METRICS)


def _where(error: Exception) -> str:
    """The position of a fault, from those parsers whose messages hold none of the body."""
    return f": {error}" if isinstance(error, json.JSONDecodeError | msgspec.DecodeError) else ""
