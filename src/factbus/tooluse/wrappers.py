"""Programs that run other commands, and how to find those commands among their arguments."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from factbus.tooluse.commands import UNKNOWN, ShellCommand


class InnerCommand(NamedTuple):
    words: list[str]
    guessed: bool = False


class InnerScript(NamedTuple):
    """`arguments` begin with `$0`."""

    source: str
    arguments: list[str]


class _Wrapper(NamedTuple):
    """The short and long options that take a value, and how many operands come before the command."""

    short: str = ""
    long: str = ""
    operands: int = 0


_WRAPPERS = {
    "sudo": _Wrapper("ugCDhprRtTU", "user group close-from chdir host prompt role chroot type command-timeout"),
    "doas": _Wrapper("uC"),
    "runuser": _Wrapper("ugG", "user group"),
    "gosu": _Wrapper(operands=1),
    "pkexec": _Wrapper(long="user"),
    "env": _Wrapper("uCPa", "unset chdir argv0"),
    "timeout": _Wrapper("sk", "signal kill-after", 1),
    "gtimeout": _Wrapper("sk", "signal kill-after", 1),
    "time": _Wrapper("fo", "format output"),
    "nice": _Wrapper("n", "adjustment"),
    "ionice": _Wrapper("cn", "class classdata"),
    "chrt": _Wrapper(operands=1),
    "taskset": _Wrapper(operands=1),
    "stdbuf": _Wrapper("ioe", "input output error"),
    "flock": _Wrapper("wE", "timeout wait conflict-exit-code", 1),
    "chroot": _Wrapper("", "userspec groups", 1),
    "strace": _Wrapper("eopsuEP"),
    "caffeinate": _Wrapper("tw"),
    "sshpass": _Wrapper("pfdP"),
    "exec": _Wrapper("a"),
    "xargs": _Wrapper("aEdILnPsJ", "arg-file delimiter max-args max-procs max-chars"),
    "watch": _Wrapper("nq", "interval"),
    "parallel": _Wrapper("jnNS", "jobs"),
    "ssh": _Wrapper("BbcDEeFIiJLlmOoPpRSWw", operands=1),
    **dict.fromkeys(["command", "builtin", "nohup", "setsid", "unbuffer", "busybox", "noglob", "eval"], _Wrapper()),
    # After `time` or `coproc`, the grammar takes a keyword for a program.
    **dict.fromkeys(["coproc", "{", "!", "if", "then", "elif", "else", "while", "until", "do"], _Wrapper()),
}
_JOIN_THEIR_ARGUMENTS = {"eval", "watch", "ssh", "parallel"}
_SHELLS = {"sh", "bash", "zsh", "dash", "ksh", "ash", "fish", "csh", "tcsh", "pwsh", "powershell"}
# For each program, the option whose value is a script.
_SCRIPT_OPTIONS = {
    **dict.fromkeys(["su", "runuser", "flock", "script", "sg", "npx"], re.compile(r"-[a-z]*c|--command")),
    "nix-shell": re.compile(r"--run|--command"),
    "env": re.compile(r"-[iv]*S|--split-string"),
    "git rebase": re.compile(r"-x|--exec"),
    "git submodule": re.compile(r"foreach|--recursive"),
}
# Programs with too many options to list. The command may start at any word after the subcommand.
_RUNNERS = {
    **dict.fromkeys(["uv", "poetry", "pipenv", "pdm", "hatch", "pipx", "conda", "mamba", "micromamba"], "run"),
    **dict.fromkeys(["docker", "podman", "docker-compose", "kubectl", "oc", "nerdctl"], "run|exec"),
    **dict.fromkeys(["npm", "pnpm", "yarn", "bundle", "direnv", "mise", "asdf", "aws-vault"], "exec|dlx|x"),
    **dict.fromkeys(["op", "doppler", "dotenvx", "pixi", "devbox"], "run"),
    **dict.fromkeys(["npx", "bunx", "uvx", "dotenv", "systemd-run", "nsenter", "unshare", "xvfb-run"], ""),
    **dict.fromkeys(["proxychains", "proxychains4", "torsocks", "firejail", "fakeroot", "chronic", "retry", "wsl"], ""),
    "git bisect": "run",
}
_MAX_GUESSES = 60


def run_by(command: ShellCommand) -> Iterator[InnerCommand | InnerScript]:
    """What this command would run in its turn."""
    program, arguments = command.program, command.words[1:]
    if (script := _script_option(command)) is not None:
        yield InnerScript(script, [])
    elif program in _SHELLS:
        yield from _run_by_shell(arguments, command.stdin)
    elif program in _WRAPPERS:
        yield from _run_by_wrapper(command)
    elif program in {"source", "."} and arguments[:1] in ([UNKNOWN], ["/dev/stdin"]):
        yield InnerScript(command.stdin or UNKNOWN, [])
    elif program in {"su", "at", "batch"} and command.stdin:
        yield InnerScript(command.stdin, [])
    elif program == "trap":
        yield from (InnerScript(action, []) for action in command.operands[:1])
    elif program == "alias":
        yield from (InnerScript(definition.partition("=")[2], []) for definition in command.operands)
    elif program in {"find", "fd", "fdfind"}:
        yield from _run_by_find(arguments)
    elif command.title in _RUNNERS:
        yield from () if command.guessed else _guesses(arguments, _RUNNERS[command.title])
    elif program == "git" and any(word.startswith("alias.") and "=" in word for word in arguments):
        yield InnerScript(UNKNOWN, [])


def _script_option(command: ShellCommand) -> str | None:
    if not (option := _SCRIPT_OPTIONS.get(command.title)):
        return None
    for position, word in enumerate(command.words):
        name, equals, value = word.partition("=")
        rest = [value] * bool(equals) + command.words[position + 1 :]
        if option.fullmatch(name) and rest and not option.fullmatch(rest[0]):
            return " ".join(rest) if command.title in {"env", "git submodule"} else rest[0]
    return None


def _run_by_shell(arguments: list[str], stdin: str | None) -> Iterator[InnerScript]:
    operands = _after_options(arguments, _Wrapper("oO", "rcfile init-file"), signs="-+")
    options = arguments[: len(arguments) - len(operands)]
    if any(re.fullmatch(r"-[A-Za-z]*c[A-Za-z]*|-Command|--command", option) for option in options):
        yield InnerScript(operands[0] if operands else UNKNOWN, operands[1:])
    elif operands[:1] == [UNKNOWN]:
        yield InnerScript(UNKNOWN, [])
    elif stdin is not None and (operands[:1] in ([], ["/dev/stdin"]) or "-s" in options):
        yield InnerScript(stdin, ["sh", *operands])


def _run_by_wrapper(command: ShellCommand) -> Iterator[InnerCommand | InnerScript]:
    program, arguments = command.program, command.words[1:]
    wrapper = _WRAPPERS[program]
    words = _after_options(arguments, wrapper)[wrapper.operands :]
    if wrapper.operands:
        words = _after_options(words, wrapper)
    options = arguments[: len(arguments) - len(words)]
    if program == "command" and {"-v", "-V"} & set(options):
        return
    if not words:
        if command.stdin and program in {"ssh", "sudo", "parallel"}:
            yield InnerScript(command.stdin, [])
    elif program in _JOIN_THEIR_ARGUMENTS and not (program == "watch" and {"-x", "--exec"} & set(options)):
        yield InnerScript(" ".join(words), [])
    elif program == "xargs":
        yield InnerCommand(_with_input(words, options, command.stdin or UNKNOWN))
    else:
        yield InnerCommand(words[words[1:2] == ["{"] :])  # `coproc NAME { ...; }`


def _after_options(arguments: list[str], wrapper: _Wrapper, signs: str = "-") -> list[str]:
    position = 0
    while position < len(arguments) and arguments[position].startswith(tuple(signs)):
        option = arguments[position]
        position += 1
        if option == "--":
            break
        if option.startswith("--"):
            position += any(name.startswith(option[2:]) for name in wrapper.long.split())
        else:
            # In `-Eu root` the value is the next word, and in `-uroot` it is the rest of this one.
            takes_value = [letter in wrapper.short for letter in option[1:]]
            position += any(takes_value) and not any(takes_value[:-1])
    return arguments[position:]


def _with_input(words: list[str], options: list[str], stdin: str) -> list[str]:
    """The command that `xargs` builds."""
    if found := re.search(r"(?:^| )(?:-\w*[IJ] ?|--replace=)(\S+)|(?:^| )(?:-i|--replace)\b", " ".join(options)):
        return [word.replace(found[1] or "{}", stdin if len(stdin) < 1000 else UNKNOWN) for word in words]
    return words + stdin.split()


def _run_by_find(arguments: list[str]) -> Iterator[InnerCommand]:
    remaining = iter(arguments)
    for word in remaining:
        if word in {"-exec", "-execdir", "-ok", "-okdir", "-x", "-X", "--exec", "--exec-batch"}:
            words = takewhile(lambda it: it not in {";", "+"}, remaining)
            yield InnerCommand([it.replace("{}", UNKNOWN) for it in words] or [":"])


def _guesses(arguments: Sequence[str], subcommand: str) -> Iterator[InnerCommand]:
    first = next((at + 1 for at, word in enumerate(arguments) if re.fullmatch(subcommand, word)), len(arguments))
    starts = [at for at in range(first if subcommand else 0, len(arguments)) if not arguments[at].startswith("-")]
    for start in starts[:_MAX_GUESSES]:
        yield InnerCommand(list(arguments[start:]), guessed=True)
