"""Reading OTLP's protobuf encoding."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from google.protobuf.message import Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_CUMULATIVE, Metric
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from factbus.features.telemetry.otlp.items import Attributes, LogRecord, OtlpSpan, Point, Value
from factbus.features.telemetry.otlp.limits import check_protobuf

Parsed = TypeVar("Parsed", bound=Message)


def parse(kind: type[Parsed], body: bytes) -> Parsed:
    check_protobuf(body, kind)
    return kind.FromString(body)


def spans(body: bytes) -> Iterator[OtlpSpan]:
    for group in parse(ExportTraceServiceRequest, body).resource_spans:
        resource = _values(group.resource.attributes)
        for scoped in group.scope_spans:
            for span in scoped.spans:
                yield OtlpSpan(
                    scope=scoped.scope.name,
                    name=span.name,
                    kind=span.kind,
                    trace_id=span.trace_id.hex(),
                    span_id=span.span_id.hex(),
                    parent_id=span.parent_span_id.hex(),
                    start_ns=span.start_time_unix_nano,
                    end_ns=span.end_time_unix_nano,
                    failed=span.status.code == Status.STATUS_CODE_ERROR,
                    attributes=Attributes(_values(span.attributes), resource),
                )


def log_records(body: bytes) -> Iterator[LogRecord]:
    for group in parse(ExportLogsServiceRequest, body).resource_logs:
        resource = _values(group.resource.attributes)
        for scoped in group.scope_logs:
            for record in scoped.log_records:
                yield LogRecord(
                    scope=scoped.scope.name,
                    name=record.event_name,
                    trace_id=record.trace_id.hex(),
                    time_ns=record.time_unix_nano or record.observed_time_unix_nano,
                    body=_value(record.body),
                    attributes=Attributes(_values(record.attributes), resource),
                )


def points(body: bytes) -> Iterator[Point]:
    for group in parse(ExportMetricsServiceRequest, body).resource_metrics:
        resource = _values(group.resource.attributes)
        for scoped in group.scope_metrics:
            for metric in scoped.metrics:
                yield from _points_of(metric, resource)


def _points_of(metric: Metric, resource: dict[str, Value]) -> Iterator[Point]:
    kind = metric.WhichOneof("data")
    for point in getattr(metric, kind).data_points if kind else ():
        number = point.WhichOneof("value") if kind == "sum" else None
        yield Point(
            name=metric.name,
            unit=metric.unit,
            cumulative=metric.sum.aggregation_temporality == AGGREGATION_TEMPORALITY_CUMULATIVE,
            start_ns=point.start_time_unix_nano,
            time_ns=point.time_unix_nano,
            value=getattr(point, number) if number else None,
            attributes=Attributes(_values(point.attributes), resource),
        )


def _values(pairs: Iterable[KeyValue]) -> dict[str, Value]:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value: AnyValue) -> Value:
    match value.WhichOneof("value"):
        case "string_value":
            return value.string_value
        case "int_value":
            return value.int_value
        case "double_value":
            return value.double_value
        case "bool_value":
            return value.bool_value
        case "array_value":
            return [_value(member) for member in value.array_value.values]
        case "kvlist_value":
            return _values(value.kvlist_value.values)
    return None
