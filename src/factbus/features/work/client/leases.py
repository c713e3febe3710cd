"""Leases one call at a time, and the thread that keeps one alive."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace

from factbus.client.calling import Api
from factbus.client.connection import BlockingConnection, Target
from factbus.client.modes import Mode, Sync, call, finish
from factbus.errors import FactbusError, UnavailableError
from factbus.features.work.api import leases as api
from factbus.features.work.api.leases import DEFAULT_TTL_SECONDS
from factbus.features.work.api.model import Leased

RETRY_SECONDS = 0.25


class Leases(Api[Mode]):
    """`client.work.leases`, for a holder that renews by itself. `client.work.claim` does it all for you."""

    @call
    async def acquire(self, id: str, holder_sid: str, *, ttl_seconds: int = DEFAULT_TTL_SECONDS) -> Leased:
        return await self._call(api.ACQUIRE, id, holder_sid=holder_sid, ttl_seconds=ttl_seconds)

    @call
    async def claim(
        self,
        holder_sid: str,
        *,
        ttl_seconds: int = DEFAULT_TTL_SECONDS,
        workspace_id: str | None = None,
        wait: float = 0,
    ) -> Leased | None:
        """The most urgent ready item that you may take, waiting that many seconds for there to be one."""
        deadline, wanted = time.monotonic() + wait, {"holder_sid": holder_sid, "workspace_id": workspace_id}
        while not (leased := await self._call(api.CLAIM, ttl_seconds=ttl_seconds, **wanted)):
            if (left := deadline - time.monotonic()) <= 0:
                break
            await self._call(api.CLAIMABLE, wait=left, **wanted)
        return leased

    @call
    async def renew(self, id: str, holder_sid: str, fence: int, *, ttl_seconds: int | None = None) -> Leased:
        return await self._call(api.RENEW, id, holder_sid=holder_sid, fence=fence, ttl_seconds=ttl_seconds)

    @call
    async def release(self, id: str, holder_sid: str, fence: int, *, reason: str | None = None) -> Leased:
        return await self._call(api.RELEASE, id, holder_sid=holder_sid, fence=fence, reason=reason)

    @call
    async def takeover(
        self,
        id: str,
        holder_sid: str,
        *,
        ttl_seconds: int = DEFAULT_TTL_SECONDS,
        force: bool = False,
        reason: str | None = None,
        decision_id: str | None = None,
    ) -> Leased:
        """For an admin. Over a live lease it needs `force`, a reason and an effective decision."""
        why = {"force": force, "reason": reason, "decision_id": decision_id}
        return await self._call(api.TAKE_OVER, id, holder_sid=holder_sid, ttl_seconds=ttl_seconds, **why)

    @call
    async def revoke(self, id: str, reason: str) -> Leased:
        return await self._call(api.REVOKE, id, reason=reason)

    @call
    async def end_session(self, holder_sid: str) -> list[str]:
        """Say that a holder has died. Returns the ids of the items that are ready again."""
        return (await self._call(api.END_HOLDER, holder_sid=holder_sid)).work_item_ids


class LeaseRenewer(threading.Thread):
    """Renews a lease at each third of its TTL. It is a thread for async holders too, whose loop may be busy."""

    def __init__(self, target: Target, leased: Leased, ttl_seconds: int, on_loss: Callable[[], object]) -> None:
        super().__init__(name="factbus-lease", daemon=True)
        self.stopped = threading.Event()
        self._target = replace(target, timeout_seconds=min(target.timeout_seconds, ttl_seconds / 2), retry_seconds=0)
        self._leased = leased
        self._ttl_seconds = ttl_seconds
        self._on_loss = on_loss
        self._held_until = time.monotonic() + ttl_seconds
        self._loss: str | None = None

    def loss(self) -> str | None:
        """Why the lease is gone, if it is. A paused process learns it here, before the thread has woken."""
        if not self._loss and time.monotonic() >= self._held_until:
            self._loss = "It could not be renewed in time."
        return self._loss

    def note_loss(self, why: str) -> None:
        self._loss = self._loss or why

    def run(self) -> None:
        if self.stopped.wait(self._ttl_seconds / 3):
            return
        connection = BlockingConnection(self._target)
        while not (self.loss() or self.stopped.is_set()):
            self.stopped.wait(self._renew(Leases(connection, Sync)))
        finish(connection.close())
        if not self.stopped.is_set():
            self._on_loss()

    def _renew(self, leases: Leases[Sync]) -> float:
        """Returns how long to wait before the next try."""
        asked_at = time.monotonic()
        try:
            leases.renew(self._leased.work_item_id, self._leased.holder_sid, self._leased.fence)
        except UnavailableError:
            return RETRY_SECONDS
        except FactbusError as refusal:
            self.note_loss(refusal.message)
            return 0
        self._held_until = asked_at + self._ttl_seconds
        return self._ttl_seconds / 3
