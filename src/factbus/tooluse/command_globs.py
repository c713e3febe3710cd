"""Whether a glob that describes a command, such as `git push*--force*`, matches a shell script.

- It is tried on each command, with and without its variables, its program's folder and its global options.
- Its options match in any order, split or joined, and under their other names. Other words keep their order.
- A word that is known only at run time may be any operand, but is not taken for an option.
- Messages and search patterns are left out, unless the glob starts with the command that takes them.
- A glob that starts with `*` may span commands. One with shell syntax in it is also tried on the line as written.
"""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from factbus.tooluse.commands import UNKNOWN, ShellCommand, ShellScript

_SAME_OPTIONS = {
    "rm": ["-r -R --recursive", "-f --force"],
    "cp": ["-r -R --recursive", "-f --force"],
    "mv": ["-f --force"],
    "chmod": ["-R --recursive"],
    "chown": ["-R --recursive"],
    "git push": ["-f --force", "-d --delete"],
    "git clean": ["-f --force"],
    "git checkout": ["-f --force"],
    "git branch": ["-d --delete", "-f --force"],
    "git commit": ["-n --no-verify"],
    "git reset": ["--hard"],
    "kubectl": ["-n --namespace", "-A --all-namespaces"],
    "curl": ["-X --request", "-d --data", "-k --insecure"],
}
# `-delete` is one option to these, and not six.
_LONG_OPTIONS_WITH_ONE_DASH = {"find", "terraform", "tofu", "go", "java", "openssl", "ffmpeg", "gcc", "clang"}
_SHELL_SYNTAX = re.compile(r"""[|;&<>$`(){}"'\\#]""")
_LETTERS = re.compile(r"-[A-Za-z]+")


def script_matches(script: ShellScript, glob: str) -> bool:
    texts = []
    if _SHELL_SYNTAX.search(glob):
        texts += [text for source in script.sources for text in (source, " ".join(source.split()))]
    if glob.startswith("*") and script.commands:
        texts.append(" ; ".join(" ".join(_meant_words(command, glob)) for command in script.commands))
    return any(fnmatchcase(text, glob) for text in texts) or any(
        _command_matches(command, glob) for command in script.commands
    )


def _command_matches(command: ShellCommand, glob: str) -> bool:
    words = _meant_words(command, glob)
    redirections = [f"< {path}" for path in command.reads] + [f"> {path}" for path in command.writes]
    stdin = [command.stdin.strip()] if command.stdin and command.acts_on_stdin else []
    spellings = list(_spellings(command, words))
    texts = [
        words,
        [command.program, *words[1:]],
        [*command.assignments, *words],
        [*words, *redirections],
        [*spellings[0], *stdin],
        *spellings,
    ]
    return any(fnmatchcase(" ".join(text), glob) for text in texts) or any(
        _matches_by_parts(spelling, command.title, glob) for spelling in spellings
    )


def _meant_words(command: ShellCommand, glob: str) -> list[str]:
    """Its words, with blanks for mere mentions and for what is matched as a command of its own."""
    if glob.lstrip("*").startswith(command.title):
        return command.words
    if command.wraps and command.program not in {"ssh", "find"}:
        return [word if " " not in word else "" for word in command.words]
    return ["" if position in command.mentions else word for position, word in enumerate(command.words)]


def _spellings(command: ShellCommand, words: list[str]) -> Iterator[list[str]]:
    if command.program != "git" or command.subcommand_positions in ([], [1]):
        yield [command.program, *words[1:]]
    for position in command.subcommand_positions:
        if position > 1:
            yield [command.program, *words[position:]]
            yield [command.program, *words[position:], *words[1:position]]


def _matches_by_parts(words: list[str], title: str, glob: str) -> bool:
    """Match the glob's options as a set, and its other words in order."""
    wanted = re.sub(r"\*(?=-)", "* ", glob.removeprefix("*").lstrip()).split()
    if not wanted or wanted[0].rstrip("*") != words[0]:
        return False
    options, operands = _options_and_operands(words, title)
    if not all(_has_option(options, word) for word in wanted if word.startswith("-")):
        return False
    parts = [word if not word.startswith("-") else "*" * word.endswith("*") for word in wanted]
    pattern = re.sub(r" ?\*[* ]*(?<! )", "*", " ".join(filter(None, parts)))
    if wanted[0] == words[0] and pattern.startswith(f"{words[0]}*") and not any(word[0] == "-" for word in wanted):
        return False  # `git * main` says more than `git*main`, and was tried as it is
    guesses = (_with_unknowns_as(operands, word.replace("*", "")) for word in parts[1:])
    return any(fnmatchcase(" ".join(each), pattern) for each in (operands, *guesses))


def _with_unknowns_as(operands: list[str], value: str) -> list[str]:
    return [value if word.startswith(UNKNOWN) else word for word in operands]


def _options_and_operands(words: list[str], title: str) -> tuple[set[str], list[str]]:
    """The options under all of their names, and the program with its other words."""
    end = words.index("--") if "--" in words else len(words)
    options = {word for word in words[:end] if word.startswith("-")}
    operands = [word for word in words[:end] if word not in options] + words[end + 1 :]
    if title not in _LONG_OPTIONS_WITH_ONE_DASH:
        options |= {f"-{letter}" for option in options if _LETTERS.fullmatch(option) for letter in option[1:]}
    if title == "git push":
        options |= {name for sign, name in (("+", "-f"), (":", "-d")) for word in operands if word.startswith(sign)}
    if title == "git branch" and "-D" in options:
        options |= {"-d", "-f"}
    for names in map(str.split, _SAME_OPTIONS.get(title, [])):
        # A long option may be cut short: `--rec` is `--recursive`.
        if any(option in names or (option[2:] and names[-1].startswith(option)) for option in options):
            options |= set(names)
    if title == "git branch" and {"-d", "-f"} <= options:
        options.add("-D")
    return options, operands


def _has_option(options: set[str], wanted: str) -> bool:
    letters = wanted.rstrip("*")
    return any(fnmatchcase(option, wanted) for option in options) or bool(
        _LETTERS.fullmatch(letters) and all(f"-{letter}" in options for letter in letters[1:])
    )
