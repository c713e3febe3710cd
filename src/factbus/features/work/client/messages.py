"""Messages between agents and people."""

from collections.abc import AsyncGenerator, Sequence

import msgspec

from factbus.client.http import segment
from factbus.client.modes import Mode, call, stream
from factbus.client.polling import poll
from factbus.features.work.api.model import Message
from factbus.features.work.client.sessions import ROOT, SessionsApi, Who


class Messages(SessionsApi[Mode]):
    """`client.messages`. A recipient is `agent:NAME`, `user:NAME` or `session:SID`."""

    @call
    async def send(
        self,
        recipient: Who,
        content: str,
        *,
        work_item_id: str | None = None,
        ack_required: bool = False,
        ack_within_seconds: int | None = None,
        expires_in_seconds: int | None = None,
        escalate_to: Sequence[Who] = (),
        idempotency_key: str | None = None,
    ) -> Message:
        """If its ack is overdue, the message goes on to each of `escalate_to` in turn."""
        return await self._command(
            Message,
            "/messages",
            recipient=recipient,
            content=content,
            work_item_id=work_item_id,
            ack_required=ack_required,
            ack_within_seconds=ack_within_seconds,
            expires_in_seconds=expires_in_seconds,
            escalate_to=escalate_to,
            idempotency_key=idempotency_key,
        )

    @call
    async def inbox(self, *, wait: float = 0, limit: int = 100) -> Sequence[Message]:
        """The oldest messages that you have not acknowledged, waiting that many seconds for there to be one."""
        page = await poll(self._http, f"{ROOT}/inbox", wait, lambda page: page["items"], limit=limit)
        return [msgspec.convert(message, Message) for message in page["items"]]

    @call
    async def get(self, id: str, *, wait: float = 0) -> Message:
        """With `wait`, as soon as it is acknowledged or can no longer be in time."""
        answer = await poll(
            self._http, f"{ROOT}/messages/{segment(id)}", wait, lambda it: it["delivery_state"] != "available"
        )
        return msgspec.convert(answer, Message)

    @stream
    async def list(
        self, *, state: str | None = None, work_item_id: str | None = None, limit: int | None = None
    ) -> AsyncGenerator[Message, None]:
        async for message in self._list(Message, "/messages", state=state, work_item_id=work_item_id, limit=limit):
            yield message

    @call
    async def ack(self, id: str) -> Message:
        return await self._command(Message, f"/messages/{segment(id)}/ack")

    @call
    async def retract(self, id: str) -> Message:
        return await self._command(Message, f"/messages/{segment(id)}/retract")

    @call
    async def reroute(self, id: str, recipient: Who) -> Message:
        """Send a retracted or expired message on to someone else. Returns the new message."""
        return await self._command(Message, f"/messages/{segment(id)}/reroute", recipient=recipient)
