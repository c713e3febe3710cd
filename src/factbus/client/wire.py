"""Encoding a caller's event as the JSON that the server takes, with an id wherever a resend needs one."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec

from factbus.errors import InvalidError
from factbus.events.catalog import CATALOG
from factbus.events.event import Event
from factbus.events.normalising import fold
from factbus.events.payloads import Payload
from factbus.events.submission import LONG_NAMES, SHORT_NAMES
from factbus.ids import new_id

Publishable = Payload | Event | Mapping[str, Any]

_SELF_TIMED = frozenset(name for name, entry in CATALOG.items() if entry.payloads[0].time_field)


class Envelope:
    """An event as plain JSON, in the short form or the long one."""

    def __init__(self, members: dict[str, Any]) -> None:
        self._members = members
        self._names = SHORT_NAMES if members.get("schema_version") is None else LONG_NAMES

    @property
    def id(self) -> Any:
        given = self._get(self._names.id)
        return None if given == "" else given

    @property
    def has_time(self) -> bool:
        return self._get(self._names.time) is not None or str(self._get(self._names.type)) in _SELF_TIMED

    def stamp(self, id: str, time: datetime | None = None) -> None:
        """Give it this id and time, unless it has its own."""
        if self.id is None:
            others = {name: value for name, value in self._members.items() if fold(name) != fold(self._names.id)}
            self._members = others | {self._names.id: id}
        if time and not self.has_time:
            self._members = self._members | {self._names.time: time.isoformat()}

    def encode(self) -> bytes:
        try:
            # Not msgspec, which would quietly turn NaN into null.
            return json.dumps(self._members, allow_nan=False, ensure_ascii=False, separators=(",", ":")).encode()
        except ValueError as error:
            raise InvalidError("An event cannot hold NaN, an infinity or half a surrogate pair.") from error

    def _get(self, name: str) -> Any:
        wanted = fold(name)
        return next((value for key, value in self._members.items() if value is not None and fold(key) == wanted), None)


def envelope_of(event: Publishable) -> Envelope:
    if isinstance(event, Payload):
        event = Event.of(event)
    if not isinstance(event, Event | Mapping):
        raise InvalidError(
            f"A {type(event).__name__} is not an event.", hint="Pass a payload such as CostSample, an Event or a dict."
        )
    return Envelope(as_plain(event if isinstance(event, Event) else dict(event)))


def as_plain(value: object) -> Any:
    try:
        return msgspec.to_builtins(value, str_keys=True, enc_hook=_plain_text)
    except (TypeError, RecursionError) as error:
        raise InvalidError(f"This event cannot be written as JSON: {error}.") from error


def _plain_text(value: object) -> str:
    """msgspec takes no subclass of str, and the id that `emit` returns is one."""
    if not isinstance(value, str):
        raise TypeError(f"it holds a {type(value).__name__}")
    return str(value)


def repeatable(event: Publishable) -> bytes:
    """For sending now. An event with a time needs no id: the server derives one from its content."""
    envelope = envelope_of(event)
    if not envelope.has_time:
        envelope.stamp(new_id())
    return envelope.encode()


def stamped(event: Publishable) -> tuple[str, bytes]:
    """For sending later, when its arrival will say nothing of when it happened. Returns its id too."""
    envelope = envelope_of(event)
    # An event that brings its own id may be handed to us again, and must then come out the same.
    envelope.stamp(new_id(), datetime.now(UTC) if envelope.id is None else None)
    return str(envelope.id), envelope.encode()
