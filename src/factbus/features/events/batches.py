"""Cutting a request's body into events without parsing them, so that a bad one cannot spoil its neighbours."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import msgspec
from msgspec import Raw

from factbus.errors import InvalidError, TooLargeError
from factbus.events.limits import MAX_BODY_BYTES, MAX_EVENTS

# Past this many commas or brackets, a body could take gigabytes or many seconds merely to be counted.
_MAX_MARKS = 1_000_000
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_NEXT_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|%b)*+([\[\]{}])' % _STRING, re.DOTALL)
_NEXT_BRACKET_OR_COMMA = re.compile(rb'(?:[^"\[\]{},]++|%b)*+([\[\]{},])' % _STRING, re.DOTALL)
_LINE = re.compile(rb"\S.*")
_decode_array = msgspec.json.Decoder(list[Raw]).decode


def split_body(body: bytes, *, ndjson: bool) -> tuple[list[bytes | Raw], bool]:
    """The events in a body, and whether it was one bare event rather than a batch."""
    if len(body) > MAX_BODY_BYTES:
        raise TooLargeError(f"A request may take {MAX_BODY_BYTES >> 20} MiB.", hint="Send smaller batches.")
    body = body.removeprefix(BOM_UTF8).strip()
    if not body:
        raise InvalidError("The request has no body.", hint="Send an event, or an array of events.")
    if not ndjson and not body.startswith(b"["):
        return [body], True
    found = (line[0] for line in _LINE.finditer(body)) if ndjson else _elements(body)
    items = list(islice(found, MAX_EVENTS + 1))
    if len(items) > MAX_EVENTS:
        raise TooLargeError(f"A request may hold {MAX_EVENTS:,} events.", hint="Send smaller batches.")
    return items, False


def _elements(array: bytes) -> Iterator[bytes | Raw]:
    if len(array) < _MAX_MARKS or array.count(b",") < _MAX_MARKS:
        with suppress(msgspec.DecodeError, RecursionError):
            return iter(_decode_array(array))
    return _scan(array)


def _scan(array: bytes) -> Iterator[bytes]:
    """Find the elements by quotes and brackets alone, whatever is wrong inside them."""
    start = position = depth = 1
    for _ in range(_MAX_MARKS):
        mark = (_NEXT_BRACKET_OR_COMMA if depth == 1 else _NEXT_BRACKET).match(array, position)
        if mark is None:
            break
        position = mark.end()
        if mark[1] in b"[{":
            depth += 1
        elif depth > 1:
            depth -= 1
        elif mark[1] == b",":
            yield array[start : position - 1]
            start = position
        elif mark[1] == b"]" and position == len(array):
            yield array[start:-1]
            return
        else:
            break
    else:
        raise TooLargeError(f"A request may hold {_MAX_MARKS:,} brackets.", hint="Send smaller or flatter events.")
    raise InvalidError(
        "The body is not a JSON array whose events can be told apart.",
        code="malformed_json",
        hint="Check that it is complete, and that its quotes and brackets match.",
    )
