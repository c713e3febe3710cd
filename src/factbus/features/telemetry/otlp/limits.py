"""Counting what an export holds before it is parsed.

A limit on bytes is not enough: an empty message takes two bytes on the wire and about a hundred in memory, and
millions of them compress to a few kilobytes. An attribute is two messages and two scalars in either encoding.
"""

from collections.abc import Iterator, Sized
from functools import cache

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError, Message

from factbus.errors import TooLargeError
from factbus.store.giving_way import giving_way

MAX_EXPORT_BYTES = 64 * 2**20  # after decompression, as the specification recommends
MAX_ITEMS = 250_000
MAX_VALUES = 2_000_000  # of nested messages, and of scalars
MAX_ITEM_BYTES = 16 * 2**20
MAX_ITEM_VALUES = 250_000  # of either kind, in one span, log record, metric, resource or scope
MAX_RESOURCE_BYTES = 2**20

_VARINT, _LENGTH_DELIMITED = 0, 2  # protobuf's wire types
_WIDTHS = {1: 8, 5: 4}  # of the fixed wire types
_MAX_DEPTH = 100  # as in protobuf's own parser
_JSON_STEP_BYTES = 2**14

_Fields = dict[int, tuple[Descriptor | None, bool]]
_HINT = "Lower the exporter's batch size, or its limits on attributes and events."


def check_item_count(items: int) -> None:
    if items > MAX_ITEMS:
        raise TooLargeError(f"The export has over {MAX_ITEMS:,} items.", hint=_HINT)


def check_value_count(values: int, limit: int) -> None:
    if values > limit:
        what = "One item" if limit == MAX_ITEM_VALUES else "The request"
        raise TooLargeError(f"{what} has over {limit:,} values, such as attributes and events.", hint=_HINT)


def check_item_size(item: Sized) -> None:
    if len(item) > MAX_ITEM_BYTES:
        raise TooLargeError(f"One item takes over {MAX_ITEM_BYTES >> 20} MiB.", hint=_HINT)


def check_json(body: bytes, limit: int = MAX_VALUES) -> None:
    """Outside strings, each opening bracket starts an object or an array, and each comma one more value."""

    def count(mark: bytes) -> int:  # in steps, since each holds up every other thread
        return sum(body.count(mark, at, at + _JSON_STEP_BYTES) for at in _steps(body))

    if len(body) <= limit or max(count(b"{") + count(b"["), count(b",")) <= limit:
        return
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in body else body
    messages = scalars = quotes = 0
    for start in _steps(unescaped):
        parts = unescaped[start : start + _JSON_STEP_BYTES].split(b'"')
        outside = b"".join(parts[quotes % 2 :: 2])
        quotes += len(parts) - 1
        messages += outside.count(b"{") + outside.count(b"[")
        scalars += outside.count(b",")
        check_value_count(max(messages, scalars), limit)


def _steps(body: bytes) -> Iterator[int]:
    return giving_way(range(0, len(body), _JSON_STEP_BYTES))


def check_protobuf(body: bytes, kind: type[Message], limit: int = MAX_VALUES) -> None:
    """Raises `DecodeError` if the body's fields cannot be told apart."""
    if len(body) <= 2 * MAX_ITEM_VALUES:  # too short to take much memory
        return
    messages = scalars = position = 0
    end, fields = len(body), _fields_by_number(kind.DESCRIPTOR)
    outer: list[tuple[int, _Fields]] = []  # the end and the fields of each message around this one
    while position < len(body) and messages <= limit and scalars <= limit:
        while position >= end:
            end, fields = outer.pop()
        tag, position = _varint(body, position)
        if (wire_type := tag & 7) != _LENGTH_DELIMITED:
            position = _varint(body, position)[1] if wire_type == _VARINT else position + _WIDTHS.get(wire_type, 0)
            scalars += 1
            continue
        length, position = _varint(body, position)
        inner, is_packed = fields.get(tag >> 3, (None, False))
        if position + length > end or len(outer) > _MAX_DEPTH:
            raise DecodeError
        if inner:
            outer.append((end, fields))
            end, fields = position + length, _fields_by_number(inner)
            messages += 1
        else:
            position += length
            scalars += length + 1 if is_packed else 1
    check_value_count(max(messages, scalars), limit)


def message_fields(message: bytes, start: int, end: int) -> Iterator[tuple[int, int, int]]:
    """The number, start and end of each field of the message that lies there. A scalar's number is given as 0."""
    while start < end:
        tag, start = _varint(message, start)
        if (wire_type := tag & 7) == _LENGTH_DELIMITED:
            length, start = _varint(message, start)
        elif wire_type == _VARINT:
            length = _varint(message, start)[1] - start
        else:
            length = _WIDTHS.get(wire_type, end)
        if tag < 8 or start + length > end:
            raise DecodeError
        yield tag >> 3 if wire_type == _LENGTH_DELIMITED else 0, start, start + length
        start += length


@cache
def _fields_by_number(message: Descriptor) -> _Fields:
    """Each field's message type, and whether it is a list of numbers as short as one byte."""
    return {
        field.number: (field.message_type, field.is_repeated and field.type == FieldDescriptor.TYPE_UINT64)
        for field in message.fields
    }


def _varint(body: bytes, position: int) -> tuple[int, int]:
    """The number that starts here, and the position after it."""
    if position < len(body) and (first := body[position]) < 0x80:
        return first, position + 1
    number = 0
    for index, byte in enumerate(body[position : position + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, position + index + 1
    raise DecodeError
