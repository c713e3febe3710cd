"""JSON-RPC messages as the gate reads and writes them.

The server is sent the client's own bytes, so the gate takes only bytes that every parser reads alike:

- A line is one JSON value in UTF-8, with no key repeated in any object.
- A field that says what is called has its exact spelling. Go's parser would take `Method` for `method`.
- A carriage return becomes a space. Python's text streams would start a new message at one.
"""

import json
from dataclasses import dataclass
from typing import Any, TypeGuard

import msgspec

MAX_MESSAGE_BYTES = 128 * 2**20
MAX_TOOL_NAME = 128
TOOL_CALL = "tools/call"
CANCELLED = "notifications/cancelled"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
INVALID_PARAMS = -32602
SERVER_ERROR = -32000

RpcId = str | int | float

_LINE_BREAKS_TO_SPACES = bytes.maketrans(b"\r\n", b"  ")


class UnclearMessageError(ValueError):
    """A line from the client that is not passed on. `id` is that of its request, if one can be told."""

    def __init__(self, code: int, problem: str, id: RpcId | None = None) -> None:
        super().__init__(problem)
        self.code = code
        self.id = id


@dataclass(frozen=True)
class RpcMessage:
    """A request, notification or response, with the bytes that it came as."""

    raw: bytes
    fields: dict[str, Any]

    @property
    def method(self) -> str | None:
        return method if isinstance(method := self.fields.get("method"), str) else None

    @property
    def id(self) -> RpcId | None:
        return as_id(self.fields.get("id"))

    @property
    def is_request(self) -> bool:
        return self.method is not None and self.id is not None

    @property
    def params(self) -> dict[str, Any]:
        return as_object(self.fields.get("params"))

    @property
    def meta(self) -> dict[str, Any]:
        return as_object(self.params.get("_meta"))

    @property
    def result(self) -> dict[str, Any]:
        return as_object(self.fields.get("result"))


def as_id(value: object) -> RpcId | None:
    return value if isinstance(value, str | int | float) and not isinstance(value, bool) else None


def as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def is_tool_name(value: object) -> TypeGuard[str]:
    """Without space around it, which a server might trim after the rules had failed to match."""
    return isinstance(value, str) and 0 < len(value) <= MAX_TOOL_NAME and value.isprintable() and value == value.strip()


def on_one_line(raw: bytes) -> bytes:
    """JSON has line breaks only between its tokens, where a space means the same."""
    return raw.strip().translate(_LINE_BREAKS_TO_SPACES)


def read_from_client(line: bytes) -> list[RpcMessage]:
    """The line's message, or each message of its batch. Raises `UnclearMessageError`."""
    raw = on_one_line(line)
    try:
        value = json.loads(raw.decode(), object_pairs_hook=_without_repeats, parse_constant=_refuse_constant)
        parts = msgspec.json.decode(raw, type=list[msgspec.Raw]) if isinstance(value, list) else None
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        ids = [message.id for message in read_leniently(raw) if message.is_request]
        problem = str(error) if isinstance(error, UnclearMessageError) else "The line is not JSON in UTF-8."
        raise UnclearMessageError(PARSE_ERROR, problem, ids[0] if ids else None) from None
    if not parts:
        return [_checked(raw, value)]
    return [_checked(bytes(part), fields) for part, fields in zip(parts, value, strict=True)]


def read_leniently(raw: bytes) -> list[RpcMessage]:
    """Whatever messages can be made out. What the server writes is passed on even if none can."""
    try:
        value = json.loads(raw.decode(errors="replace"))
    except (ValueError, RecursionError):
        return []
    return [RpcMessage(raw, each) for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


def error_answer(id: RpcId | None, code: int, text: str) -> bytes:
    return _encode(id=id, error={"code": code, "message": text})


def tool_error_answer(request: RpcMessage, text: str) -> bytes:
    """An answer that the model can read. A client that asked for a task expects one, or else an error."""
    if request.params.get("task") is not None:
        return error_answer(request.id, SERVER_ERROR, text)
    result = {"content": [{"type": "text", "text": text}], "isError": True, "resultType": "complete"}
    return _encode(id=request.id, result=result)


def progress_notice(token: RpcId, progress: float, text: str) -> bytes:
    params = {"progressToken": token, "progress": progress, "message": text}
    return _encode(method="notifications/progress", params=params)


def _encode(**fields: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **fields}).encode()


def _checked(raw: bytes, fields: object) -> RpcMessage:
    if not isinstance(fields, dict):
        raise UnclearMessageError(INVALID_REQUEST, "A message must be a JSON object.")
    message = RpcMessage(raw, fields)
    if "method" in fields and message.method is None:
        raise UnclearMessageError(INVALID_REQUEST, "`method` must be a string.", message.id)
    _check_spelling(message, fields, {"id", "method", "params"})
    if message.method == TOOL_CALL:
        _check_spelling(message, message.params, {"name", "arguments"})
    return message


def _check_spelling(message: RpcMessage, fields: dict[str, Any], names: set[str]) -> None:
    for key in fields.keys() - names:
        if (name := key.casefold()) in names:
            raise UnclearMessageError(INVALID_REQUEST, f"Write the field `{name}` in lower case.", message.id)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise UnclearMessageError(PARSE_ERROR, "An object repeats a key. Give each key once.")
    return fields


def _refuse_constant(name: str) -> None:
    raise UnclearMessageError(PARSE_ERROR, f"{name} is not JSON. Send a number or a string.")
