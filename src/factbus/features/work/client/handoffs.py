"""Passing a work item to another owner."""

from collections.abc import AsyncGenerator

import msgspec

from factbus.client.http import segment
from factbus.client.modes import Mode, call, stream
from factbus.client.polling import poll
from factbus.features.work.api.model import Handoff
from factbus.features.work.client.sessions import ROOT, SessionsApi, Who


class Handoffs(SessionsApi[Mode]):
    """`client.work.handoffs`."""

    @call
    async def offer(
        self,
        work_item_id: str,
        target: Who,
        *,
        note: str | None = None,
        expires_in_seconds: int | None = None,
        fence: int | None = None,
        idempotency_key: str | None = None,
    ) -> Handoff:
        """A holder must keep its lease until the answer comes: releasing it spoils the offer."""
        return await self._command(
            Handoff,
            "/handoffs",
            work_item_id=work_item_id,
            target=target,
            note=note,
            expires_in_seconds=expires_in_seconds,
            fence=fence,
            idempotency_key=idempotency_key,
        )

    @call
    async def get(self, id: str, *, wait: float = 0) -> Handoff:
        """With `wait`, as soon as it is no longer on offer."""
        answer = await poll(self._http, f"{ROOT}/handoffs/{segment(id)}", wait, lambda it: it["state"] != "offered")
        return msgspec.convert(answer, Handoff)

    @stream
    async def list(
        self, *, state: str | None = None, work_item_id: str | None = None, limit: int | None = None
    ) -> AsyncGenerator[Handoff, None]:
        async for handoff in self._list(Handoff, "/handoffs", state=state, work_item_id=work_item_id, limit=limit):
            yield handoff

    @call
    async def accept(self, id: str) -> Handoff:
        return await self._command(Handoff, f"/handoffs/{segment(id)}/accept")

    @call
    async def reject(self, id: str, *, reason: str | None = None) -> Handoff:
        return await self._command(Handoff, f"/handoffs/{segment(id)}/reject", reason=reason)

    @call
    async def withdraw(self, id: str, *, reason: str | None = None) -> Handoff:
        return await self._command(Handoff, f"/handoffs/{segment(id)}/withdraw", reason=reason)
