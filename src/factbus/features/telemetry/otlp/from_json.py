"""CounterReading OTLP's JSON encoding, whose ids are hex: protobuf's own JSON parser would take them for base64."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct, field

from factbus.features.telemetry.otlp.items import CLIENT, SERVER, Attributes, LogRecord, OtlpSpan, Point, Value

_KINDS = {"SPAN_KIND_SERVER": SERVER, "SPAN_KIND_CLIENT": CLIENT}
_ERROR = (2, "STATUS_CODE_ERROR")
_CUMULATIVE = (2, "AGGREGATION_TEMPORALITY_CUMULATIVE")


class _Message(Struct, rename="camel"):
    pass


class _Array(_Message):
    values: list["_AnyValue"] = []


class _Pairs(_Message):
    values: list["_Pair"] = []


class _AnyValue(_Message):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    array_value: _Array | None = None
    kvlist_value: _Pairs | None = None


class _Pair(_Message):
    key: str = ""
    value: _AnyValue | None = None


class _Attributed(_Message):
    attributes: list[_Pair] = []


class _Status(_Message):
    code: int | str = 0


class _Span(_Attributed):
    name: str = ""
    kind: int | str = 0
    trace_id: str = ""
    span_id: str = ""
    parent_span_id: str = ""
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    status: _Status = field(default_factory=_Status)


class _LogRecord(_Attributed):
    event_name: str = ""
    trace_id: str = ""
    time_unix_nano: int = 0
    observed_time_unix_nano: int = 0
    body: _AnyValue | None = None


class _Point(_Attributed):
    start_time_unix_nano: int = 0
    time_unix_nano: int = 0
    as_int: int | None = None
    as_double: float | None = None


class _Data(_Message):
    data_points: list[_Point] = []
    aggregation_temporality: int | str = 0


class _Metric(_Message):
    name: str = ""
    unit: str = ""
    sum: _Data | None = None
    gauge: _Data | None = None
    histogram: _Data | None = None
    exponential_histogram: _Data | None = None
    summary: _Data | None = None


class _Scope(_Message):
    name: str = ""


class _Scoped(_Message):
    scope: _Scope = field(default_factory=_Scope)
    spans: list[_Span] = []
    log_records: list[_LogRecord] = []
    metrics: list[_Metric] = []


class _Group(_Message):
    resource: _Attributed = field(default_factory=_Attributed)
    scope_spans: list[_Scoped] = []
    scope_logs: list[_Scoped] = []
    scope_metrics: list[_Scoped] = []


class _Export(_Message):
    resource_spans: list[_Group] = []
    resource_logs: list[_Group] = []
    resource_metrics: list[_Group] = []


def spans(body: bytes) -> Iterator[OtlpSpan]:
    for group in _parse(body).resource_spans:
        resource = _values(group.resource.attributes)
        for scoped in group.scope_spans:
            for span in scoped.spans:
                yield OtlpSpan(
                    scope=scoped.scope.name,
                    name=span.name,
                    kind=span.kind if isinstance(span.kind, int) else _KINDS.get(span.kind, 0),
                    trace_id=span.trace_id.lower(),
                    span_id=span.span_id.lower(),
                    parent_id=span.parent_span_id.lower(),
                    start_ns=span.start_time_unix_nano,
                    end_ns=span.end_time_unix_nano,
                    failed=span.status.code in _ERROR,
                    attributes=Attributes(_values(span.attributes), resource),
                )


def log_records(body: bytes) -> Iterator[LogRecord]:
    for group in _parse(body).resource_logs:
        resource = _values(group.resource.attributes)
        for scoped in group.scope_logs:
            for record in scoped.log_records:
                yield LogRecord(
                    scope=scoped.scope.name,
                    name=record.event_name,
                    trace_id=record.trace_id.lower(),
                    time_ns=record.time_unix_nano or record.observed_time_unix_nano,
                    body=_value(record.body),
                    attributes=Attributes(_values(record.attributes), resource),
                )


def points(body: bytes) -> Iterator[Point]:
    for group in _parse(body).resource_metrics:
        resource = _values(group.resource.attributes)
        for scoped in group.scope_metrics:
            for metric in scoped.metrics:
                yield from _points_of(metric, resource)


def _points_of(metric: _Metric, resource: dict[str, Value]) -> Iterator[Point]:
    data = metric.sum or metric.gauge or metric.histogram or metric.exponential_histogram or metric.summary or _Data()
    for point in data.data_points:
        number = point.as_double if point.as_int is None else point.as_int
        yield Point(
            name=metric.name,
            unit=metric.unit,
            cumulative=data.aggregation_temporality in _CUMULATIVE,
            start_ns=point.start_time_unix_nano,
            time_ns=point.time_unix_nano,
            value=number if metric.sum else None,
            attributes=Attributes(_values(point.attributes), resource),
        )


def _parse(body: bytes) -> _Export:
    # msgspec's parser would refuse a whole export for one lone surrogate, in a prompt that we do not even read.
    document = json.loads(body, object_hook=_without_nulls)
    return msgspec.convert(document, _Export, strict=False)


def _without_nulls(members: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in members.items() if value is not None}


def _values(pairs: list[_Pair]) -> dict[str, Value]:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value: _AnyValue | None) -> Value:
    if value is None:
        return None
    if value.array_value:
        return [_value(member) for member in value.array_value.values]
    if value.kvlist_value:
        return _values(value.kvlist_value.values)
    scalars = value.string_value, value.int_value, value.double_value, value.bool_value
    return next((scalar for scalar in scalars if scalar is not None), None)
