"""What a coding agent's hooks and its telemetry must agree on: what a tool call touched, and the ids of its events."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from urllib.parse import urlsplit

from factbus.connectors.accesses import ResourceAccess
from factbus.tooluse.calls import script_of
from factbus.tooluse.tools import command_of, in_folder, paths_of, purpose_of, texts_of, urls_of


@dataclass(frozen=True)
class CodingAgent:
    """`name` is what `--agent` takes, and the actor of the agent's events. The others are names of hook events."""

    name: str
    before_tool: str
    after_tool: tuple[str, ...]

    def event_id(self, session: str, call_id: str, event_type: str, index: int = 0) -> str:
        """The id under which hooks and telemetry both report one step of a call. The server keeps the first to arrive.

        `index` tells apart the edges of a call that touched several resources.
        """
        call = sha256(f"{session}\n{call_id}".encode(errors="replace")).hexdigest()[:32]
        return f"{self.name}:tool:{call}:{event_type}" + (f":{index}" if index else "")


CLAUDE_CODE = CodingAgent("claude-code", "PreToolUse", ("PostToolUse", "PostToolUseFailure"))
CODEX = CodingAgent("codex", "PreToolUse", ("PostToolUse",))
GEMINI = CodingAgent("gemini", "BeforeTool", ("AfterTool",))
CODING_AGENTS = {agent.name: agent for agent in (CLAUDE_CODE, CODEX, GEMINI)}


def call_id_from_input(tool: str, tool_input: Mapping[str, object], repeat: int = 0) -> str:
    """An id for a call of Gemini CLI, which gives none. `repeat` counts earlier identical calls in its session."""
    call = sha256(json.dumps([tool, tool_input], sort_keys=True).encode()).hexdigest()[:24]
    return f"call_{call}_{repeat}"


def mcp_action(server: str, tool: str) -> str:
    """The name of an MCP tool in policies and in `accesses_of`, whichever agent calls it."""
    return f"mcp__{server}__{tool}"


def accesses_of(tool: str, tool_input: Mapping[str, object], folder: str | None = None) -> list[ResourceAccess]:
    """The resources that a call touched, each once. `folder` is the agent's working folder, if it is known."""
    if tool.startswith("mcp__"):
        return [ResourceAccess("mcp.tool", tool.removeprefix("mcp__").replace("__", "/", 1), "unknown")]
    paths = [in_folder(path, folder) for path in paths_of(tool, tool_input)]
    match purpose_of(tool):
        case "shell" if command_of(tool_input):
            found = [
                ResourceAccess("shell.command", name, "unknown") for name in script_of(tool, tool_input).programs()
            ]
        case "read":
            found = [ResourceAccess("file", path, "read") for path in paths]
        case "search" | "list":
            paths += [in_folder(path, folder) for path in texts_of(tool_input, "include") if tool == "read_many_files"]
            found = [ResourceAccess("file", path, "read") for path in paths or [folder or ""]]
        case "write" | "patch":
            found = [ResourceAccess("file", path, "write") for path in paths]
        case "fetch":
            found = [ResourceAccess("http.api", _host(url), "read") for url in urls_of(tool, tool_input)]
        case _:
            found = []
    return [access for access in dict.fromkeys(found) if access.resource]


def _host(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
