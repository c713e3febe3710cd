"""`factbus hook --gate`: deny a coding agent's tool call, or hold it until people approve it, as the rules say.

The agents run the tool when a hook times out, so every wait here has a deadline ahead of theirs.
Letting a call through prints no decision: an `allow` would skip the user's own prompts.
"""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from factbus.cli.text import printable
from factbus.client.connection import BlockingConnection, Target
from factbus.client.digests import digest
from factbus.client.http import UnreachableError
from factbus.client.modes import Sync
from factbus.connectors.coding_agents import accesses_of
from factbus.connectors.hooks import HookedCall
from factbus.errors import FactbusError, InvalidError
from factbus.events.event import Event
from factbus.events.payloads import PolicyDecided
from factbus.events.record import Actor, Context
from factbus.features.approvals.api.decisions import CallDecision
from factbus.features.approvals.client import Approval, Approvals
from factbus.features.approvals.client.gatekeeper import Gatekeeper, raise_if_denied
from factbus.features.approvals.client.rule_source import FIRST_FETCH_SECONDS
from factbus.ids import new_id
from factbus.tooluse.calls import ToolUse

T = TypeVar("T")

WAIT_SECONDS = 570
LIMIT_SECONDS = 585  # `factbus connect` gives the hook 600
WITHDRAW_SECONDS = 2


def check_call(call: HookedCall, on_decision: Callable[[CallDecision], object]) -> None:
    """Return if the call may go on, and raise if not. A request that is no longer waited for is withdrawn."""
    if not isinstance(call.hook.tool_input, dict):
        raise InvalidError("The hook's `tool_input` is not an object.")
    target = Target.find(timeout_seconds=FIRST_FETCH_SECONDS, retry_seconds=0)
    request: Future[Approval] = Future()
    try:
        _call_with_deadline(LIMIT_SECONDS, lambda: _ask_if_needed(call, target, request, on_decision))
    except (KeyboardInterrupt, UnreachableError):
        # Cancelling fails once the request is on its way, and stops it otherwise.
        with suppress(FactbusError, TimeoutError):
            if not request.cancel():
                _call_with_deadline(WITHDRAW_SECONDS, lambda: _approvals(target).cancel(request.result().id))
        raise


def evidence_of(call: HookedCall, decision: CallDecision) -> Event:
    """The decision as a step of the agent's run."""
    payload = PolicyDecided(
        tool=call.tool,
        operation_id=call.operation_id,
        input_digest=digest(call.hook.arguments),
        authorization=decision.authorization,
        reason_code=decision.reason_code,
    )
    run = Context(actor=Actor(type="ai_agent", id=call.agent.name), execution_id=call.session)
    return Event(
        id=new_id(), type="policy.decided", source=call.agent.name, time=datetime.now(UTC), payload=payload, context=run
    )


def _ask_if_needed(
    call: HookedCall, target: Target, request: Future[Approval], on_decision: Callable[[CallDecision], object]
) -> None:
    hook = call.hook
    use = ToolUse(hook.action, hook.arguments, hook.cwd)
    facts = {"agent": call.agent.name, "session": call.session}
    gatekeeper = Gatekeeper(BlockingConnection(target), Sync)
    try:
        known = _call_with_deadline(gatekeeper.source.patience_seconds, gatekeeper.source.fetch)
    except FactbusError as error:
        decision = gatekeeper.decide_offline(use, facts, error)
    else:
        decision = known.decide(use, facts)
    if decision.verdict == "unchecked":
        raise UnreachableError(decision.message)
    on_decision(decision)
    raise_if_denied(decision)
    if not (decision.verdict == "hold" and request.set_running_or_notify_cancel()):
        return

    def announce(approval: Approval) -> None:
        request.set_result(approval)
        _tell_user(
            f"factbus is holding this {approval.action} call ({approval.subject_ref}) until it is approved."
            f" Waiting for someone to run: factbus approvals approve {approval.id}"
        )

    subject = ", ".join(access.resource for access in accesses_of(hook.action, hook.arguments, hook.cwd))
    folder = {"cwd": hook.cwd} if hook.cwd and "cwd" not in hook.arguments else {}
    try:
        gatekeeper.hold(
            use,
            decision,
            agent=call.agent.name,
            subject_ref=printable(subject)[-500:] or call.operation_id,
            reason=None if use.script.understood else "What this command would run cannot be told from its text.",
            preview=hook.arguments | folder,
            execution_id=call.session,
            operation_id=call.operation_id,
            timeout=WAIT_SECONDS,
            on_request=announce,
        )
    except UnreachableError as error:
        if not request.done():
            request.set_exception(error)
        raise UnreachableError(f"A policy requires approval for it. {error.message}") from None


def _approvals(target: Target) -> Approvals[Sync]:
    return Approvals(BlockingConnection(target), Sync)


def _tell_user(text: str) -> None:
    """Write to the terminal too, since the agents show a hook's standard error only once it has ended."""
    with suppress(OSError):
        print(printable(text), file=sys.stderr, flush=True)
        if not sys.stderr.isatty():
            Path("/dev/tty").write_text(f"\r\n{printable(text)}\r\n", errors="replace")


def _call_with_deadline(seconds: float, work: Callable[[], T]) -> T:
    """Use a thread, abandoned if it overruns. A socket's timeout covers neither a name lookup nor a slow answer."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        return outcome.result(seconds)
    except TimeoutError:
        raise UnreachableError("The server did not answer in time.") from None
