"""The built-in tools of Claude Code, Codex and Gemini CLI, and where each keeps its command, paths or URLs."""

import posixpath
import re
import shlex
from collections.abc import Mapping
from typing import Literal, NamedTuple

ToolPurpose = Literal["shell", "read", "search", "list", "write", "patch", "fetch"]


class BuiltInTool(NamedTuple):
    """`counts_as` names the Claude Code tools that do the same job, so that one policy serves every agent."""

    purpose: ToolPurpose
    counts_as: tuple[str, ...]


TOOLS = {
    # Claude Code
    "Bash": BuiltInTool("shell", ("Bash",)),
    "PowerShell": BuiltInTool("shell", ("PowerShell", "Bash")),
    "Monitor": BuiltInTool("shell", ("Monitor", "Bash")),
    "Read": BuiltInTool("read", ("Read",)),
    "NotebookRead": BuiltInTool("read", ("NotebookRead", "Read")),
    "Grep": BuiltInTool("search", ("Grep",)),
    "Glob": BuiltInTool("list", ("Glob",)),
    "LS": BuiltInTool("list", ("LS",)),
    "Write": BuiltInTool("write", ("Write",)),
    "Edit": BuiltInTool("write", ("Edit",)),
    "MultiEdit": BuiltInTool("write", ("MultiEdit", "Edit")),
    "NotebookEdit": BuiltInTool("write", ("NotebookEdit", "Edit")),
    "WebFetch": BuiltInTool("fetch", ("WebFetch",)),
    # Codex
    "exec_command": BuiltInTool("shell", ("Bash",)),
    "shell": BuiltInTool("shell", ("Bash",)),
    "shell_command": BuiltInTool("shell", ("Bash",)),
    "apply_patch": BuiltInTool("patch", ("Edit", "Write")),
    "view_image": BuiltInTool("read", ("Read",)),
    # Gemini CLI
    "run_shell_command": BuiltInTool("shell", ("Bash",)),
    "read_file": BuiltInTool("read", ("Read",)),
    "read_many_files": BuiltInTool("search", ("Read",)),
    "grep_search": BuiltInTool("search", ("Grep",)),
    "search_file_content": BuiltInTool("search", ("Grep",)),
    "glob": BuiltInTool("list", ("Glob",)),
    "list_directory": BuiltInTool("list", ("LS",)),
    "write_file": BuiltInTool("write", ("Write",)),
    "replace": BuiltInTool("write", ("Edit",)),
    "web_fetch": BuiltInTool("fetch", ("WebFetch",)),
}

_PATH_ARGUMENTS = ("file_path", "notebook_path", "absolute_path", "path", "dir_path")
_PATCHED_FILE = re.compile(r"^[ \t]*\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)$", re.MULTILINE)
_URL = re.compile(r"""https?://[^\s"'<>]*[^\s"'<>.,;:)]""")
_ABSOLUTE = re.compile(r"[/~]|[A-Za-z]:[/\\]|\\\\")


def purpose_of(tool: str) -> ToolPurpose | None:
    return TOOLS[tool].purpose if tool in TOOLS else None


def command_of(tool_input: Mapping[str, object]) -> str | None:
    """The command line. Codex's `shell` gives it as a list of words."""
    command = tool_input.get("command") or tool_input.get("cmd")
    if isinstance(command, list):
        return shlex.join(map(str, command))
    return command if isinstance(command, str) else None


def paths_of(tool: str, tool_input: Mapping[str, object]) -> list[str]:
    """The files and folders that the input names, as it writes them."""
    if purpose_of(tool) == "patch":
        return [path for patch in texts_of(tool_input, "command", "input", "patch") for path in patched_files(patch)]
    return texts_of(tool_input, *_PATH_ARGUMENTS)


def patched_files(patch: str) -> list[str]:
    """The files that a patch in Codex's format adds, changes, moves or deletes."""
    return [path.strip() for path in _PATCHED_FILE.findall(patch)]


def urls_of(tool: str, tool_input: Mapping[str, object]) -> list[str]:
    """Gemini's `web_fetch` takes its addresses inside a prompt."""
    prompts = texts_of(tool_input, "prompt") if tool == "web_fetch" else []
    return texts_of(tool_input, "url") + [url for prompt in prompts for url in _URL.findall(prompt)]


def texts_of(tool_input: Mapping[str, object], *arguments: str) -> list[str]:
    """The text in these arguments, each of which may hold one or a list."""
    values = (tool_input.get(argument) for argument in arguments)
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return [item for item in items if item and isinstance(item, str)]


def in_folder(path: str, folder: str | None) -> str:
    """The path in full, if it is relative and the folder is known."""
    return posixpath.normpath(f"{folder}/{path}") if folder and not _ABSOLUTE.match(path) else path
