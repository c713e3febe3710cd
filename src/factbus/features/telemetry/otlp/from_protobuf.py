"""Reading OTLP's protobuf encoding."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import TypeVar

from google.protobuf.message import Message
from msgspec import Raw
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_CUMULATIVE, Metric
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from factbus.features.telemetry.otlp import limits
from factbus.features.telemetry.otlp.items import Attributes, Item, LogRecord, OtlpSpan, Point, Value
from factbus.features.telemetry.otlp.parts import ItemGroup
from factbus.store.giving_way import giving_way

Parsed = TypeVar("Parsed", bound=Message)

_ITEM_MESSAGES: dict[str, type[Message]] = {"traces": Span, "logs": logs_pb2.LogRecord, "metrics": Metric}


def parse(kind: type[Parsed], body: bytes) -> Parsed:
    limits.check_protobuf(body, kind)
    return kind.FromString(body)


def split(body: bytes, signal: str) -> Iterator[ItemGroup]:
    """Every signal numbers its outer fields alike: 1 is a resource or a scope, and 2 is what belongs to it."""
    fields_seen, items_seen = count(1), 0

    def fields(start: int, end: int) -> Iterator[tuple[int, int, int]]:
        for field in giving_way(limits.message_fields(body, start, end)):
            limits.check_value_count(next(fields_seen), limits.MAX_VALUES)
            yield field

    def head_and_members(start: int, end: int) -> tuple[bytes, list[range]]:
        head, members = bytearray(), []  # Ranges, unlike tuples, give the garbage collector nothing to stop for.
        for number, first, last in fields(start, end):
            if number == 1:
                head += body[first:last]  # A message that comes twice is merged.
            elif number == 2:
                members.append(range(first, last))
                limits.check_item_count(len(members))
        return bytes(head), members

    def checked(message: bytes, kind: type[Message]) -> bytes:
        limits.check_item_size(message)
        limits.check_protobuf(message, kind, limits.MAX_ITEM_VALUES)
        return message

    for start, end in ((first, last) for number, first, last in fields(0, len(body)) if number == 1):
        resource, scopes = head_and_members(start, end)
        checked(resource, Resource)
        for scope, places in (head_and_members(place.start, place.stop) for place in scopes):
            limits.check_item_count(items_seen := items_seen + len(places))
            items: list[bytes | Raw] = [checked(body[it.start : it.stop], _ITEM_MESSAGES[signal]) for it in places]
            yield ItemGroup(resource, checked(scope, InstrumentationScope), items)


def read_resource(resource: bytes) -> dict[str, Value]:
    return _values(Resource.FromString(resource).attributes)


def read_scope(scope: bytes) -> str:
    return InstrumentationScope.FromString(scope).name


def read_span(item: bytes | Raw, scope: str, resource: dict[str, Value]) -> Iterator[Item]:
    span = Span.FromString(bytes(item))
    yield OtlpSpan(
        scope=scope,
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


def read_log_record(item: bytes | Raw, scope: str, resource: dict[str, Value]) -> Iterator[Item]:
    record = logs_pb2.LogRecord.FromString(bytes(item))
    yield LogRecord(
        scope=scope,
        name=record.event_name,
        trace_id=record.trace_id.hex(),
        time_ns=record.time_unix_nano or record.observed_time_unix_nano,
        body=_value(record.body),
        attributes=Attributes(_values(record.attributes), resource),
    )


def read_metric(item: bytes | Raw, scope: str, resource: dict[str, Value]) -> Iterator[Item]:
    metric = Metric.FromString(bytes(item))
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
    return {pair.key: (value := pair.value).string_value or _value(value) for pair in pairs}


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
