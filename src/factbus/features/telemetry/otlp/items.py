"""Spans, log records and data points, the same whichever encoding they arrived in."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal, InvalidOperation
from hashlib import sha256
from math import isnan

from msgspec import Struct

from factbus.events.masking import scrub_id
from factbus.features.telemetry.otlp.limits import MAX_ITEM_VALUES

Value = str | int | float | bool | list["Value"] | dict[str, "Value"] | None

SERVER, CLIENT = 2, 3  # kinds of span, as OTLP numbers them
MAX_NAME_CHARS = 200
MAX_AMOUNT = 10**12
# JavaScript cuts long strings between the halves of a surrogate pair, and the log takes no lone half.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class UnusableItemError(Exception):
    """One item of an export is malformed. The text names the fault, never a value."""


class Attributes(Struct, frozen=True):
    """An item's attributes, over those of its resource. Each reader takes the first of its names that is set."""

    own: Mapping[str, Value]
    resource: Mapping[str, Value]

    @classmethod
    def of(cls, value: Value) -> "Attributes":
        """The members of an object, or none if the value is something else."""
        return cls(value if isinstance(value, dict) else {}, {})

    def get(self, name: str) -> Value:
        value = self.own.get(name)
        return self.resource.get(name) if value is None else value

    def text(self, *names: str) -> str | None:
        """A name or an id, on one line of bounded length."""
        own, resource = self.own, self.resource
        for name in names:
            if name in own or name in resource:  # Most names that a reader tries are absent.
                value = self.get(name)
                if isinstance(value, (str, int, float)) and (line := one_line(str(value))):
                    return line
        return None

    def document(self, name: str) -> Value:
        """A structure, whether it was sent as one or as JSON text. None if it was cut short or is too large."""
        value = self.get(name)
        if not isinstance(value, str):
            return value
        if len(value) > MAX_ITEM_VALUES and sum(map(value.count, "[{,")) > 2 * MAX_ITEM_VALUES:
            return None
        try:
            document: Value = json.loads(value)
        except (ValueError, RecursionError):
            return None
        return document

    def within(self, name: str, *path: str) -> "Attributes":
        """The members of an object inside one attribute."""
        return Attributes.of(member(self.document(name), *path))

    def amount(self, *names: str) -> Decimal | None:
        found = self._number(names)
        return as_amount(*found) if found else None

    def count(self, *names: str) -> int | None:
        if (found := self._number(names)) is None:
            return None
        return found[0] if type(found[0]) is int and 0 <= found[0] <= MAX_AMOUNT else round(as_amount(*found))

    def _number(self, names: tuple[str, ...]) -> tuple[Value, str] | None:
        """The first value that is given, and its name."""
        own, resource = self.own, self.resource
        for name in names:
            if name in own or name in resource:
                value = self.get(name)
                # JavaScript libraries write NaN for a count that the provider did not give.
                if value not in (None, "") and not (isinstance(value, float) and isnan(value)):
                    return value, name
        return None


class OtlpSpan(Struct, kw_only=True):
    """Ids are lower-case hex, and empty where there is none."""

    scope: str
    name: str
    kind: int = 0
    trace_id: str
    span_id: str
    parent_id: str
    start_ns: int
    end_ns: int
    failed: bool
    attributes: Attributes


class LogRecord(Struct, kw_only=True):
    scope: str
    name: str
    trace_id: str
    time_ns: int
    body: Value
    attributes: Attributes


class Point(Struct, kw_only=True):
    """One point of a metric. Only the points of sums have a value."""

    name: str
    unit: str
    cumulative: bool
    start_ns: int
    time_ns: int
    value: Value
    attributes: Attributes


Item = OtlpSpan | LogRecord | Point


def as_amount(value: Value, name: str, *, most: int = MAX_AMOUNT) -> Decimal:
    """Some producers send their numbers as strings."""
    try:
        amount = Decimal(str(value))
        if 0 <= amount <= most:
            return amount
    except InvalidOperation:
        pass
    raise UnusableItemError(f"{name} is not a number from 0 to {most:,}")


def as_time(nanoseconds: int) -> datetime:
    if not 0 < nanoseconds < 2**63:
        raise UnusableItemError("the time is missing or out of range")
    return _EPOCH + timedelta(microseconds=nanoseconds // 1000)


def one_line(text: str, max_chars: int = MAX_NAME_CHARS) -> str:
    line = text.strip()
    if not line.isprintable():
        line = _UNPRINTABLE.sub("?", line)
    if len(line) <= max_chars:
        return line
    # Masked first, since half a key matches no rule. The digest keeps two long names apart.
    return f"{scrub_id(line)[: max_chars - 17]}~{sha256(line.encode()).hexdigest()[:16]}"


def member(value: Value, *path: str) -> Value:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def members(value: Value, *path: str) -> list[Value]:
    found = member(value, *path)
    return found if isinstance(found, list) else []
