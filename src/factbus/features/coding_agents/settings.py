"""The settings that connect each agent, in that agent's own format."""

import json
import shlex
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from factbus.connectors.coding_agents import CLAUDE_CODE, CODEX, GEMINI, CodingAgent
from factbus.features.coding_agents.codex_config import LOGS_PATH

HOOK_TIMEOUT_SECONDS = 10
GATE_TIMEOUT_SECONDS = 600
TEMPORALITY = "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE"

AgentSettings = dict[str, Any]


@dataclass(frozen=True)
class Destination:
    """Where an agent reports, and with which token."""

    url: str
    token: str
    ca_file: str | None

    def exporter_env(self, protocol: str) -> dict[str, str]:
        return {
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.url,
            "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer {self.token}",
            # A running total makes up for the exports that an outage lost. A delta is gone.
            TEMPORALITY: "cumulative",
        }

    def hook_env(self) -> dict[str, str]:
        env = {"FACTBUS_URL": self.url, "FACTBUS_TOKEN": self.token}
        return env | {"FACTBUS_CA_FILE": self.ca_file} if self.ca_file else env


@dataclass(frozen=True)
class HookCommand:
    """`program` starts factbus, by its full path: an agent that cannot find its hook runs the tool anyway."""

    program: list[str]
    gate: bool

    def entries(self, agent: CodingAgent, *, per_second: int = 1, **fields: object) -> AgentSettings:
        """The agent's `hooks` setting. `per_second` is the unit of its timeouts, and `fields` go in each hook."""

        def entry(gate: bool) -> list[AgentSettings]:
            which = [] if agent is CLAUDE_CODE else ["--agent", agent.name]
            command = shlex.join([*self.program, "hook", *which, *(["--gate"] if gate else [])])
            timeout = per_second * (GATE_TIMEOUT_SECONDS if gate else HOOK_TIMEOUT_SECONDS)
            hook = {"type": "command", "command": command, "timeout": timeout, **fields}
            if gate and agent is not GEMINI:
                hook["statusMessage"] = "Checking with factbus. A held call waits for approval"
            return [{"matcher": "*", "hooks": [hook]}]

        return {agent.before_tool: entry(self.gate)} | {name: entry(False) for name in agent.after_tool}


def this_program() -> list[str]:
    """The command that starts this installation of factbus from any folder, whatever the PATH."""
    folders = (sysconfig.get_path("scripts"), sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")))
    script = next(filter(None, (shutil.which("factbus", path=folder) for folder in folders)), None)
    # -P, or a `factbus` folder in the agent's project would be run in its place.
    return [Path(script).as_posix()] if script else [Path(sys.executable).as_posix(), "-P", "-m", "factbus"]


def claude_code_settings(destination: Destination, hook: HookCommand) -> AgentSettings:
    env = {
        "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
        "OTEL_LOGS_EXPORTER": "otlp",
        "OTEL_METRICS_EXPORTER": "otlp",
        **destination.exporter_env("http/protobuf"),
        "OTEL_LOG_USER_PROMPTS": "0",
        "OTEL_LOG_TOOL_DETAILS": "1",
        # Tells a person's answer from a saved rule under `claude -p`.
        "OTEL_METRICS_INCLUDE_ENTRYPOINT": "true",
        # Claude Code keeps OTEL_ variables from its hooks.
        **destination.hook_env(),
    }
    if destination.ca_file:
        env["NODE_EXTRA_CA_CERTS"] = destination.ca_file
    return {"env": env, "hooks": hook.entries(CLAUDE_CODE)}


def codex_settings(destination: Destination, hook: HookCommand) -> AgentSettings:
    """Export only logs: its metrics name no session, and one turn makes over a thousand spans."""
    exporter: AgentSettings = {
        "endpoint": destination.url + LOGS_PATH,
        "protocol": "binary",
        "headers": {"Authorization": f"Bearer {destination.token}"},
    }
    if destination.ca_file:
        exporter["tls"] = {"ca-certificate": destination.ca_file}
    return {"otel": {"log_user_prompt": False, "exporter": {"otlp-http": exporter}}, "hooks": hook.entries(CODEX)}


def gemini_settings(destination: Destination, hook: HookCommand) -> AgentSettings:
    """Gemini CLI's metrics are always cumulative, so no temporality is set."""
    telemetry = {
        "enabled": True,
        "target": "local",
        "otlpProtocol": "http",
        "otlpEndpoint": destination.url,
        "otlpHeaders": {"Authorization": f"Bearer {destination.token}"},
        "logPrompts": False,
    }
    return {"telemetry": telemetry, "hooks": hook.entries(GEMINI, per_second=1000, env=destination.hook_env())}


def codex_toml(settings: AgentSettings) -> str:
    """Each hook is an entry of an array of tables, so that the text can be appended to a file that has others."""
    tables = [("[otel]", settings["otel"])]
    tables += [(f"[[hooks.{name}]]", entry) for name, entries in settings["hooks"].items() for entry in entries]
    return "\n".join(
        f"{header}\n" + "".join(f"{key} = {_toml_value(value)}\n" for key, value in table.items())
        for header, table in tables
    )


def _toml_value(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml_value(inner)}" for key, inner in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
