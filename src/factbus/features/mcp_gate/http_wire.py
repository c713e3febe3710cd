"""The formats of MCP's streamable HTTP: event streams, and the headers that repeat parts of a request."""

import json
import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from typing import Any

from factbus.features.mcp_gate.messages import TOOL_CALL, RpcMessage, as_object

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"

_NAME_FIELDS = {TOOL_CALL: "name", "prompts/get": "name", "resources/read": "uri"}
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class EventStreamParser:
    """Server-sent events. It keeps the last id and the pause asked for, with which a broken stream is resumed."""

    def __init__(self) -> None:
        self.last_id: bytes | None = None
        self.retry_seconds = 1.0
        self.begin()

    def begin(self) -> None:
        """Forget any half of an event that the previous connection left."""
        self._line = bytearray()
        self._data: list[bytes] = []
        self._id = self.last_id
        self._after_return = False

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """The data of each event that this chunk completes."""
        pieces = (chunk.removeprefix(b"\n") if self._after_return else chunk).splitlines(keepends=True)
        self._after_return = chunk.endswith(b"\r")
        for piece in pieces:
            self._line += piece
            if piece.endswith((b"\r", b"\n")):
                line, self._line = bytes(self._line).rstrip(b"\r\n"), bytearray()
                if data := self._take(line):
                    yield data

    def _take(self, line: bytes) -> bytes | None:
        if not line:
            data, self._data, self.last_id = self._data, [], self._id
            return b" ".join(data).strip()
        name, _, value = line.partition(b":")
        if name == b"data":
            self._data.append(value)
        elif name == b"id":
            self._id = value.strip()
        elif name == b"retry" and value.strip().isdigit():
            self.retry_seconds = float(value) / 1000
        return None


def routing_headers(message: RpcMessage, input_schemas: Mapping[str, Any]) -> dict[str, str]:
    """Since the protocol of 2026, a request names its own version, and its headers must agree with its body."""
    if not (message.method and isinstance(version := message.meta.get(VERSION_KEY), str)):
        return {}
    headers = {"MCP-Protocol-Version": version, "Mcp-Method": message.method}
    if message.method in _NAME_FIELDS and isinstance(name := message.params.get(_NAME_FIELDS[message.method]), str):
        headers["Mcp-Name"] = name
        if message.method == TOOL_CALL:
            headers |= _argument_headers(input_schemas.get(name), message.params.get("arguments"))
    return {name: _header_value(text) for name, text in headers.items()}


def _argument_headers(schema: object, value: object) -> Iterator[tuple[str, str]]:
    name = as_object(schema).get("x-mcp-header")
    if isinstance(name, str) and HEADER_NAME.fullmatch(name) and isinstance(value, str | int | float):
        yield f"Mcp-Param-{name}", value if isinstance(value, str) else json.dumps(value)
    for key, inner in as_object(as_object(schema).get("properties")).items():
        yield from _argument_headers(inner, as_object(value).get(key))


def _header_value(text: str) -> str:
    if text.isascii() and text.isprintable() and text == text.strip() and not text.startswith("=?base64?"):
        return text
    return f"=?base64?{b64encode(text.encode(errors='replace')).decode()}?="
