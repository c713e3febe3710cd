"""Counting what an export holds before it is parsed.

A limit on bytes is not enough: an empty message takes two bytes on the wire and about a hundred in memory, and
millions of them compress to a few kilobytes. An attribute is two messages and two scalars in either encoding.
"""

from functools import cache

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError, Message

from factbus.errors import TooLargeError

MAX_EXPORT_BYTES = 64 * 2**20  # after decompression, as the specification recommends
MAX_ITEMS = 250_000
MAX_MESSAGES = MAX_SCALARS = 2_000_000

_ITEM_FIELDS = ("spans", "log_records", "data_points")
_VARINT, _LENGTH_DELIMITED = 0, 2  # protobuf's wire types
_WIDTHS = {1: 8, 5: 4}  # of the fixed wire types
_MAX_DEPTH = 100  # as in protobuf's own parser
_JSON_STEP_BYTES = 2**20

_Fields = dict[int, tuple[Descriptor | None, bool, bool]]


def check_counts(*, items: int = 0, messages: int = 0, scalars: int = 0) -> None:
    hint = "Lower the exporter's batch size."
    if items > MAX_ITEMS:
        raise TooLargeError(f"The export has over {MAX_ITEMS:,} items.", hint=hint)
    if messages > MAX_MESSAGES or scalars > MAX_SCALARS:
        raise TooLargeError(f"The request has over {MAX_MESSAGES:,} values, such as attributes and events.", hint=hint)


def check_json(body: bytes) -> None:
    """Outside strings, each opening bracket starts an object or an array, and each comma one more value."""
    if len(body) <= MAX_MESSAGES:
        return
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    messages = scalars = quotes = 0
    for start in range(0, len(unescaped), _JSON_STEP_BYTES):
        parts = unescaped[start : start + _JSON_STEP_BYTES].split(b'"')
        outside = b"".join(parts[quotes % 2 :: 2])
        quotes += len(parts) - 1
        messages += outside.count(b"{") + outside.count(b"[")
        scalars += outside.count(b",")
        check_counts(messages=messages, scalars=scalars)


def check_protobuf(body: bytes, kind: type[Message]) -> None:
    """Raises `DecodeError` if the body's fields cannot be told apart."""
    if len(body) <= 2 * MAX_ITEMS:  # too short to be over any limit
        return
    items = messages = scalars = position = 0
    end, fields = len(body), _fields_by_number(kind.DESCRIPTOR)
    outer: list[tuple[int, _Fields]] = []  # the end and the fields of each message around this one
    while position < len(body) and items <= MAX_ITEMS and messages <= MAX_MESSAGES and scalars <= MAX_SCALARS:
        while position >= end:
            end, fields = outer.pop()
        tag, position = _varint(body, position)
        if (wire_type := tag & 7) != _LENGTH_DELIMITED:
            position = _varint(body, position)[1] if wire_type == _VARINT else position + _WIDTHS.get(wire_type, 0)
            scalars += 1
            continue
        length, position = _varint(body, position)
        inner, is_item, is_packed = fields.get(tag >> 3, (None, False, False))
        if position + length > end or len(outer) > _MAX_DEPTH:
            raise DecodeError
        if inner:
            outer.append((end, fields))
            end, fields = position + length, _fields_by_number(inner)
            items, messages = items + is_item, messages + 1
        else:
            position += length
            scalars += length + 1 if is_packed else 1
    check_counts(items=items, messages=messages, scalars=scalars)


@cache
def _fields_by_number(message: Descriptor) -> _Fields:
    """Each field's message type, whether it is an item, and whether it is a list of numbers as short as one byte."""
    return {
        field.number: (
            field.message_type,
            field.name in _ITEM_FIELDS,
            field.is_repeated and field.type == FieldDescriptor.TYPE_UINT64,
        )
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
