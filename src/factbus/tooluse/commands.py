"""One command of a shell script, and what is known of the arguments of common programs."""

import re
from dataclasses import dataclass, field
from functools import cached_property

UNKNOWN = "\uffff"  # in a word, stands for text that is known only when the command runs

SEARCHERS = {"grep", "egrep", "fgrep", "rg", "ag", "ack"}

# The shell's own commands and keywords, which say nothing of what a script is for.
_BUILT_INS = re.compile(
    r"[:}]|cd|pushd|popd|pwd|echo|printf|true|false|test|export|declare|local|readonly|set|unset|shift|read|exit|return"
    r"|break|continue|wait|sleep|source|\.|for|done|fi"
)
_FILTERS = {*SEARCHERS, "head", "tail", "wc", "sort", "uniq", "cut", "tr", "cat", "less", "sed", "awk", "jq", "column"}
_PLAIN_NAME = re.compile(r"[\w.+-]{1,64}")
_GIT_OPTIONS_WITH_VALUE = {"-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source"}
# For each program, the options whose value is a message or a search pattern.
_TEXT_OPTIONS = {
    "git": re.compile(r"-[a-z]*m|-[SG]|--message|--grep"),
    "gh": re.compile(r"-[btn]|--body|--title|--notes"),
    "glab": re.compile(r"-[dtm]|--description|--title|--message"),
    **dict.fromkeys(SEARCHERS, re.compile(r"-e|--regexp")),
}
_SEARCH_OPTIONS_WITH_VALUE = re.compile(r"-[ABCmfgtT]|--(include|exclude|exclude-dir|glob|type|file)")


@dataclass
class ShellCommand:
    """A program with its arguments, unquoted.

    `reads` and `writes` are the files of its redirections, and `folder` is where earlier `cd`s led. It `wraps` if its
    job is to run other commands of the script. It is `guessed` if it is only one way to read a wrapper's arguments.
    """

    words: list[str]
    assignments: list[str]
    stdin: str | None
    reads: list[str]
    writes: list[str]
    folder: str | None
    guessed: bool = False
    wraps: bool = False

    @cached_property
    def program(self) -> str:
        return re.split(r"[/\\]", self.words[0])[-1].removesuffix(".exe")

    @property
    def is_named(self) -> bool:
        return not re.search(rf"[{UNKNOWN}*?]|\[.+\]|\{{.*\}}", self.program)

    @property
    def operands(self) -> list[str]:
        return [word for word in self.words[1:] if not word.startswith("-")]

    @property
    def output(self) -> str:
        """What it writes to a pipe."""
        if self.program in {"echo", "printf"}:
            words = self.words[1:]
            skipped = bool(words and re.fullmatch(r"-[neE]+|%s(\\n)?", words[0]))
            return UNKNOWN if "%" in "".join(words[skipped:]) else " ".join(words[skipped:]).replace("\\n", "\n")
        return self.stdin if self.words == ["cat"] and self.stdin is not None else UNKNOWN

    @cached_property
    def subcommand_positions(self) -> list[int]:
        """Where its subcommand may be, past global options. Of programs other than git, any option may take a value."""
        positions = []
        for position, word in enumerate(self.words[1:], 1):
            before = self.words[position - 1]
            if word.startswith("-") or (self.program == "git" and before in _GIT_OPTIONS_WITH_VALUE):
                continue
            positions.append(position)
            if self.program == "git" or not before.startswith("-") or "=" in before or len(positions) == 8:
                break
        return positions

    @property
    def title(self) -> str:
        """The program, with its subcommand if it is git."""
        positions = self.subcommand_positions[: self.program == "git"]
        return " ".join([self.program, *(self.words[position] for position in positions)])

    @cached_property
    def mentions(self) -> set[int]:
        """The positions of words that are only text to it, such as a commit message or a search pattern."""
        if self.program in {"echo", "printf", "man", "which", "type"}:
            return set(range(1, len(self.words)))
        if not (options := _TEXT_OPTIONS.get(self.program)):
            return set()
        found, operands = set(), []
        for position, word in enumerate(self.words[1:], 1):
            before = self.words[position - 1]
            follows_option = options.fullmatch(before) and (" " in word or not word.startswith("-"))
            if follows_option or (options.match(word) and re.search("[ =]", word)):
                found.add(position)
            elif not word.startswith("-") and not _SEARCH_OPTIONS_WITH_VALUE.fullmatch(before):
                operands.append(position)
        if self.title == "git grep":
            return found | {*[position for position in operands if position > self.subcommand_positions[0]][:1]}
        takes_pattern = self.program in SEARCHERS and not {"-f", "--file", "--files"} & set(self.words)
        return found or set(operands[:takes_pattern])

    @property
    def acts_on_stdin(self) -> bool:
        """Whether text on its standard input may be instructions, as it is to `psql`."""
        return not self.wraps and self.program not in {*_FILTERS, "tee", "git", "gh", "glab", "apply_patch", ":"}


@dataclass
class ShellScript:
    """`sources` are the command line and the scripts nested in it, as they are written."""

    commands: list[ShellCommand] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    understood: bool = True

    def programs(self) -> list[str]:
        """The programs that do its work, without wrappers, the shell's own commands, or filters that are piped into.

        Only names are given, because arguments and variables hold secrets. `(script)` stands for one that is unknown.
        """
        run = [command for command in self.commands if not (command.wraps or command.guessed)]
        own = [command for command in run if not _BUILT_INS.fullmatch(command.program)]
        working = [command for command in own if command.stdin is None or command.program not in _FILTERS]
        acting = [command for command in run if command.program not in ("cd", "pushd", "popd")]
        names = [command.program for command in working or own[:1] or acting[:1] or run[-1:]]
        if not self.understood:
            names = names[:1]  # past a syntax error, an argument may have been taken for a program
        return list(dict.fromkeys(name if _PLAIN_NAME.fullmatch(name) else "(script)" for name in names or [""]))
