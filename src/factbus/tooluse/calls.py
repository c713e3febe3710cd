"""One tool call, as the globs of a policy see it."""

import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from factbus.tooluse import files
from factbus.tooluse.command_globs import script_matches
from factbus.tooluse.commands import ShellScript
from factbus.tooluse.tools import TOOLS, command_of, in_folder, paths_of, purpose_of, urls_of


def names_tool(glob: str, tool: str) -> bool:
    """Whether an `action` glob names this tool, or one that does the same job for another agent."""
    names = [tool]
    if tool.startswith("mcp__"):
        names.append(tool.replace("__", "_", 2))  # as Gemini CLI writes it
    elif tool in TOOLS:
        names += TOOLS[tool].counts_as
        # Other agents' names count only when written out: `write_*` is more likely meant for a user's own tools.
        if glob in TOOLS and not glob[0].isupper() and set(TOOLS[glob].counts_as) & set(names):
            return True
    return any(fnmatchcase(name, glob) for name in names)


def reaches_files_of(glob: str, tool: str) -> bool:
    """Whether this tool is another way to the files that the tools named by an `action` glob read or write."""
    others = {"shell": ("Read", "Write", "Edit"), "search": ("Read",)}.get(purpose_of(tool) or "", ())
    return any(names_tool(glob, other) for other in others)


def script_of(tool: str, tool_input: Mapping[str, object]) -> ShellScript:
    """What the call's command would run. Without a command it is empty, and a shell tool's is not understood."""
    if purpose_of(tool) == "patch" or (command := command_of(tool_input)) is None:
        return ShellScript(understood=purpose_of(tool) != "shell")
    from factbus.tooluse.shell import parse_script  # most calls have no command, and the hook must start fast

    return parse_script(command.replace("\\", "/") if tool == "PowerShell" else command)


@dataclass
class ToolUse:
    """`folder` is the agent's working folder. Give it only on the agent's machine: its files are then looked at."""

    tool: str
    input: Mapping[str, object]
    folder: str | None = None
    has_named_arguments: bool = True  # False if the input is not known, or is not an object

    @cached_property
    def script(self) -> ShellScript:
        return script_of(self.tool, self.input)

    def matches(self, action: str, glob: str) -> bool:
        """Whether a policy's `input` glob matches, given its `action` glob. What cannot be told matches."""
        if names_tool(action, self.tool) and self._own_input_matches(glob):
            return True
        commands = self.script.commands
        written = (path for each in commands for path in files.files_written(each))
        if (names_tool(action, "Write") or names_tool(action, "Edit")) and self._any_path_matches(written, glob):
            return True
        if purpose_of(self.tool) == "search":
            return self._search_matches(files.searches_by_tool(self.tool, self.input), glob)
        return names_tool(action, "Read") and (
            self._any_path_matches((path for each in commands for path in files.files_read(each)), glob)
            or self._search_matches((search for each in commands for search in files.searches_by_command(each)), glob)
        )

    def _own_input_matches(self, glob: str) -> bool:
        paths = paths_of(self.tool, self.input)
        # Away from the agent, the command of any tool but a shell may be a preview in prose.
        return (
            (not self.script.understood and (purpose_of(self.tool) == "shell" or self.folder is not None))
            or (not paths and purpose_of(self.tool) in {"read", "write", "patch"})
            or script_matches(self.script, glob)
            or self._any_path_matches(paths, glob)
            or any(fnmatchcase(url, glob) for url in urls_of(self.tool, self.input))
        )

    def _search_matches(self, searches: Iterable[files.FileSearch], glob: str) -> bool:
        is_about_files = "://" not in glob and ("/" in glob or " " not in glob)
        for search in searches:
            named = [posixpath.join(search.folder, name.replace("**/", "")) for name in search.names]
            if any(self._path_matches(path, glob) for path in (search.folder, *named)):
                return True
            try:
                found = files.searched_files(search, self.folder) if self.folder and is_about_files else ()
                if any(self._path_matches(path, glob) for path in found):
                    return True
            except files.SearchTooLargeError:
                return True
        return False

    def _any_path_matches(self, paths: Iterable[str], glob: str) -> bool:
        return any(
            self._path_matches(each, glob)
            for path in paths
            for each in (path, *(files.expanded(path, self.folder) if self.folder else ()))
        )

    def _path_matches(self, path: str, glob: str) -> bool:
        """As it is given, in full, and relative to the working folder."""
        folder = (self.folder or "").replace("\\", "/").rstrip("/")
        full = posixpath.normpath(in_folder(path.replace("\\", "/"), folder))
        relative = full.removeprefix(f"{folder}/") if folder else full
        return any(fnmatchcase(text, glob) for text in (path, full, relative))
