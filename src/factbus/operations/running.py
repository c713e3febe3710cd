"""Running a command as one change: once per idempotency key, and only on the version that its caller saw."""

import re
from collections.abc import Callable
from datetime import timedelta
from functools import cache
from hashlib import blake2b
from typing import Any, TypeVar, TypeVarTuple, get_type_hints

import msgspec
import sqlalchemy as sa

from factbus.access.authenticator import Authenticator
from factbus.access.principal import Principal
from factbus.api.operation import NO_CONDITIONS, Conditions
from factbus.errors import ConflictError, InvalidError, PreconditionFailedError
from factbus.ledger.change import Change
from factbus.ledger.log import Ledger
from factbus.operations.hashes import text_hash
from factbus.operations.idempotency import IdempotencyKeyReusedError
from factbus.operations.tables import answers
from factbus.operations.timers import Timers, set_timer
from factbus.store.transaction import Row, Transaction

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

ANSWERS_KEPT = timedelta(hours=24)

_KEY = re.compile(r"[\x20-\x7e]{1,200}")
_PRUNE = "answer.prune"


class Commands:
    def __init__(self, ledger: Ledger, timers: Timers, authenticator: Authenticator) -> None:
        self._ledger = ledger
        self._timers = timers
        self._authenticator = authenticator
        timers.handlers[_PRUNE] = _prune

    async def run(
        self,
        principal: Principal,
        command: Callable[[Change, Principal, *Arguments], T],
        *arguments: *Arguments,
        conditions: Conditions = NO_CONDITIONS,
        current: Callable[[Transaction], Any] | None = None,
    ) -> T:
        """Run a function that checks its own permissions, and whose annotated answer can be stored as JSON.

        `current` reads, as the principal, the thing whose `version` If-Match is about.
        """

        def guarded(change: Change) -> T:
            if conditions.if_match is not None:
                _require_version(conditions.if_match, current(change.tx).version if current else None)
            return command(change, principal, *arguments)

        def once(change: Change) -> T:
            if not _KEY.fullmatch(conditions.idempotency_key or ""):
                raise InvalidError("An idempotency key is 1 to 200 ASCII characters.", field="Idempotency-Key")
            key = text_hash(f"{principal.id}/{conditions.idempotency_key}")
            request = msgspec.json.encode([command.__name__, arguments, conditions.if_match], order="sorted")
            fingerprint = blake2b(request, key=change.tenant.key, person=b"command", digest_size=16).digest()
            if earlier := change.tx.row(sa.select(answers).filter_by(tenant_id=change.tenant.id, key=key)):
                answer: T = _decoder(command).decode(_stored_answer(earlier, fingerprint))
                return answer
            answer = guarded(change)
            stored = {"key": key, "fingerprint": fingerprint, "answer": msgspec.json.encode(answer).decode()}
            change.tx.execute(sa.insert(answers).values(tenant_id=change.tenant.id, **stored))
            set_timer(change, _PRUNE, key, change.now + ANSWERS_KEPT)
            return answer

        work = guarded if conditions.idempotency_key is None else once
        return await self._ledger.change(principal.tenant, work, by=principal.id)

    async def read(
        self, principal: Principal, query: Callable[[Transaction, Principal, *Arguments], T], *arguments: *Arguments
    ) -> T:
        """Run a query that checks its own permissions, once the deadlines that have passed have taken effect."""
        await self._timers.settle(principal.tenant)
        return await self._ledger.store.read(lambda tx: query(tx, principal, *arguments))

    async def poll(
        self,
        principal: Principal,
        query: Callable[[Transaction, Principal, *Arguments], T],
        *arguments: *Arguments,
        until: Callable[[T], object],
        topic: str,
        seconds: float,
    ) -> T:
        """Read again at each signal of the topic, until the answer satisfies or time is up."""
        answer = await self.read(principal, query, *arguments)

        async def look() -> object:
            nonlocal answer
            # Looked up again, so that a token revoked while it waits is told nothing more.
            answer = await self.read(await self._authenticator.token(principal.id), query, *arguments)
            return until(answer)

        if seconds and not until(answer):
            await self._ledger.store.signals.wait_for(topic, look, seconds=seconds)
        return answer


def _require_version(expected: int, version: int | None) -> None:
    if version is None:
        raise PreconditionFailedError("This command has no version to match.", field="If-Match", hint="Leave it out.")
    if version != expected:
        raise PreconditionFailedError(
            f"The version is {version}, not {expected}.", field="If-Match", hint="Read it again, then decide."
        )


def _stored_answer(earlier: Row, fingerprint: bytes) -> str:
    if earlier.fingerprint != fingerprint:
        raise IdempotencyKeyReusedError("This key was used for another request.", field="Idempotency-Key")
    if earlier.answer is None:
        raise ConflictError("This request was carried out, and its answer has since been erased.", code="answer_erased")
    return str(earlier.answer)


@cache
def _decoder(command: Callable[..., Any]) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(get_type_hints(command)["return"])


def _prune(change: Change, key: str) -> None:
    change.tx.execute(sa.delete(answers).filter_by(tenant_id=change.tenant.id, key=key))
