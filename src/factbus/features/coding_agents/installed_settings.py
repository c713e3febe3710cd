"""Reading an agent's settings on this machine: where it reports, which hooks it runs, and what is set wrongly."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec import Struct, field

from factbus.connectors.coding_agents import CLAUDE_CODE, CODEX, GEMINI, CodingAgent
from factbus.errors import InvalidError, NotFoundError
from factbus.features.coding_agents.codex_config import codex_home, exporter_environment
from factbus.features.coding_agents.settings import TEMPORALITY, AgentSettings, Destination
from factbus.text import decode_text

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_FACTBUS_HOOK = re.compile(r"factbus\S* +hook\b")
_BEARER = re.compile(r"(?:^|,) *authorization=Bearer ([^,]+)", re.IGNORECASE)


class InstalledHook(Struct):
    command: str = ""
    timeout: float | None = None
    env: dict[str, str] = {}


class _HookGroup(Struct):
    matcher: str = ""
    hooks: list[InstalledHook] = field(default_factory=list)


@dataclass(frozen=True)
class InstalledSettings:
    """`hooks` are factbus's own that run for every tool, with timeouts in seconds. `faults` say what to change."""

    exporter: Destination | None
    hooks: dict[str, InstalledHook]
    faults: list[str]


def settings_path(agent: CodingAgent) -> Path:
    if agent is CODEX:
        return codex_home() / "config.toml"
    if agent is GEMINI:
        return Path(os.environ.get("GEMINI_CLI_HOME") or Path.home()) / ".gemini" / "settings.json"
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude") / "settings.json"


def read_settings(agent: CodingAgent, path: Path) -> InstalledSettings:
    if not path.exists():
        raise NotFoundError(f"{path} does not exist.", hint=f"`factbus connect {agent.name}` prints what goes in it.")
    try:
        return {CLAUDE_CODE: _claude_code, CODEX: _codex, GEMINI: _gemini}[agent](path)
    except msgspec.ValidationError as error:
        hint = f"Compare it with what `factbus connect {agent.name}` prints."
        raise InvalidError(f"A setting in {path} has the wrong type: {error}.", hint=hint) from None


def _claude_code(path: Path) -> InstalledSettings:
    settings = _parse(path, json.loads)
    env = {name: str(value) for name, value in _section(settings, "env").items()}
    url, bearer = (
        env.get("OTEL_EXPORTER_OTLP_ENDPOINT"),
        _BEARER.search(unquote(env.get("OTEL_EXPORTER_OTLP_HEADERS", ""))),
    )
    faults = {
        "Set CLAUDE_CODE_ENABLE_TELEMETRY to 1.": not _is_on(env.get("CLAUDE_CODE_ENABLE_TELEMETRY")),
        "Set OTEL_LOGS_EXPORTER to otlp.": "otlp" not in env.get("OTEL_LOGS_EXPORTER", ""),
        "Set OTEL_METRICS_EXPORTER to otlp.": "otlp" not in env.get("OTEL_METRICS_EXPORTER", ""),
        "Set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf.": "http" not in env.get("OTEL_EXPORTER_OTLP_PROTOCOL", ""),
        f"Set {TEMPORALITY} to cumulative, or an outage loses spend.": env.get(TEMPORALITY) != "cumulative",
        "Prompts are sent. Set OTEL_LOG_USER_PROMPTS to 0.": _is_on(env.get("OTEL_LOG_USER_PROMPTS")),
        "No hook runs. Remove disableAllHooks.": settings.get("disableAllHooks"),
    }
    return InstalledSettings(
        Destination(url, bearer[1], env.get("NODE_EXTRA_CA_CERTS")) if url and bearer else None,
        {name: _with_defaults(hook, env, 600) for name, _, hook in _hooks(CLAUDE_CODE, settings)},
        _cures(faults),
    )


