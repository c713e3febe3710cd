"""Messages, decision requests and handoffs in the SDK."""

from collections.abc import AsyncGenerator, Sequence

from factbus.client.calling import Api
from factbus.client.modes import Mode, call, stream
from factbus.features.work.api import messages as api
from factbus.features.work.api.fields import Who
from factbus.features.work.api.model import DecisionRequest, Handoff, Message


class Messages(Api[Mode]):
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
        return await self._call(
            api.SEND,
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
        return (await self._call(api.INBOX, wait=wait, limit=limit)).items

    @call
    async def get(self, id: str, *, wait: float = 0) -> Message:
        """With `wait`, as soon as it is acknowledged or can no longer be in time."""
        return await self._call(api.GET, id, wait=wait)

    @stream
    def list(
        self, *, state: str | None = None, work_item_id: str | None = None, limit: int | None = None
    ) -> AsyncGenerator[Message, None]:
        return self._each(api.LIST, state=state, work_item_id=work_item_id, limit=limit)

    @call
    async def ack(self, id: str) -> Message:
        return await self._call(api.ACK, id)

    @call
    async def retract(self, id: str) -> Message:
        return await self._call(api.RETRACT, id)

    @call
    async def reroute(self, id: str, recipient: Who) -> Message:
        """Send a retracted or expired message on to someone else. Returns the new message."""
        return await self._call(api.REROUTE, id, recipient=recipient)


class DecisionRequests(Api[Mode]):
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
        return await self._call(
            api.ASK,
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
        return await self._call(api.GET_REQUEST, id, wait=wait)

    @stream
    def list(
        self, *, state: str | None = None, work_item_id: str | None = None, limit: int | None = None
    ) -> AsyncGenerator[DecisionRequest, None]:
        return self._each(api.LIST_REQUESTS, state=state, work_item_id=work_item_id, limit=limit)

    @call
    async def respond(
        self, id: str, transition: api.RequestTransition, *, choice: str | None = None, note: str | None = None
    ) -> DecisionRequest:
        return await self._call(api.RESPOND, id, transition=transition, choice=choice, note=note)


class Handoffs(Api[Mode]):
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
        """A holder must keep its lease until the answer comes: releasing it makes the offer stale."""
        return await self._call(
            api.OFFER,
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
        return await self._call(api.GET_HANDOFF, id, wait=wait)

    @stream
    def list(
        self, *, state: str | None = None, work_item_id: str | None = None, limit: int | None = None
    ) -> AsyncGenerator[Handoff, None]:
        return self._each(api.LIST_HANDOFFS, state=state, work_item_id=work_item_id, limit=limit)

    @call
    async def accept(self, id: str) -> Handoff:
        return await self._call(api.ACCEPT, id)

    @call
    async def reject(self, id: str, *, reason: str | None = None) -> Handoff:
        return await self._call(api.REJECT, id, reason=reason)

    @call
    async def withdraw(self, id: str, *, reason: str | None = None) -> Handoff:
        return await self._call(api.WITHDRAW, id, reason=reason)
