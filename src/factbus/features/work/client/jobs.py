"""A claimed work item, with its holder's commands. Each is sent with the lease's fence."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Literal, TypeVar

from factbus.client.calling import Api
from factbus.client.connection import Connection
from factbus.client.modes import Async, Mode, call
from factbus.errors import ConflictError, FactbusError
from factbus.features.work.api import items as api
from factbus.features.work.api.fields import Who
from factbus.features.work.api.model import DecisionRequest, Handoff, Leased, WorkItem
from factbus.features.work.client.leases import LeaseRenewer, Leases
from factbus.features.work.client.messages import DecisionRequests, Handoffs

T = TypeVar("T")


class LeaseLostError(ConflictError):
    code = "stale_fence"
    hint = "Stop working on it: someone else may have it now."


class Job(Api[Mode]):
    """What `client.work.claim()` yields. Pass `fence` to other systems, so that they too can refuse a stale holder."""

    def __init__(
        self,
        connection: Connection,
        mode: type[Mode],
        leased: Leased,
        ttl_seconds: int,
        on_lost: Callable[[], object] | None,
    ) -> None:
        super().__init__(connection, mode)
        self.id = leased.work_item_id
        self.item = leased.item
        self.fence = leased.fence
        self.holder_sid = leased.holder_sid
        self._on_lost = on_lost
        self._loop = asyncio.get_running_loop() if mode is Async else None
        self._is_ending = False
        self._renewer = LeaseRenewer(connection.target, leased, ttl_seconds, self._tell_holder)
        self._renewer.start()

    @property
    def lost(self) -> bool:
        """Whether the lease ended without the holder ending it. This makes no request."""
        return not self._renewer.stopped.is_set() and self._renewer.loss() is not None

    def check(self) -> None:
        """Raise LeaseLostError if the lease is lost. Call it before each effect."""
        if self.lost:
            raise LeaseLostError(f"The lease on {self.id} is lost. {self._renewer.loss()}")

    @call
    async def evaluate(
        self,
        key: str,
        state: Literal["passed", "failed", "waived"] = "passed",
        *,
        evidence: bytes | str | None = None,
        evidence_ref: str | None = None,
        decision_id: str | None = None,
    ) -> WorkItem:
        """Mark a criterion. Only the hash of `evidence` is sent, and `evidence_ref` says where to find it."""
        data = evidence.encode() if isinstance(evidence, str) else evidence
        evidence_hash = None if data is None else sha256(data).hexdigest()
        grounds = {"evidence_ref": evidence_ref, "evidence_hash": evidence_hash, "decision_id": decision_id}
        return await self._transition("acceptance.evaluate", key=key, state=state, **grounds)

    @call
    async def submit(self, note: str | None = None) -> WorkItem:
        """Send the item to review."""
        return await self._end_lease_with(self._transition("item.submit", reason=note))

    @call
    async def block(self, reason: str) -> WorkItem:
        return await self._end_lease_with(self._transition("item.block", reason=reason))

    @call
    async def fail(self, reason: str) -> WorkItem:
        return await self._end_lease_with(self._transition("item.fail", reason=reason))

    @call
    async def ask(
        self, decider: Who, question: str, *, key: str, options: Sequence[str] = (), expires_in_seconds: int = 3600
    ) -> DecisionRequest:
        """Ask a person to choose, and wait for the outcome. Its `choice` is None unless they did."""
        requests = DecisionRequests(self._connection, Async)
        asking = requests.ask(
            self.id,
            decider,
            question,
            key=key,
            options=options,
            expires_in_seconds=expires_in_seconds,
            fence=self.fence,
        )
        return await requests.get((await self._fenced(asking)).id, wait=math.inf)

    @call
    async def hand_off(self, target: Who, *, note: str | None = None, expires_in_seconds: int = 300) -> Handoff:
        """Offer the item to another owner, and wait for the outcome. Unless they accept, it is still yours."""
        handoffs = Handoffs(self._connection, Async)

        async def offer_and_wait() -> Handoff:
            offer = handoffs.offer(self.id, target, note=note, expires_in_seconds=expires_in_seconds, fence=self.fence)
            return await handoffs.get((await self._fenced(offer)).id, wait=math.inf)

        return await self._end_lease_with(offer_and_wait(), only_if=lambda handoff: handoff.state == "accepted")

    async def _leave(self, *, failing: bool) -> None:
        """Release the lease if it is still held. If it was lost, raise, unless the block is raising already."""
        if self._renewer.stopped.is_set():
            return
        try:
            await self._end_lease_with(
                self._fenced(Leases(self._connection, Async).release(self.id, self.holder_sid, self.fence))
            )
        except FactbusError:
            if not failing:  # anything but a loss can be ignored, since the lease lapses by itself
                self.check()
        finally:
            self._renewer.stopped.set()

    async def _transition(self, command: str, **fields: object) -> WorkItem:
        body = {"command": command, "fence": self.fence, "holder_sid": self.holder_sid, **fields}
        self.item = (await self._fenced(self._call(api.TRANSITION, self.id, body=body))).as_item()
        return self.item

    async def _fenced(self, command: Awaitable[T]) -> T:
        try:
            return await command
        except ConflictError as refusal:
            if refusal.code != LeaseLostError.code:
                raise
            self._renewer.note_loss(refusal.message)
            raise LeaseLostError(f"The lease on {self.id} is lost. {refusal.message}") from None

    async def _end_lease_with(self, command: Awaitable[T], only_if: Callable[[T], bool] = lambda _: True) -> T:
        # A renewal that crosses this command is refused, which must not be reported as a loss.
        self._is_ending = True
        try:
            answer = await command
            if only_if(answer):
                self._renewer.stopped.set()
            return answer
        finally:
            self._is_ending = False
            if self.lost and not self._renewer.is_alive():
                self._tell_holder()

    def _tell_holder(self) -> None:
        if self._is_ending or not (on_lost := self._on_lost):
            return
        self._on_lost = None
        if self._loop:
            with suppress(RuntimeError):  # the loop has closed, so nobody is left to tell
                self._loop.call_soon_threadsafe(on_lost)
        else:
            on_lost()
