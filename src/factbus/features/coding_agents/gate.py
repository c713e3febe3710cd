"""`factbus hook --gate`: hold a coding agent's tool call until people approve it, if an approval policy matches.

The agents run the tool when a hook times out, so every wait here has a deadline ahead of theirs.
Letting a call through prints no decision: an `allow` would skip the user's own prompts.
"""

import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

import msgspec
import platformdirs

from factbus.cli.text import printable
from factbus.client.calling import call_operation
from factbus.client.connection import BlockingConnection, Target
from factbus.client.digests import digest
from factbus.client.http import UnreachableError
from factbus.client.modes import Sync, finish
from factbus.connectors.coding_agents import accesses_of
from factbus.connectors.hooks import HookedCall
from factbus.errors import FactbusError, ForbiddenError, InvalidError, UnauthenticatedError
from factbus.features.approvals.api.rules import LIST_RULES, ApprovalRule
from factbus.features.approvals.client import Approval, ApprovalDeniedError, Approvals
from factbus.tooluse.calls import ToolUse

T = TypeVar("T")

RULES_SECONDS = 2
FIRST_RULES_SECONDS = 10  # with none cached, giving up denies every call
WAIT_SECONDS = 570
LIMIT_SECONDS = 585  # `factbus connect` gives the hook 600
WITHDRAW_SECONDS = 2
SUBJECT_KIND = "tool"


def check_call(call: HookedCall) -> None:
    """Return if the call may go on, and raise if not. A request that is no longer waited for is withdrawn."""
    if not isinstance(call.hook.tool_input, dict):
        raise InvalidError("The hook's `tool_input` is not an object.")
    target = Target.find(timeout_seconds=5, retry_seconds=0)
    request: Future[Approval] = Future()
    try:
        _call_with_deadline(LIMIT_SECONDS, lambda: _ask_if_needed(call, target, request))
    except (KeyboardInterrupt, UnreachableError):
        # Cancelling fails once the request is on its way, and stops it otherwise.
        with suppress(FactbusError, TimeoutError):
            if not request.cancel():
                _call_with_deadline(WITHDRAW_SECONDS, lambda: _approvals(target).cancel(request.result().id))
        raise


def cause_of(error: BaseException) -> tuple[str, str | None]:
    """The reason code and approval id with which a denial is recorded."""
    if isinstance(error, ApprovalDeniedError):
        return f"approval_{error.status}", error.approval_id
    return "approval_canceled" if isinstance(error, KeyboardInterrupt) else "approval_unanswered", None


def _ask_if_needed(call: HookedCall, target: Target, request: Future[Approval]) -> None:
    hook = call.hook
    use = ToolUse(hook.action, hook.arguments, hook.cwd)
    matched = [rule.id for rule in _rules(target) if rule.match.matches(use, SUBJECT_KIND)]
    if not (matched and request.set_running_or_notify_cancel()):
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
        _approvals(target).require(
            hook.action,
            subject_kind=SUBJECT_KIND,
            subject_ref=printable(subject)[-500:] or call.operation_id,
            reason=None if use.script.understood else "What this command would run cannot be told from its text.",
            preview=hook.arguments | folder,
            input_digest=digest(hook.arguments),
            execution_id=call.session,
            operation_id=call.operation_id,
            matched_policies=matched,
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


def _rules(target: Target) -> list[ApprovalRule]:
    """Fetched at every call, so that a new policy applies at once. The cache is used while the server is down."""
    name = sha256(f"{target.url} {target.token}".encode()).hexdigest()[:16]
    cache = platformdirs.user_state_path("factbus") / "hook" / f"{name}.rules-v1.json"
    seconds = RULES_SECONDS if cache.exists() else FIRST_RULES_SECONDS
    connection = BlockingConnection(replace(target, timeout_seconds=seconds))
    try:
        rules = _call_with_deadline(seconds, lambda: finish(call_operation(connection, LIST_RULES))).items
    except (UnauthenticatedError, ForbiddenError):
        raise  # A revoked token would otherwise run on its last rules for ever.
    except FactbusError as error:
        try:
            return msgspec.json.decode(cache.read_bytes(), type=list[ApprovalRule])
        except (OSError, msgspec.DecodeError):
            raise UnreachableError(f"The approval rules are not known yet. {error.message}") from None
    with suppress(OSError):
        _write_cache(cache, msgspec.json.encode(rules))
    return rules


def _write_cache(cache: Path, rules: bytes) -> None:
    if cache.exists() and cache.read_bytes() == rules:
        return
    cache.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Hooks run side by side, and none may read half a file.
    draft = cache.with_suffix(f".{os.getpid()}")
    draft.write_bytes(rules)
    draft.replace(cache)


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
