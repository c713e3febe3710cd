"""The files that a tool call would read or write, including those that a search would reach."""

import os
import posixpath
import re
import subprocess
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from glob import iglob
from itertools import islice
from typing import NamedTuple

from factbus.tooluse.commands import SEARCHERS, ShellCommand
from factbus.tooluse.tools import in_folder, patched_files, paths_of, texts_of

MAX_SEARCHED_FILES = 100_000

_READERS = {
    *SEARCHERS,
    *("cat", "tac", "nl", "bat", "head", "tail", "less", "more", "sed", "awk", "cut", "sort", "uniq", "diff", "jq"),
    *("yq", "strings", "xxd", "od", "hexdump", "base64", "source", ".", "cp", "scp", "rsync", "tar", "zip"),
}
_WRITERS = {"tee", "rm", "mv", "touch", "truncate", "shred", "unlink"}
_COPIERS = {"cp", "ln", "install", "rsync"}


class FileSearch(NamedTuple):
    """A search through the contents of a folder, or of the files in it that match one of `names`."""

    folder: str
    names: list[str]
    skips_ignored: bool = True
    skips_hidden: bool = False


class SearchTooLargeError(Exception):
    """It cannot be told in time which files a search would read."""


def files_read(command: ShellCommand) -> list[str]:
    named = _file_operands(command) if command.program in _READERS else []
    return [in_folder(path, command.folder) for path in (*command.reads, *named)]


def files_written(command: ShellCommand) -> list[str]:
    program, named = command.program, []
    in_place = program in {"sed", "perl"} and any(re.match(r"-[a-zE]*i|--in-place", word) for word in command.words)
    if program in _WRITERS or in_place:
        named = command.operands
    elif program in _COPIERS and command.operands:
        *sources, target = command.operands
        named = [target, *(posixpath.join(target, posixpath.basename(source)) for source in sources)]
    elif program == "apply_patch":
        named = patched_files("\n".join([*command.operands, command.stdin or ""]))
    return [in_folder(path, command.folder) for path in (*command.writes, *named)]


def searches_by_command(command: ShellCommand) -> list[FileSearch]:
    line, is_grep = " ".join(command.words), command.program.endswith("grep")
    recursive = re.search(r" (-[A-Za-z]*[rR]|--recursive)", line) if is_grep else command.stdin is None
    if command.program not in SEARCHERS or not recursive or "--files" in command.words:
        return []
    names = re.findall(r" (?:--include|--glob|-g)[= ]([^!\s]\S*)", line)
    skips_ignored = not (is_grep or re.search(r" (-u|--no-ignore)", line))
    skips_hidden = not (is_grep or re.search(r" (-uu|--hidden|-\.)", line))
    folders = [path for path in _file_operands(command) if path not in names] or ["."]
    return [FileSearch(in_folder(path, command.folder), names, skips_ignored, skips_hidden) for path in folders]


def searches_by_tool(tool: str, tool_input: Mapping[str, object]) -> list[FileSearch]:
    given = texts_of(tool_input, "glob", "include", "include_pattern", "paths")
    names = [name for text in given for name in _alternatives(text) if not name.startswith("!")]
    if not names and (kind := tool_input.get("type")):
        names = [f"*.{str(kind)[:1]}*"]  # ripgrep's types are named after their endings: `rust` is `*.rs`
    skips_ignored = not tool_input.get("no_ignore")
    return [FileSearch(folder, names, skips_ignored) for folder in paths_of(tool, tool_input) or ["."]]


def expanded(path: str, folder: str) -> list[str]:
    """The files on this machine that a path with wildcards stands for, or that a link leads to."""
    full = os.path.expanduser(in_folder(path, folder))  # noqa: PTH111
    matches = list(islice(iglob(full), MAX_SEARCHED_FILES)) if re.search(r"[*?[]", path) else [full]  # noqa: PTH207
    return matches + [os.path.realpath(match) for match in matches if os.path.islink(match)]  # noqa: PTH114


def searched_files(search: FileSearch, folder: str) -> Iterator[str]:
    """The files on this machine that the search would read."""
    root = os.path.expanduser(in_folder(search.folder, folder))  # noqa: PTH111
    # A name that is asked for is searched even if git ignores it.
    visible = _not_ignored(root) if search.skips_ignored else None
    for count, path in enumerate(_walk(root, visible) if search.names or visible is None else visible):
        if count == MAX_SEARCHED_FILES:
            raise SearchTooLargeError
        if search.names:
            if any(fnmatchcase(f"/{path}", f"*/{name.replace('**/', '')}") for name in search.names):
                yield f"{root}/{path}"
        elif not (search.skips_hidden and "/." in f"/{path}"):
            yield f"{root}/{path}"


def _file_operands(command: ShellCommand) -> list[str]:
    words = enumerate(command.words[1:], 1)
    return [word for position, word in words if position not in command.mentions and not word.startswith("-")]


def _alternatives(glob: str) -> list[str]:
    if braces := re.search(r"\{([^{}]*)\}", glob):
        return [glob[: braces.start()] + choice + glob[braces.end() :] for choice in braces[1].split(",")]
    return re.split(r"[,\s]+", glob.strip())


def _not_ignored(root: str) -> list[str] | None:
    """None outside a git repository. The repository's own settings must not start a program."""
    listing = ["git", "-c", "core.fsmonitor=false", "-C", root, "ls-files", "-zco", "--exclude-standard"]
    try:
        done = subprocess.run(listing, capture_output=True, check=True, timeout=5)
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    return os.fsdecode(done.stdout).split("\0")[:-1]


def _walk(root: str, visible: list[str] | None) -> Iterator[str]:
    """Paths relative to the root. With `visible`, folders that hold none of those files are passed over."""
    entered = {path[:end] for path in visible or [] for end, character in enumerate(path) if character == "/"}
    for parent, folders, names in os.walk(root):
        prefix = f"{parent[len(root) :]}/".lstrip("/")
        folders[:] = [name for name in folders if name != ".git" and (visible is None or prefix + name in entered)]
        yield from (prefix + name for name in names)
