"""Between the connector contract's messages and events. Their fields have the same names as the payloads'."""

from datetime import UTC, datetime
from functools import cache
from typing import Any, TypeVar

import msgspec
from google.protobuf.message import DecodeError, Message
from google.protobuf.timestamp_pb2 import Timestamp

from factbus.errors import InvalidError
from factbus.events.admission import admit_event
from factbus.events.catalog import LIVE_TYPES, TYPE_OF_PAYLOAD
from factbus.events.event import Event, decode_payload
from factbus.events.limits import read_json
from factbus.events.payloads import CostSample, EdgeObservation, FindingReport, MetricSample, Observation
from factbus.events.record import Draft, Record
from factbus.events.sender import Sender
from factbus.features.grpc import connector_pb2 as wire
from factbus.features.telemetry.otlp import from_protobuf

M = TypeVar("M", bound=Message)

_PAYLOADS: dict[str, type[Observation]] = {
    "edge": EdgeObservation,
    "cost": CostSample,
    "finding": FindingReport,
    "metric": MetricSample,
}
_ONEOF_OF_TYPE = {TYPE_OF_PAYLOAD[payload]: name for name, payload in _PAYLOADS.items()}

_fields = cache(msgspec.structs.fields)


def parse(kind: type[M], data: bytes) -> M:
    try:
        return from_protobuf.parse(kind, data)
    except DecodeError:
        raise InvalidError(f"The message is no {kind.__name__}.", hint="Build it from connector.proto.") from None


def admit_envelope(data: bytes, sender: Sender) -> Draft:
    envelope = parse(wire.IngestEnvelope, data)
    if not (name := envelope.observation.WhichOneof("payload")):
        raise InvalidError("observation is empty.", field="observation", hint=f"Set one of {', '.join(_PAYLOADS)}.")
    payload = _payload(name, getattr(envelope.observation, name))
    return admit_event(Event.of(payload, tenant=envelope.tenant or None, source=envelope.source or None), sender)


def admit_message(data: bytes, sender: Sender) -> Draft:
    message = parse(wire.Event, data)
    name = message.WhichOneof("payload") or ""
    type = message.type or (TYPE_OF_PAYLOAD[_PAYLOADS[name]] if name in _PAYLOADS else "")
    require_live(type, "type")
    if name != (expected := _ONEOF_OF_TYPE.get(type, "json_payload")):
        raise InvalidError(f"The payload of {type} goes in {expected}.", field="payload")
    event = Event(
        id=message.id or None,
        type=type,
        tenant=message.tenant or None,
        source=message.source or None,
        time=_time(message, "time"),
        payload=_payload(name, getattr(message, name)) if name in _PAYLOADS else read_json(message.json_payload),
    )
    return admit_event(event, sender)


def message_of(record: Record) -> wire.Event:
    header = record.header
    payload: dict[str, Any] = {"json_payload": record.payload}
    if (name := _ONEOF_OF_TYPE.get(record.type)) and record.payload:
        payload = {name: msgspec.structs.asdict(decode_payload(record.type, record.payload))}
    return wire.Event(
        id=header.event_id,
        type=record.type,
        tenant=header.tenant_id,
        source=record.source,
        time=header.event_time,
        **payload,
    )


def require_live(type: str, field: str) -> None:
    if type not in LIVE_TYPES:
        hint = f"They are {', '.join(sorted(LIVE_TYPES))}. The others go by HTTP."
        raise InvalidError(f"{field} must name a live event type.", field=field, hint=hint)


def _payload(name: str, message: Message) -> Observation:
    """Protobuf cannot tell unset from empty, so empty is taken as absent, except for a number that is required."""
    values: dict[str, Any] = {}
    for field in _fields(_PAYLOADS[name]):
        value = getattr(message, field.name)
        if isinstance(value, Timestamp):
            value = _time(message, field.name)
        elif not isinstance(value, str | int):
            value = dict(value) if hasattr(value, "keys") else list(value)
        values[field.name] = value if value or (field.required and value == 0) else None
    return _PAYLOADS[name](**values)


def _time(message: Message, field: str) -> datetime | None:
    stamp: Timestamp = getattr(message, field)
    try:
        return stamp.ToDatetime(UTC) if message.HasField(field) else None
    except (ValueError, OverflowError):
        raise InvalidError(f"{field} is out of range.", field=field, hint="Count its seconds from 1970.") from None
