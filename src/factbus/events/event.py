"""The event as producers and consumers hold it, and as it travels in a webhook's body."""

from datetime import datetime
from functools import cache
from typing import Any, Self

import msgspec
from msgspec import Raw, Struct, field

from factbus.errors import InvalidError
from factbus.events.catalog import CATALOG, TYPE_OF_PAYLOAD
from factbus.events.payloads import Payload
from factbus.events.record import NO_CONTEXT, Context, Record

_WITHOUT_CONTEXT = frozenset(name for name, entry in CATALOG.items() if not entry.has_context)


class Event(Struct, frozen=True, omit_defaults=True, kw_only=True, rename="pascal"):
    """One fact. `payload` is the type's class from `factbus.events.payloads`, or plain JSON if it has none.

    The server fills in what a producer leaves out, and `seq` is the event's place in its tenant's log.
    """

    id: str | None = field(default=None, name="ID")
    type: str
    tenant: str | None = None
    source: str | None = None
    time: datetime | None = None
    seq: int | None = None
    payload: Any
    payload_version: str | None = None
    context: Context | None = None

    @classmethod
    def of(
        cls,
        payload: Payload,
        *,
        id: str | None = None,
        tenant: str | None = None,
        source: str | None = None,
        time: datetime | None = None,
        context: Context | None = None,
    ) -> Self:
        """The event for a payload that belongs to one type only, as a `CostSample` does."""
        name = TYPE_OF_PAYLOAD.get(type(payload))
        if name is None:
            raise InvalidError(
                f"A {type(payload).__name__} does not say which type of event it is.",
                field="Type",
                hint="Wrap it: Event(type=..., payload=...).",
            )
        return cls(id=id, type=name, tenant=tenant, source=source, time=time, payload=payload, context=context)


class _Undecoded(Event, frozen=True, kw_only=True):
    payload: Raw


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(_Undecoded).decode


def envelope(record: Record) -> bytes:
    """A record as a webhook's body, around the very payload bytes that were sealed."""
    return _encode(_event(record, Raw(record.payload or b"null")))


def event_of(record: Record) -> Event:
    """A record as a consumer sees it. The payload is None once it has expired or been erased."""
    return _event(record, decode_payload(record.type, record.payload or b"null"))


def decode_event(body: bytes | str | Raw) -> Event:
    """Read a webhook's body. Types and fields that this version does not know are no error."""
    try:
        event = _decode(body)
        payload = decode_payload(event.type, event.payload)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidError(f"This is not an event: {error}.") from None
    return Event(**msgspec.structs.asdict(event) | {"payload": payload})


def decode_payload(type: str, payload: bytes | Raw) -> Any:
    """The payload as its type's class, or as plain JSON if it fits none that this version knows."""
    for decoder in _decoders(type) if type in CATALOG else ():
        try:
            return decoder.decode(payload)
        except msgspec.ValidationError:
            continue
    return msgspec.json.decode(payload)


@cache
def _decoders(type: str) -> list[msgspec.json.Decoder[Any]]:
    return [msgspec.json.Decoder(payload) for payload in CATALOG[type].payloads]


def _event(record: Record, payload: Any) -> Event:
    header = record.header
    plain = header.event_type in _WITHOUT_CONTEXT
    return Event(
        id=header.event_id,
        type=header.event_type,
        tenant=header.tenant_id,
        source=header.source.service,
        time=header.event_time,
        seq=header.sequence,
        payload=payload,
        payload_version=None if plain else header.payload_version,
        context=None if plain or header.context == NO_CONTEXT else header.context,
    )
