"""Reading OTLP's JSON encoding, whose ids are hex: protobuf's own JSON parser would take them for base64."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from factbus.features.telemetry.otlp.items import CLIENT, SERVER, Attributes, LogRecord, OtlpSpan, Point, Value
from factbus.features.telemetry.otlp.limits import check_counts, check_json

_KINDS = {"SPAN_KIND_SERVER": SERVER, "SPAN_KIND_CLIENT": CLIENT}
_ERROR = (2, "STATUS_CODE_ERROR")
_CUMULATIVE = (2, "AGGREGATION_TEMPORALITY_CUMULATIVE")
_ITEM_LISTS = frozenset(("spans", "logRecords", "dataPoints"))
_EMPTY: dict[str, Any] = {}  # shared, as an export may hold millions


class _Message(Struct, rename="camel", frozen=True, gc=False):
    """Defaults are shared, so that an empty message takes little memory."""


class _Array(_Message, frozen=True):
    values: Sequence["_AnyValue"] = ()


class _Pairs(_Message, frozen=True):
    values: Sequence["_Pair"] = ()


class _AnyValue(_Message, frozen=True):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    array_value: _Array | None = None
    kvlist_value: _Pairs | None = None


class _Pair(_Message, frozen=True):
    key: str = ""
    value: _AnyValue | None = None


class _Attributed(_Message, frozen=True):
    attributes: Sequence[_Pair] = ()


class _Status(_Message, frozen=True):
    code: int | str = 0


class _Span(_Attributed, frozen=True):
    name: str = ""
    kind: int | str = 0
    trace_id: str = ""
    span_id: str = ""
    parent_span_id: str = ""
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    status: _Status = _Status()


class _LogRecord(_Attributed, frozen=True):
    event_name: str = ""
    trace_id: str = ""
    time_unix_nano: int = 0
    observed_time_unix_nano: int = 0
    body: _AnyValue | None = None


class _Point(_Attributed, frozen=True):
    start_time_unix_nano: int = 0
    time_unix_nano: int = 0
    as_int: int | None = None
    as_double: float | None = None


class _Data(_Message, frozen=True):
    data_points: Sequence[_Point] = ()
    aggregation_temporality: int | str = 0


class _Metric(_Message, frozen=True):
    name: str = ""
    unit: str = ""
    sum: _Data | None = None
    gauge: _Data | None = None
    histogram: _Data | None = None
    exponential_histogram: _Data | None = None
    summary: _Data | None = None


class _Scope(_Message, frozen=True):
    name: str = ""


class _Scoped(_Message, frozen=True):
    scope: _Scope = _Scope()
    spans: Sequence[_Span] = ()
    log_records: Sequence[_LogRecord] = ()
    metrics: Sequence[_Metric] = ()


class _Group(_Message, frozen=True):
    resource: _Attributed = _Attributed()
    scope_spans: Sequence[_Scoped] = ()
    scope_logs: Sequence[_Scoped] = ()
    scope_metrics: Sequence[_Scoped] = ()


class _Export(_Message, frozen=True):
    resource_spans: Sequence[_Group] = ()
    resource_logs: Sequence[_Group] = ()
    resource_metrics: Sequence[_Group] = ()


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
    check_json(body)
    items = 0

    def read_object(members: dict[str, Any]) -> dict[str, Any]:
        nonlocal items
        if not _ITEM_LISTS.isdisjoint(members):
            items += sum(len(it) for it in map(members.get, _ITEM_LISTS) if isinstance(it, list))
            check_counts(items=items)
        return {name: value for name, value in members.items() if value is not None} or _EMPTY

    # msgspec's parser would refuse a whole export for one lone surrogate, in a prompt that we do not even read.
    document = json.loads(body.decode("utf-8-sig", "surrogatepass"), object_hook=read_object)
    return msgspec.convert(document, _Export, strict=False)


def _values(pairs: Sequence[_Pair]) -> dict[str, Value]:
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
