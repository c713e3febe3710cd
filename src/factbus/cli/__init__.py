"""The `factbus` command: finding the chosen command, and reporting its error.

Only the chosen command's module is imported, and this one stays light: `factbus hook` runs before every tool call
of an agent. `factbus.features` lists the commands. Each module's `app` takes the remaining arguments.
"""

import gc
import io
import json
import os
import sys
from collections.abc import Sequence
from difflib import get_close_matches
from importlib import import_module
from typing import Any

from factbus import __version__
from factbus.cli.text import printable
from factbus.errors import FactbusError
from factbus.features import FEATURES

_HEADINGS = "Run", "Send", "Read", "Deliver", "Prove", "Coordinate", "Administer"
_OWN_COMMANDS = {
    "serve": ("Run", "Run the server."),
    "demo": ("Run", "Play an agent's day against a real server, then verify its ledger."),
}
_LISTED = [*_OWN_COMMANDS.items(), *(command for commands in FEATURES.values() for command in commands.items())]
SECTIONS = {title: {name: line for name, (heading, line) in _LISTED if heading == title} for title in _HEADINGS}
COMMANDS = {name: line for name, (_, line) in _LISTED}


class UsageError(FactbusError):
    """The command line is wrong in a way that its parser cannot see."""

    code = "usage"


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. 0 is success, 1 a refusal or failure, 2 wrong usage."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    gc.set_threshold(20_000, 20, 20)  # by default, a tenth of the time to start goes to looking for garbage
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Python flushes again on its way out, and would complain of the same pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if os.environ.get("FACTBUS_DEBUG"):
            raise
        return _report(_explained(error), as_json="--json" in arguments)
    return status


def load(command: str) -> Any:
    for feature, commands in FEATURES.items():
        if command in commands:
            module = f".{command.replace('-', '_')}" if len(commands) > 1 else ""
            return import_module(f"factbus.features.{feature}.cli{module}").app
    return import_module(f"factbus.cli.{command}").app


def _run(arguments: list[str]) -> int:
    match arguments:
        case [] | ["--help" | "-h", *_] | ["help"]:
            print(_overview())
        case ["--version", *_]:
            print(f"factbus {__version__}")
        case ["help", *command]:
            return _run([*command, "--help"])
        case ["--json", command, *rest] if command in COMMANDS:
            return _run([command, *rest, "--json"])
        case [command, *rest] if command in COMMANDS:
            try:
                return int(load(command)(rest) or 0)
            except SystemExit as stop:
                return int(stop.code or 0)
        case [unknown, *_]:
            guesses = "".join(f"Did you mean `{name}`? " for name in get_close_matches(unknown, COMMANDS, n=1))
            raise UsageError(f"There is no command `{unknown}`.", hint=f"{guesses}`factbus --help` lists them.")
    return 0


def _overview() -> str:
    lines = ["Usage: factbus COMMAND [OPTIONS]", "", "The flight recorder and event bus for AI agents."]
    for title, commands in SECTIONS.items():
        lines += ["", title, *(f"  {name:<15}{summary}" for name, summary in commands.items())]
    return "\n".join([*lines, "", "`factbus COMMAND --help` explains one. New here? Try `factbus demo`."])


def _explained(error: Exception) -> FactbusError:
    if isinstance(error, FactbusError):
        return error
    if isinstance(error, OSError) and error.strerror:
        return FactbusError(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}.")
    if isinstance(error, ModuleNotFoundError) and not (error.name or "factbus").startswith("factbus"):
        return FactbusError(
            f"This command needs {error.name}, which is not installed. factbus-slim leaves out the server's packages.",
            code="missing_extra",
            hint="For the full factbus, run `pip uninstall factbus-slim`, then `pip install .` in the checkout.",
        )
    return FactbusError(
        f"Unexpected {type(error).__name__}: {error}.", code="internal", hint="FACTBUS_DEBUG=1 shows the traceback."
    )


def _report(error: FactbusError, *, as_json: bool) -> int:
    if as_json:
        print(json.dumps({"error": error.describe()}))
    print(f"Error: {printable(error.message, lines=True)}", file=sys.stderr)
    if error.hint:
        print(printable(error.hint, lines=True), file=sys.stderr)
    return 2 if isinstance(error, UsageError) else 1
