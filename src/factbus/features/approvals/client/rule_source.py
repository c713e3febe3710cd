"""Fetching a token's rules, and keeping the last ones for when the server is away."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from hashlib import sha256
from uuid import uuid4

import msgspec
import platformdirs

from factbus.api.stops import AgentStop
from factbus.client.calling import call_operation
from factbus.client.connection import BlockingConnection, Target
from factbus.client.http import UnreachableError
from factbus.client.modes import finish
from factbus.errors import FactbusError, ForbiddenError, RateLimitedError, UnauthenticatedError
from factbus.features.approvals.api.decisions import GET_RULEBOOK, CallDecision, ReadRules, Rulebook, decide, read_rules
from factbus.features.approvals.api.rules import TOOL
from factbus.tooluse.calls import ToolUse

FETCH_SECONDS = 2
FIRST_FETCH_SECONDS = 10  # with no rules to fall back on, giving up costs more
PAUSE_SECONDS = 5


@dataclass(frozen=True)
class KnownRules:
    book: Rulebook

    @cached_property
    def _rules_for(self) -> Callable[[str], ReadRules]:
        """Most rules are about other tools, and an agent calls the same few again and again."""
        rules, agent = read_rules(self.book.rules or []), self.book.agent
        return lru_cache(1024)(lambda tool: [(rule, match) for rule, match in rules if match.covers(tool, TOOL, agent)])

    def decide(self, use: ToolUse, facts: Mapping[str, str | None]) -> CallDecision:
        decision = decide(self._rules_for(use.tool), self.book.stop_for(facts), self.book.agent, use)
        return replace(decision, rules_version=self.book.version)


class RuleSource:
    """It blocks, and has a connection of its own, so that it serves any thread and any event loop."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._connection, self._process = BlockingConnection(target), os.getpid()
        name = sha256(f"{target.url} {target.token}".encode()).hexdigest()[:16]
        self._file = platformdirs.user_state_path("factbus") / "rules" / f"{name}.json"
        self._paused_until = 0.0
        self.is_away = False  # whether the last fetch got no answer
        self.last: KnownRules | None = None
        with suppress(OSError, ValueError, msgspec.DecodeError):
            self.last = KnownRules(msgspec.json.decode(self._file.read_bytes(), type=Rulebook))

    @property
    def patience_seconds(self) -> float:
        return min(FETCH_SECONDS if self.last else FIRST_FETCH_SECONDS, self._target.timeout_seconds)

    def fetch(self) -> KnownRules:
        """The rules as they are now. Raises if the server does not say."""
        last, began = self.last, time.monotonic()
        if began < self._paused_until:
            raise UnreachableError(f"The server at {self._target.url} did not answer in time.")
        try:
            book = self._ask(last.book.version if last else None)
        except (UnauthenticatedError, ForbiddenError) as refusal:
            # Kept like any other answer: a revoked token must not get its old rules back when the server goes away.
            book = Rulebook(version="", stop=AgentStop("token_refused", str(refusal)), rules=[])
        except FactbusError as error:
            self.is_away = True
            # A server that hangs would otherwise delay every call.
            if time.monotonic() - began >= self.patience_seconds and not isinstance(error, RateLimitedError):
                self._paused_until = time.monotonic() + PAUSE_SECONDS
            raise
        self.is_away = False
        if last and book.rules is None:
            book = msgspec.structs.replace(book, rules=last.book.rules)
        if last and book == last.book:
            return last
        self.last = known = KnownRules(book)
        with suppress(OSError):
            self._save(book)
        return known

    def close(self) -> None:
        finish(self._connection.close())

    def _ask(self, version: str | None) -> Rulebook:
        if self._process != os.getpid():  # a forked child would read its parent's answers
            self._connection, self._process = BlockingConnection(self._target), os.getpid()
        seconds = self.patience_seconds
        self._connection.target = replace(self._target, timeout_seconds=seconds, retry_seconds=0)
        deadline = time.monotonic() + seconds
        while True:
            try:
                return finish(call_operation(self._connection, GET_RULEBOOK, known=version or None))
            except RateLimitedError as error:
                # A busy agent is the one that most needs to hear that it is stopped.
                if time.monotonic() + error.retry_after_seconds > deadline:
                    raise
                time.sleep(max(error.retry_after_seconds, 0.05))
            except (ValueError, msgspec.DecodeError):
                raise UnreachableError(f"{self._target.url} did not answer as a factbus server would.") from None

    def _save(self, book: Rulebook) -> None:
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Agents run side by side, and none may read half a file.
        draft = self._file.with_suffix(f".{uuid4().hex}")
        draft.write_bytes(msgspec.json.encode(book))
        draft.replace(self._file)
