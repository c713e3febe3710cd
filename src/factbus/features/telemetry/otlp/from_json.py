"""Reading OTLP's JSON encoding, whose ids are hex: protobuf's own JSON parser would take them for base64."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from factbus.features.telemetry.otlp import limits
from factbus.features.telemetry.otlp.items import CLIENT, SERVER, Attributes, Item, LogRecord, OtlpSpan, Point, Value
from factbus.features.telemetry.otlp.parts import ItemGroup

Parsed = TypeVar("Parsed")

_KINDS = {"SPAN_KIND_SERVER": SERVER, "SPAN_KIND_CLIENT": CLIENT}
_ERROR = (2, "STATUS_CODE_ERROR")
_CUMULATIVE = (2, "AGGREGATION_TEMPORALITY_CUMULATIVE")
_LISTS = {
    "traces": ("resource_spans", "scope_spans", "spans"),
    "logs": ("resource_logs", "scope_logs", "log_records"),
    "metrics": ("resource_metrics", "scope_metrics", "metrics"),
}
_NOT_FINITE = re.compile(rb'("(?:doubleValue|asDouble|sum|min|max)": ?)(NaN|-?Infinity)')
# Stand-ins for the start of an escaped surrogate. msgspec passes over them, and no UTF-8 text holds them.
_HIDDEN = {b"\\ud": b"\\/\xff", b"\\uD": b"\\/\xfe"}
_EMPTY: dict[str, Any] = {}  # shared, as an item may hold very many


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
    scope: Raw = Raw()
    spans: list[Raw] | None = None
    log_records: list[Raw] | None = None
    metrics: list[Raw] | None = None


class _Group(_Message, frozen=True):
    resource: Raw = Raw()
    scope_spans: list[_Scoped] | None = None
    scope_logs: list[_Scoped] | None = None
    scope_metrics: list[_Scoped] | None = None


class _Export(_Message, frozen=True):
    resource_spans: list[_Group] | None = None
    resource_logs: list[_Group] | None = None
    resource_metrics: list[_Group] | None = None


def split(body: bytes, signal: str) -> Iterator[ItemGroup]:
    limits.check_json(body)
    body = body.removeprefix(BOM_UTF8)
    try:
        export = msgspec.json.decode(body, type=_Export)
    except msgspec.DecodeError:
        # It would refuse a whole export for one lone surrogate, in a prompt that we do not even read.
        body = _NOT_FINITE.sub(rb'\1"\2"', body)
        for escape, stand_in in _HIDDEN.items():
            body = body.replace(escape, stand_in)
        export = msgspec.json.decode(body, type=_Export)
    (groups, scopes, members), items_seen = _LISTS[signal], 0
    for group in _listed(export, groups):
        resource = bytes(_checked(group.resource))
        for scoped in _listed(group, scopes):
            if items := _listed(scoped, members):
                limits.check_item_count(items_seen := items_seen + len(items))
                yield ItemGroup(resource, bytes(_checked(scoped.scope)), list(map(_checked, items)))


def _listed(message: _Message, name: str) -> Sequence[Any]:
    limits.check_item_count(len(members := getattr(message, name) or ()))
    return members


def _checked(message: Raw) -> Raw:
    limits.check_item_size(message)
    if len(message) > limits.MAX_ITEM_VALUES:
        limits.check_json(bytes(message), limits.MAX_ITEM_VALUES)
    return message


def read_resource(resource: bytes) -> dict[str, Value]:
    return _values(_parse(_Attributed, resource).attributes)


def read_scope(scope: bytes) -> str:
    return _parse(_Scope, scope).name


def read_span(item: bytes | Raw, scope: str, resource: dict[str, Value]) -> Iterator[Item]:
    span = _parse(_Span, item)
    yield OtlpSpan(
        scope=scope,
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


def read_log_record(item: bytes | Raw, scope: str, resource: dict[str, Value]) -> Iterator[Item]:
    record = _parse(_LogRecord, item)
    yield LogRecord(
        scope=scope,
        name=record.event_name,
        trace_id=record.trace_id.lower(),
        time_ns=record.time_unix_nano or record.observed_time_unix_nano,
        body=_value(record.body),
        attributes=Attributes(_values(record.attributes), resource),
    )


def read_metric(item: bytes | Raw, scope: str, resource: dict[str, Value]) -> Iterator[Item]:
    metric = _parse(_Metric, item)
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


def _parse(kind: type[Parsed], message: bytes | Raw) -> Parsed:
    with suppress(msgspec.DecodeError, UnicodeError):
        return msgspec.json.decode(message or b"{}", type=kind, strict=False)
    # Slower, and takes nulls and lone surrogates.
    message = bytes(message)
    for escape, stand_in in _HIDDEN.items():
        message = message.replace(stand_in, escape)
    document = json.loads(message.decode(errors="surrogatepass"), object_hook=_without_nulls)
    return msgspec.convert(_EMPTY if document is None else document, kind, strict=False)


def _without_nulls(members: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in members.items() if value is not None} or _EMPTY


def _values(pairs: Sequence[_Pair]) -> dict[str, Value]:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value: _AnyValue | None) -> Value:
    if value is None:
        return None
    if value.string_value:
        return value.string_value
    if value.array_value:
        return [_value(member) for member in value.array_value.values]
    if value.kvlist_value:
        return _values(value.kvlist_value.values)
    scalars = value.string_value, value.int_value, value.double_value, value.bool_value
    return next((scalar for scalar in scalars if scalar is not None), None)
