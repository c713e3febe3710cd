"""`factbus connect`."""

import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from cyclopts import Parameter
from msgspec.structs import asdict

from factbus.cli import UsageError
from factbus.cli.operator import call, items, operator_target
from factbus.cli.options import Csv, Json, Label, labels, new_app
from factbus.cli.output import note, print_json, say, show_table
from factbus.connectors.coding_agents import CLAUDE_CODE, CODEX, CODING_AGENTS, GEMINI, CodingAgent
from factbus.errors import ForbiddenError
from factbus.features.coding_agents.installed_settings import read_settings, settings_path
from factbus.features.coding_agents.settings import (
    AgentSettings,
    Destination,
    HookCommand,
    claude_code_settings,
    codex_settings,
    codex_toml,
    gemini_settings,
    this_program,
)
from factbus.features.coding_agents.setup_checks import check_setup
from factbus.features.telemetry.api import LIST_SKIPPED
from factbus.features.tokens import api as tokens

app = new_app("connect")


@dataclass(frozen=True, kw_only=True)
class AgentOptions:
    """
    Args:
        user: The person whose laptop this is. Their spend and decisions are recorded under this name.
            After `factbus login`, it is you by default.
        gate: Also hold a tool call for approval when an approval policy matches it.
        name: The token's name, by which you will recognise it when it falls silent.
        url: The server's address as the agent will reach it, if that is not the one you use.
        hook_path: The full path of `factbus` on the agent's machine, if that is not this one.
    """

    user: str | None = None
    gate: bool = False
    name: str | None = None
    url: str | None = None
    hook_path: str | None = None
    label: Label = None
    json: Json = False


_AgentOptions = Annotated[AgentOptions, Parameter(name="*")]
_DEFAULTS = AgentOptions()


@app.command
def claude_code(*, options: _AgentOptions = _DEFAULTS) -> None:
    """Make a token for Claude Code, and print the settings that connect it."""
    _connect_agent(CLAUDE_CODE, options, claude_code_settings, "Merge this into ~/.claude/settings.json.")


@app.command
def codex(*, options: _AgentOptions = _DEFAULTS) -> None:
    """Make a token for Codex, and print the settings that connect it."""
    where = "Add this to the end of ~/.codex/config.toml. Then trust the hooks with /hooks in Codex, or it skips them."
    _connect_agent(CODEX, options, codex_settings, where)


@app.command
def gemini(*, options: _AgentOptions = _DEFAULTS) -> None:
    """Make a token for Gemini CLI, and print the settings that connect it."""
    _connect_agent(GEMINI, options, gemini_settings, "Merge this into ~/.gemini/settings.json.")


@app.command
def otel(
    *,
    user: str | None = None,
    name: str | None = None,
    protocol: Literal["http/protobuf", "http/json", "grpc"] = "http/protobuf",
    url: str | None = None,
    label: Label = None,
    json: Json = False,
) -> None:
    """Make a token for an OpenTelemetry exporter, and print the variables that point it here.

    Args:
        user: The person whose laptop this is. Their spend is recorded under this name.
        name: The name of the token and of the service, which names the agent wherever a span does not.
            The default is this shell's OTEL_SERVICE_NAME, or else `otel`.
        protocol: What the exporter speaks.
        url: The server's address as the exporter will reach it. For gRPC, give that of `--grpc-listen`.
    """
    if protocol == "grpc" and not url:
        raise UsageError("gRPC has a port of its own. Give its address too, such as --url http://127.0.0.1:4317.")
    name = name or os.environ.get("OTEL_SERVICE_NAME") or "otel"
    token, destination = _new_token(_create_for_service, {"name": name, "role": "producer"}, user, label, url)
    env = {f"OTEL_{signal}_EXPORTER": "otlp" for signal in ("TRACES", "LOGS", "METRICS")}
    env |= destination.exporter_env(protocol) | {"OTEL_SERVICE_NAME": name}
    if destination.ca_file:
        env["OTEL_EXPORTER_OTLP_CERTIFICATE"] = destination.ca_file
    if json:
        print_json({**asdict(token), "env": env})
        return
    note(f"Made the producer token {token.name}, which is shown only once.")
    _note_whose(token)
    note("Set these where the agent runs:")
    for variable, value in env.items():
        say(f"export {variable}={shlex.quote(value)}")


