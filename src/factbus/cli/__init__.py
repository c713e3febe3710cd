"""The `factbus` command: the table of commands, and what becomes of an error.

Only the chosen command's module is imported, and this one stays light: `factbus hook` runs before every tool call
of an agent. A command's module is named after it, and its `app` takes the remaining arguments.
"""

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

SECTIONS = {
    "Run": {
        "serve": "Run the server.",
        "demo": "Play an agent's day against a real server, then verify its ledger.",
    },
    "Send": {
        "publish": "Publish events from JSON or JSON Lines files.",
        "import": "Import audit logs, grants and agent traffic.",
        "connect": "Set up an agent to report here.",
        "hook": "Serve one Claude Code hook call.",
        "mcp": "Offer work, messages and approvals to an agent, over MCP.",
        "schemas": "Register and check your own event types.",
    },
    "Read": {
        "events": "Query the log.",
        "tail": "Follow the log as it grows.",
        "executions": "Show what an agent's run did, and on whose authority.",
        "spend": "Report what model calls cost.",
        "budgets": "Manage spending limits.",
        "prices": "Keep your own prices for models, and reprice past spend.",
        "access": "Show who touched what, and where that drifts from what is permitted.",
        "metrics": "Report adoption metrics.",
        "findings": "List security findings.",
    },
    "Deliver": {
        "subscriptions": "Manage webhook subscriptions.",
        "deliveries": "Inspect and repeat webhook deliveries.",
        "listen": "Receive webhooks on this machine and check their signatures.",
        "bus": "Inspect and repeat the events that a server module gave up on.",
    },
    "Prove": {
        "export": "Write the ledger, or part of it, to a zip with its proofs.",
        "verify": "Check an export, with no server.",
        "ledger": "Manage checkpoints and signing keys, and watch a log from outside.",
    },
    "Coordinate": {
        "approvals": "Ask for approvals and decide them.",
        "work": "Manage work items and leases.",
        "messages": "Send messages and read an inbox.",
        "handoffs": "Hand work from one owner to another.",
        "bindings": "Give work to remote agents and tools.",
        "workflows": "Save and run workflows.",
    },
    "Administer": {
        "tokens": "Manage tokens.",
        "tenants": "Manage tenants.",
        "policies": "Manage access and approval policies.",
        "erase": "Erase a person's data.",
        "whois": "Show whom a pseudonym in the log stands for.",
        "backup": "Back up a running server.",
        "restore": "Restore a backup.",
        "copy-database": "Copy everything to another database.",
    },
}
COMMANDS = {name: summary for section in SECTIONS.values() for name, summary in section.items()}


class UsageError(FactbusError):
    """The command line is wrong in a way that its parser cannot see."""

    code = "usage"


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. 0 is success, 1 a refusal or failure, 2 wrong usage."""
    arguments = list(sys.argv[1:] if argv is None else argv)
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
    return import_module(f"factbus.cli.{'import_' if command == 'import' else command.replace('-', '_')}").app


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
