"""Asking a person to choose."""

from collections.abc import AsyncGenerator, Sequence
from typing import Literal

import msgspec

from factbus.client.http import segment
from factbus.client.modes import Mode, call, stream
from factbus.client.polling import poll
from factbus.features.work.api.lifecycles import UNDECIDED
from factbus.features.work.api.model import DecisionRequest
from factbus.features.work.client.sessions import ROOT, SessionsApi, Who


class DecisionRequests(SessionsApi[Mode]):
    """`client.work.requests`."""

    @call
    async def ask(
        self,
        work_item_id: str,
        decider: Who,
        question: str,
        *,
        key: str,
        options: Sequence[str] = (),
        expires_in_seconds: int | None = None,
        fence: int | None = None,
        idempotency_key: str | None = None,
    ) -> DecisionRequest:
        """The person's choice becomes the item's effective decision for this key."""
        return await self._command(
            DecisionRequest,
            "/decision-requests",
            work_item_id=work_item_id,
            decider=decider,
            question=question,
            key=key,
            options=options,
            expires_in_seconds=expires_in_seconds,
            fence=fence,
            idempotency_key=idempotency_key,
        )

    @call
    async def get(self, id: str, *, wait: float = 0) -> DecisionRequest:
        """With `wait`, as soon as it is resolved, rejected, canceled or expired."""
        answer = await poll(
            self._http, f"{ROOT}/decision-requests/{segment(id)}", wait, lambda it: it["state"] not in UNDECIDED
        )
        return msgspec.convert(answer, DecisionRequest)

    @stream
    async def list(
        self, *, state: str | None = None, work_item_id: str | None = None, limit: int | None = None
    ) -> AsyncGenerator[DecisionRequest, None]:
        query = {"state": state, "work_item_id": work_item_id, "limit": limit}
        async for request in self._list(DecisionRequest, "/decision-requests", **query):
            yield request

    @call
    async def respond(
        self,
        id: str,
        transition: Literal["accept", "block", "reject", "resolve", "cancel"],
        *,
        choice: str | None = None,
        note: str | None = None,
    ) -> DecisionRequest:
        path = f"/decision-requests/{segment(id)}/responses"
        return await self._command(DecisionRequest, path, transition=transition, choice=choice, note=note)