def _codex(path: Path) -> InstalledSettings:
    settings, beside = _parse(path, tomllib.loads), path.with_name("hooks.json")
    faults = {
        "Prompts are sent. Set otel.log_user_prompt to false.": _section(settings, "otel").get("log_user_prompt"),
        "No hook runs. Remove features.hooks.": _section(settings, "features").get("hooks") is False,
    }
    states, hooks = _section(settings, "hooks", "state"), {}
    for file, found in ((path, settings), (beside, _parse(beside, json.loads) if beside.exists() else {})):
        for name, position, hook in _hooks(CODEX, found):
            hooks[name] = _with_defaults(hook, {"CODEX_HOME": str(path.parent)}, 600)
            key = f"{file.name}:{re.sub('(?<=.)(?=[A-Z])', '_', name).lower()}:{position}"
            own = [_section(states, it) for it in states if it.endswith(key)]
            trusted = any(state.get("trusted_hash") and state.get("enabled", True) for state in own)
            faults[f"Codex skips the {name} hook until you trust it: run /hooks in Codex."] = not trusted
    env = exporter_environment(settings)
    exporter = Destination(env["FACTBUS_URL"], env["FACTBUS_TOKEN"], env.get("FACTBUS_CA_FILE")) if env else None
    return InstalledSettings(exporter, hooks, _cures(faults))


def _gemini(path: Path) -> InstalledSettings:
    settings = _parse(path, lambda text: json.loads(_STRING_OR_COMMENT.sub(lambda it: it[1] or "", text)))
    telemetry, switches = _section(settings, "telemetry"), _section(settings, "hooksConfig")
    url, bearer = telemetry.get("otlpEndpoint"), _section(telemetry, "otlpHeaders").get("Authorization")
    faults = {
        "Set telemetry.enabled to true.": telemetry.get("enabled") is not True,
        "Set telemetry.target to local.": telemetry.get("target", "local") != "local",
        "Set telemetry.otlpProtocol to http.": telemetry.get("otlpProtocol") != "http",
        "Telemetry goes to a file. Remove telemetry.outfile.": telemetry.get("outfile"),
        "Prompts are sent. Set telemetry.logPrompts to false.": telemetry.get("logPrompts") is not False,
        "No hook runs. Remove hooksConfig.enabled.": switches.get("enabled") is False,
        "Take factbus out of hooksConfig.disabled.": "factbus" in str(switches.get("disabled")),
    }
    ca_file = os.environ.get("NODE_EXTRA_CA_CERTS")
    return InstalledSettings(
        Destination(str(url), str(bearer).removeprefix("Bearer "), ca_file) if url and bearer else None,
        {name: _with_defaults(hook, hook.env, 60_000, per_second=1000) for name, _, hook in _hooks(GEMINI, settings)},
        _cures(faults),
    )


def _parse(path: Path, loads: Callable[[str], Any]) -> AgentSettings:
    try:
        return msgspec.convert(loads(decode_text(path.read_bytes(), path)), AgentSettings)
    except (json.JSONDecodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidError(f"{path} cannot be parsed: {error}.", hint="The agent cannot read it either.") from None


def _section(settings: AgentSettings, *names: str) -> AgentSettings:
    for name in names:
        settings = msgspec.convert(settings.get(name, {}), AgentSettings)
    return settings


def _hooks(agent: CodingAgent, settings: AgentSettings) -> Iterator[tuple[str, str, InstalledHook]]:
    """Each factbus hook that runs for every tool, with its event and its position there."""
    for name in (agent.before_tool, *agent.after_tool):
        groups = msgspec.convert(_section(settings, "hooks").get(name, []), list[_HookGroup])
        for number, group in enumerate(groups):
            for index, hook in enumerate(group.hooks):
                if group.matcher in ("", "*", ".*") and _FACTBUS_HOOK.search(hook.command):
                    yield name, f"{number}:{index}", hook


def _with_defaults(
    hook: InstalledHook, env: dict[str, str], default_timeout: int, per_second: int = 1
) -> InstalledHook:
    return InstalledHook(hook.command, (hook.timeout or default_timeout) / per_second, env)


def _is_on(value: str | None) -> bool:
    return (value or "").lower() in ("1", "true", "yes", "on")


def _cures(faults: dict[str, Any]) -> list[str]:
    return [cure for cure, is_wrong in faults.items() if is_wrong]
