"""Claude Code's hook inputs, saved to a file. They carry no time of their own."""

from datetime import UTC, datetime
from typing import Any

from factbus.connectors.coding_agents import CLAUDE_CODE
from factbus.connectors.hooks import HookedCall, read_tool_hook
from factbus.connectors.importers.importer import Importer, Skipped
from factbus.events.event import Event


class ClaudeHooks(Importer):
    def convert(self, record: dict[str, Any]) -> list[Event] | list[Skipped]:
        if hook := read_tool_hook(CLAUDE_CODE, record):
            return list(HookedCall.as_named(CLAUDE_CODE, hook).events(datetime.now(UTC)))
        return [Skipped("a hook that is not about a tool call")]
