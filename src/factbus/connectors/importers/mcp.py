"""MCP tool listings: what a server says that its tools do. A listing is never counted as an access."""

from collections.abc import Iterator
from datetime import UTC, datetime
from glob import escape
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from factbus.connectors.importers.files import name_beside
from factbus.connectors.importers.importer import Importer, Skipped, event_id
from factbus.errors import InvalidError
from factbus.events.event import Event
from factbus.events.payloads import EdgeObservation

SOURCE = "mcp"


class _Hints(Struct, rename="camel"):
    read_only_hint: bool | None = None
    destructive_hint: bool | None = None
    idempotent_hint: bool | None = None
    open_world_hint: bool | None = None

    @property
    def mode(self) -> Literal["read", "readwrite", "unknown"]:
        return "read" if self.read_only_hint else "unknown" if self == _Hints() else "readwrite"

    @property
    def labels(self) -> dict[str, str]:
        """The hints with the protocol's defaults filled in, which assume the worst."""
        hints = {
            "destructive": not self.read_only_hint and self.destructive_hint is not False,
            "idempotent": bool(self.idempotent_hint),
            "open_world": self.open_world_hint is not False,
        }
        return {name: str(holds).lower() for name, holds in hints.items()}


class _Tool(Struct):
    name: Annotated[str, Meta(min_length=1)]
    annotations: _Hints | None = None


class McpListings(Importer):
    _server: str | None = None

    def convert(self, record: dict[str, Any]) -> Iterator[Event | Skipped | InvalidError]:
        self._server = _server_in(record) or self._server
        if "tools" not in (result := _result(record)):
            yield Skipped("not a reply to tools/list")
            return
        if not isinstance(result["tools"], list):
            raise InvalidError("`tools` is not a list.")
        server = self.options.server or self._server or self._server_beside()
        for number, tool in enumerate(result["tools"], 1):
            try:
                yield self._declaration(server, msgspec.convert(tool, _Tool))
            except msgspec.ValidationError as error:
                yield InvalidError(f"Tool {number} of the listing: {error}.")

    def _declaration(self, server: str, tool: _Tool) -> Event:
        hints, origin = tool.annotations or _Hints(), self.options.origin or server
        edge = EdgeObservation(
            origin_kind="agent",
            origin_ref=origin,
            resource_kind="mcp.tool",
            resource_ref=f"{server}/{tool.name}",
            mode=hints.mode,
            source="mcp_annotation",
            confidence="approximate",
            tool_ref=tool.name,
            observed_at=datetime.now(UTC),
            labels=hints.labels,
        )
        return Event.of(edge, id=event_id(SOURCE, origin, server, tool.name, hints.mode, hints.labels), source=SOURCE)

    def _server_beside(self) -> str:
        handshakes = self.path.parent.glob(f"{escape(self.path.name.partition('.')[0])}.init*")
        if server := name_beside(self.path, [*self.options.paths, *handshakes], _server_in):
            return server
        raise InvalidError(
            "Nothing says which server this listing is from.",
            hint="Name it with --server, or import its reply to `initialize` together with it.",
        )


def _result(message: dict[str, Any]) -> dict[str, Any]:
    return result if isinstance(result := message.get("result"), dict) else message


def _server_in(message: dict[str, Any]) -> str | None:
    match _result(message):
        case {"serverInfo": {"name": str(name)}} | {
            "_meta": {"io.modelcontextprotocol/serverInfo": {"name": str(name)}}
        }:
            return name
    return None
