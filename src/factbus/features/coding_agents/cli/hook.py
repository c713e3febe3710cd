"""`factbus hook`: record one hook call of Claude Code, Codex or Gemini CLI.

It runs around every tool call, so it imports little. Only the gate exits 2, which the agent takes for a refusal. It
prints nothing on standard output, which the agent reads.
"""

# ruff: noqa: E402
import gc
import sys

# What imports create is never garbage. Searching it for some, now and again at exit, would be a sixth of the run.
gc.disable()
# Where click and rich are installed, httpx loads its own command line too, which is a fifth of this program's run.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]

import json
import os
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from factbus.cli.interrupts import stopping_as_interrupt
from factbus.cli.text import printable
from factbus.client.connection import BlockingConnection, Target
from factbus.client.http import Http
from factbus.client.inputs import send_input
from factbus.client.modes import Async, finish
from factbus.client.sending import BATCH_EVENTS, forward, send
from factbus.client.spool import Spool, SpoolError, default_spool, other_backlogs, take_over
from factbus.connectors.coding_agents import CLAUDE_CODE, CODEX, CODING_AGENTS, GEMINI, CodingAgent
from factbus.connectors.hooks import HookedCall, HookStep, ToolHook, read_tool_hook
from factbus.connectors.importers.importer import masked
from factbus.errors import FactbusError, InvalidError
from factbus.events.event import Event
from factbus.features.coding_agents import gemini_calls
from factbus.ids import new_id
from factbus.text import decode_text

gc.freeze()
gc.enable()

DENY = 2
SEND_SECONDS = 1.5

# Hooks at which no tool is about to run unchecked. Exit status 2 would mean something else there, such as "go on".
_OTHER_HOOKS = {
    *("SessionStart", "SessionEnd", "UserPromptSubmit", "Notification", "PermissionRequest", "PreCompact", "Stop"),
    *("SubagentStart", "SubagentStop", "PostCompact", "BeforeAgent", "AfterAgent", "BeforeModel", "AfterModel"),
    *("BeforeToolSelection", "PreCompress"),
}

HELP = """Usage: factbus hook [--agent claude-code|codex|gemini] [--gate]

Serve one hook call of a coding agent, read from standard input. `factbus connect AGENT` prints the settings.

The call is recorded at FACTBUS_URL with FACTBUS_TOKEN. While the server is away, calls wait in a spool, and a later
hook sends them; so does `factbus hook </dev/null`. Recording never fails or blocks the agent.

  --agent  Whose hook this is. The default is claude-code.
  --gate   Before a tool runs, deny it or ask for approval, as the policies say."""


def app(argv: list[str]) -> int:
    if {"--help", "-h"} & set(argv) or sys.stdin.isatty():
        print(HELP)
        return 0
    words = [part for word in argv for part in word.split("=", 1)]
    if "--gate" not in words:
        _report_errors(lambda: _record_only(_agent_of(words), sys.stdin.buffer.read()))
        return 0
    # The agent runs the tool after any exit status but 2, so every failure from here on ends in 2.
    with stopping_as_interrupt():
        try:
            _record_and_gate(_agent_of(words), sys.stdin.buffer.read())
        except BaseException as error:
            with suppress(OSError):
                print(f"factbus denied this call. {printable(_explained(error))}", file=sys.stderr)
            return DENY
    return 0


def _agent_of(words: list[str]) -> CodingAgent:
    name = [*words, ""][words.index("--agent") + 1] if "--agent" in words else CLAUDE_CODE.name
    if name not in CODING_AGENTS:
        raise InvalidError(f"--agent takes one of {', '.join(CODING_AGENTS)}.")
    if set(words) - {"--gate", "--json", "--agent", name}:
        _warn("An option is not known, and was ignored. `factbus hook --help` lists them.")
    if name == CODEX.name:
        from factbus.features.coding_agents.codex_config import hook_environment

        os.environ.update(hook_environment())
    return CODING_AGENTS[name]


def _record_only(agent: CodingAgent, hook_input: bytes) -> None:
    events: list[Event] = []
    try:
        if hook_input.strip() and (hook := _read(agent, hook_input)):
            call, key = _identify(agent, hook, hook.step)
            events += call.events(datetime.now(UTC), key)
    except InvalidError as error:
        _warn(f"The hook's input was not recorded: {error}")
    _record(events)


