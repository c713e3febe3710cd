"""Trying an agent's settings as the agent would use them: an empty export, and a made-up call through its hooks."""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec import Struct

from factbus.client.connection import Target
from factbus.client.http import blocking_http
from factbus.connectors.coding_agents import CodingAgent
from factbus.errors import FactbusError
from factbus.features.coding_agents.installed_settings import InstalledHook, InstalledSettings
from factbus.features.coding_agents.settings import GATE_TIMEOUT_SECONDS, Destination
from factbus.ids import new_id

CHECK_NAME = "factbus-connect-check"
_WAIT_SECONDS = 20
_DENIED = 2
# After any variables, the program is a bare name that the shell has to look up.
_ON_THE_PATH = re.compile(r"""\s*(?:\w+=\S*\s+)*["']?[\w.-]+["']?\s""")


class SetupCheck(Struct):
    name: str
    ok: bool
    detail: str


def check_setup(agent: CodingAgent, installed: InstalledSettings) -> Iterator[SetupCheck]:
    yield from [SetupCheck("settings", False, fault) for fault in installed.faults] or [
        SetupCheck("settings", True, "Telemetry is on, and prompts are not sent.")
    ]
    yield _check_exporter(installed.exporter)
    call = {"session_id": CHECK_NAME, "tool_name": CHECK_NAME, "tool_input": {}, "tool_use_id": new_id()}
    for name in (agent.before_tool, *agent.after_tool):
        if hook := installed.hooks.get(name):
            # Only the first two hooks are told of the call, which cannot both succeed and fail.
            told = name in (agent.before_tool, agent.after_tool[0])
            hook_input = call | {"hook_event_name": name, "timestamp": datetime.now(UTC).isoformat()}
            yield _check_hook(name, hook, json.dumps(hook_input) if told else "")
        else:
            yield SetupCheck(name, False, 'There is no `factbus hook` with the matcher "*".')
    if (hook := installed.hooks.get(agent.before_tool)) and "--gate" in hook.command:
        yield _check_gate(hook)


def _check_exporter(exporter: Destination | None) -> SetupCheck:
    if not exporter:
        return SetupCheck("telemetry", False, "No OTLP endpoint over HTTP with a factbus token is set.")
    try:
        target = Target.find(exporter.url, exporter.token, exporter.ca_file, timeout_seconds=10, retry_seconds=0)
        blocking_http(target).post("/v1/logs", {})
    except FactbusError as error:
        return SetupCheck("telemetry", False, error.message)
    return SetupCheck("telemetry", True, f"{target.url} takes exports with this token.")


def _check_hook(name: str, hook: InstalledHook, hook_input: str) -> SetupCheck:
    if _ON_THE_PATH.match(hook.command):
        return SetupCheck(name, False, "Name factbus by its full path. If it is not on PATH, calls run unchecked.")
    status, complaint = _run(hook, hook_input)
    if status is None:
        return SetupCheck(name, False, f"No answer in {_WAIT_SECONDS} s. A policy may hold every call. {complaint}")
    if status or complaint:
        return SetupCheck(name, False, complaint or f"The hook exited with status {status}.")
    return SetupCheck(name, True, "The hook runs.")


def _check_gate(hook: InstalledHook) -> SetupCheck:
    if (hook.timeout or 0) < GATE_TIMEOUT_SECONDS:
        cure = f"Give the hook {GATE_TIMEOUT_SECONDS} seconds. A held call runs once the agent stops waiting."
        return SetupCheck("gate", False, cure)
    if _run(hook, "{}")[0] != _DENIED:
        return SetupCheck("gate", False, "It did not deny an input that it cannot read.")
    return SetupCheck("gate", True, "It denies an input that it cannot read, and has time to wait for a person.")


def _run(hook: InstalledHook, hook_input: str) -> tuple[int | None, str]:
    """The exit status, or None if the hook had to be stopped, and what it wrote to standard error."""
    # This shell's own token would hide that the settings lack one.
    env = {name: value for name, value in os.environ.items() if not name.startswith("FACTBUS_")} | hook.env
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    process = subprocess.Popen(hook.command, shell=True, env=env, stdin=pipe, stdout=nowhere, stderr=pipe)
    try:
        _, complaint = process.communicate(hook_input.encode(), _WAIT_SECONDS)
    except subprocess.TimeoutExpired as overrun:
        process.terminate()
        return None, (overrun.stderr or b"").decode(errors="replace").strip()
    return process.returncode, complaint.decode(errors="replace").strip()
