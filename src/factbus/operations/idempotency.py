"""Running a change once for each idempotency key, and only on the version that its caller saw."""

import re
from collections.abc import Sequence
from datetime import timedelta
from hashlib import blake2b
from typing import Any

import msgspec
import sqlalchemy as sa

from factbus.access.principal import Principal
from factbus.api.operation import Conditions
from factbus.errors import ConflictError, InvalidError, PreconditionFailedError
from factbus.ledger.change import Change
from factbus.operations.handlers import Handler
from factbus.operations.hashes import text_hash
from factbus.operations.tables import answers
from factbus.operations.timers import set_timer
from factbus.store.transaction import Row

ANSWERS_KEPT = timedelta(hours=24)
PRUNE_TIMER = "answer.prune"

# A stored fingerprint holds a name for its operation: the one given here, or else the operation's id. Changing a
# name, or the fields of a body, makes the repeat of a stored request look like another request.
FINGERPRINT_NAMES = {
    "create_work_item": "create_item",
    "transition_work_item": "transition",
    "claim_work_item": "claim",
    "acquire_lease": "acquire",
    "renew_lease": "renew",
    "release_lease": "release",
    "take_over_lease": "takeover",
    "revoke_lease": "revoke",
    "end_holder": "end_session",
    "send_message": "send",
    "ack_message": "ack",
    "retract_message": "retract",
    "reroute_message": "reroute",
    "ask_for_decision": "ask",
    "respond_to_decision_request": "respond",
    "offer_handoff": "offer",
    "accept_handoff": "accept",
    "reject_handoff": "reject",
    "withdraw_handoff": "withdraw",
    "register_binding_spec": "register",
    "retire_binding_spec": "retire",
    "start_binding": "start",
    "open_inbound_binding": "open_inbound",
    "write_to_binding": "write",
    "answer_binding": "answer",
    "cancel_binding": "cancel",
    "reconcile_binding": "check_reconcile",
    "resolve_binding": "resolve",
    "start_workflow_run": "start_run",
    "cancel_workflow_run": "cancel_run",
}

_KEY = re.compile(r"[\x20-\x7e]{1,200}")


class IdempotencyKeyReusedError(ConflictError):
    code = "idempotency_key_reused"
    hint = "Repeat the first request unchanged, or give this one a new key."


def run_once(
    change: Change,
    principal: Principal,
    handler: Handler,
    arguments: Sequence[object],
    conditions: Conditions,
    parts: Sequence[object],
) -> Any:
    """The handler's answer, or the one that it gave before under this idempotency key."""

    def run() -> Any:
        if conditions.if_match is not None:
            about = arguments[: len(handler.operation.variables) or 1]
            _require_version(conditions.if_match, handler.current and handler.current(change.tx, principal, *about))
        return handler.function(change, principal, *arguments, *parts)

    if conditions.idempotency_key is None:
        return run()
    if not _KEY.fullmatch(conditions.idempotency_key):
        message = "An idempotency key is 1 to 200 ASCII characters."
        raise InvalidError(message, field="Idempotency-Key", hint="A UUID will do.")
    key, name = text_hash(f"{principal.id}/{conditions.idempotency_key}"), handler.function.__name__
    request = msgspec.json.encode([FINGERPRINT_NAMES.get(name, name), arguments, conditions.if_match], order="sorted")
    fingerprint = blake2b(request, key=change.tenant.key, person=b"command", digest_size=16).digest()
    if earlier := change.tx.row(sa.select(answers).filter_by(tenant_id=change.tenant.id, key=key)):
        return msgspec.json.decode(_stored_answer(earlier, fingerprint), type=handler.operation.answers)
    answer = run()
    # A claim that found nothing is not remembered: it may find something when it is repeated.
    if answer is not None or handler.operation.answers is None:
        stored = {"key": key, "fingerprint": fingerprint, "answer": msgspec.json.encode(answer).decode()}
        change.tx.execute(sa.insert(answers).values(tenant_id=change.tenant.id, **stored))
        set_timer(change, PRUNE_TIMER, key, change.now + ANSWERS_KEPT)
    return answer


def prune_answer(change: Change, key: str) -> None:
    change.tx.execute(sa.delete(answers).filter_by(tenant_id=change.tenant.id, key=key))


def _require_version(expected: int, current: Any) -> None:
    if current is None:
        raise PreconditionFailedError("This command has no version to match.", field="If-Match", hint="Leave it out.")
    if current.version != expected:
        message = f"The version is {current.version}, not {expected}."
        raise PreconditionFailedError(message, field="If-Match", hint="Read it again, then decide.")


def _stored_answer(earlier: Row, fingerprint: bytes) -> str:
    if earlier.fingerprint != fingerprint:
        raise IdempotencyKeyReusedError("This key was used for another request.", field="Idempotency-Key")
    if earlier.answer is None:
        raise ConflictError("This request was carried out, and its answer has since been erased.", code="answer_erased")
    return str(earlier.answer)