def _record_and_gate(agent: CodingAgent, hook_input: bytes) -> None:
    hook = _read(agent, hook_input)
    if hook is None or hook.step != "proposed":
        _report_errors(lambda: _record_only(agent, hook_input))
        return
    from factbus.features.approvals.api.decisions import CallDecision
    from factbus.features.approvals.client.gatekeeper import cause_of
    from factbus.features.coding_agents import gate
    from factbus.features.inputs.client import input_entries

    hook.session_id, hook.tool_use_id = hook.session_id or new_id(), hook.tool_use_id or new_id()
    call, _ = _identify(agent, hook, "proposed")
    _report_errors(lambda: _record([*call.events(datetime.now(UTC))]))

    def record_decision(decision: CallDecision) -> None:
        if decision.verdict != "allow":
            evidence, kept = gate.evidence_of(call, decision), hook.arguments if decision.keep_input else None
            _report_errors(lambda: _record([evidence], input_entries(str(evidence.id), kept)))

    try:
        gate.check_call(call, record_decision)
    except BaseException as error:
        reason_code, approval_id = cause_of(error)
        _, key = _identify(agent, hook, "rejected")
        _report_errors(lambda: _record([call.rejection(reason_code, approval_id, datetime.now(UTC), key)]))
        raise


def _read(agent: CodingAgent, hook_input: bytes) -> ToolHook | None:
    """None for a hook that is known not to be about a tool call."""
    try:
        given = json.loads(decode_text(hook_input, "The hook's input"))
        hook = read_tool_hook(agent, given)
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"This is not a hook's input: {error}.") from None
    if hook is None and (name := str(given["hook_event_name"])) not in _OTHER_HOOKS:
        raise InvalidError(
            f"{name[:100]} is not a hook that factbus knows from {agent.name}.",
            hint="If it is another agent's, name that with --agent.",
        )
    return hook


def _identify(agent: CodingAgent, hook: ToolHook, step: HookStep) -> tuple[HookedCall, str | None]:
    if agent is not GEMINI:
        return HookedCall.as_named(agent, hook), None
    try:
        return gemini_calls.identify(hook, step)
    except (OSError, sqlite3.Error) as error:
        _warn(f"Calls cannot be numbered, so telemetry may count this one again: {error}.")
        return HookedCall(agent, hook, str(hook.session_id), hook.tool_use_id or new_id()), None


def _record(events: Sequence[Event], inputs: Sequence[bytes] = ()) -> None:
    target = Target.find(timeout_seconds=SEND_SECONDS, retry_seconds=0)
    bodies = [msgspec.json.encode(masked(event)) for event in events]
    http = Http(BlockingConnection(target), Async)
    spool = default_spool(target.token, "hook")
    try:
        spool.add([*bodies, *inputs])
    except SpoolError as error:
        _warn(str(error))
        _run_with_deadline(lambda: _send_directly(http, bodies, inputs))
    else:
        _run_with_deadline(lambda: _send_waiting(spool, http))
        if spool.span():
            spool.sync()


def _send_directly(http: Http[Async], events: Sequence[bytes], inputs: Sequence[bytes]) -> None:
    finish(send(http, events))
    for entry in inputs:
        finish(send_input(http, entry))


def _send_waiting(spool: Spool, http: Http[Async]) -> None:
    with suppress(FactbusError):  # sending reports a server that is away, and the next hook tries again
        finish(take_over(spool, other_backlogs(spool), http))
    while finish(forward(spool, http, harmless=frozenset({"event_id_reused"}))) == BATCH_EVENTS:
        pass


def _run_with_deadline(work: Callable[[], object]) -> None:
    """Wait for a thread, because a socket's timeout covers neither a name lookup nor an answer that comes slowly."""
    thread = threading.Thread(target=_report_errors, args=(work,), daemon=True)
    thread.start()
    thread.join(SEND_SECONDS)


def _report_errors(work: Callable[[], object]) -> None:
    try:
        work()
    except Exception as error:
        _warn(_explained(error))


def _explained(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "The wait was interrupted."
    return str(error) if isinstance(error, FactbusError) else f"Unexpected {type(error).__name__}."


def _warn(text: str) -> None:
    print(f"factbus hook: {printable(text)}", file=sys.stderr)