@app.command
def check(
    agent: Literal["claude-code", "codex", "gemini"], /, *, settings: Path | None = None, json: Json = False
) -> int:
    """Read an agent's settings on this machine, run its hooks, and say what works and what does not.

    Args:
        agent: Whose settings to check.
        settings: The settings file, if it is not the one in your home folder. Its hooks are run.
    """
    chosen = CODING_AGENTS[agent]
    path = settings or settings_path(chosen)
    checks = list(check_setup(chosen, read_settings(chosen, path)))
    works = all(each.ok for each in checks)
    if json:
        print_json({"agent": agent, "settings": str(path), "ok": works, "checks": checks})
    else:
        note(f"Read {path}.")
        for each in checks:
            say(("ok      ", "green") if each.ok else ("FAILED  ", "red"), f"{each.name}: {each.detail}")
    return 0 if works else 1


@app.command
def status(*, json: Json = False, csv: Csv = False) -> None:
    """Count the telemetry that was refused or did not become events, by reason."""
    show_table(
        items(LIST_SKIPPED),
        {"Reason": "reason", "Count": "count", "Last seen": "last_seen", "Meaning": "description"},
        json=json,
        csv=csv,
        empty="No telemetry has been refused or skipped.",
    )


def _connect_agent(
    agent: CodingAgent, options: AgentOptions, build: Callable[[Destination, HookCommand], AgentSettings], where: str
) -> None:
    if options.hook_path and not (options.hook_path.startswith("/") or options.hook_path[1:2] == ":"):
        raise UsageError("--hook-path is a full path, such as /usr/local/bin/factbus.")
    holder = {"role": "agent", "agent": agent.name} if options.gate else {"role": "producer"}
    wanted = {"name": options.name or agent.name, **holder}
    token, destination = _new_token(_create_for_person, wanted, options.user, options.label, options.url)
    settings = build(
        destination, HookCommand([options.hook_path] if options.hook_path else this_program(), options.gate)
    )
    if options.json:
        print_json({**asdict(token), **settings})
        return
    note(f"Made the {token.role} token {token.name}, which is shown only once.")
    _note_whose(token)
    note(where)
    if agent is CODEX:
        print(f"\n{codex_toml(settings)}", end="", flush=True)
    else:
        print_json(settings)
    if agent is GEMINI and destination.ca_file:
        note(f"Set NODE_EXTRA_CA_CERTS={destination.ca_file} where Gemini CLI runs. It has no setting for that.")
    if options.gate:
        note("Say which calls to hold with `factbus policies create NAME FILE --kind approval`.")
        note("Until the gate has reached the server once, it denies every call.")
    note(f"Restart the agent. `factbus connect check {agent.name}` says whether the set-up works.")


def _new_token(
    create: Callable[[dict[str, Any]], tokens.IssuedToken],
    wanted: dict[str, Any],
    user: str | None,
    label: Label,
    url: str | None,
) -> tuple[tokens.IssuedToken, Destination]:
    if url and not (url.startswith(("http://", "https://")) and url.isprintable()):
        raise UsageError("--url starts with http:// or https://.")
    target = operator_target()
    url = (url or target.url).rstrip("/")
    ca_file = str(Path(target.ca_file).resolve()) if target.ca_file and urlsplit(url).scheme == "https" else None
    token = create(wanted | {"user": user or None, "labels": labels(label) or None})
    return token, Destination(url, token.token, ca_file)


def _create_for_person(wanted: dict[str, Any]) -> tokens.IssuedToken:
    """A coding agent works for somebody: unless another is named, the person who has signed in."""
    try:
        return call(tokens.CREATE_OWN, **wanted)
    except ForbiddenError as error:
        if error.code != tokens.NOT_OWN:
            raise
    return call(tokens.CREATE, **wanted)


def _create_for_service(wanted: dict[str, Any]) -> tokens.IssuedToken:
    """An admin's exporter is a service, whose token must outlive their access. Anyone else's is their own."""
    try:
        return call(tokens.CREATE, **wanted)
    except ForbiddenError as refusal:
        try:
            return call(tokens.CREATE_OWN, **wanted)
        except ForbiddenError:
            raise refusal from None


def _note_whose(token: tokens.IssuedToken) -> None:
    if token.person_id:
        note(f"It is in the name of {token.user}. It outlives this sign-in, and ends with your access.")
