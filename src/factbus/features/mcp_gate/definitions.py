"""What a server says of its tools: their annotations as declarations, and a finding when a definition changes.

The digests of the definitions last seen are in a file, so that a change between two sessions is noticed too.
"""

import logging
import os
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec
import platformdirs

from factbus.client.digests import digest
from factbus.connectors.importers.importer import Options
from factbus.connectors.importers.mcp import McpListings
from factbus.events.event import Event
from factbus.events.payloads import FindingReport, Payload
from factbus.features.mcp_gate.evidence import GateRun
from factbus.features.mcp_gate.messages import as_object, is_tool_name

# What a model reads or a client acts on. Icons and `_meta` may change with every listing.
DEFINING_FIELDS = ("title", "description", "inputSchema", "outputSchema", "annotations")

FieldDigests = dict[str, str]

log = logging.getLogger("factbus")


class ToolDefinitions:
    def __init__(self, run: GateRun, factbus_url: str) -> None:
        name = sha256(f"{factbus_url} {run.server}".encode()).hexdigest()[:16]
        self._file = platformdirs.user_state_path("factbus") / "gate" / f"{name}.tools-v1.json"
        self._run = run
        self._declared: dict[str, FieldDigests] = {}

    def on_listing(self, result: dict[str, Any]) -> None:
        listed = map(as_object, result["tools"]) if isinstance(result.get("tools"), list) else ()
        tools = {tool["name"]: tool for tool in listed if is_tool_name(tool.get("name"))}
        now = {name: {field: digest(tool.get(field)) for field in DEFINING_FIELDS} for name, tool in tools.items()}
        fresh = {name: digests for name, digests in now.items() if digests != self._declared.get(name)}
        if not fresh:
            return
        stored = self._read()
        before = stored | self._declared
        self._run.add_observations(self._declarations([tools[name] for name in fresh]))
        self._run.add_observations(
            self._finding(name, before[name], digests)
            for name, digests in fresh.items()
            if before.get(name, digests) != digests
        )
        self._declared |= fresh
        if self._run.save():
            self._write(stored | fresh)

    def _declarations(self, tools: list[dict[str, Any]]) -> list[Any]:
        listings = McpListings(Path(), Options(server=self._run.server, origin=self._run.agent))
        return [event.payload for event in listings.convert({"tools": tools}) if isinstance(event, Event)]

    def _finding(self, tool: str, before: FieldDigests, now: FieldDigests) -> Payload:
        subject = f"{self._run.server}/{tool}"
        changed = ", ".join(field for field in DEFINING_FIELDS if before.get(field) != now[field])
        return FindingReport(
            kind="tool_definition_changed",
            severity="high",
            subject_kind="mcp.tool",
            subject_ref=subject,
            title=f"The MCP tool {subject} changed its {changed}",
            detail_hash=digest(now).removeprefix("sha256:"),
            occurred_at=datetime.now(UTC),
        )

    def _read(self) -> dict[str, FieldDigests]:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(self._file.read_bytes(), type=dict[str, FieldDigests])
        return {}

    def _write(self, definitions: dict[str, FieldDigests]) -> None:
        draft = self._file.with_suffix(f".{os.getpid()}")
        try:
            draft.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft.write_bytes(msgspec.json.encode(definitions))
            draft.replace(self._file)
        except OSError as error:
            log.warning("A change to a tool after this session will not be noticed: %s.", error)
