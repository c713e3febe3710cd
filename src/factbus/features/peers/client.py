"""Giving work items to remote agents and tools, and being such a peer."""

from collections.abc import AsyncGenerator, Mapping

from factbus.client.calling import Api
from factbus.client.modes import Mode, call, stream
from factbus.features.peers import api
from factbus.features.peers.api import Binding, BindingOutcome, BindingSpec, PeerAuthType, PeerProtocol, PeerState
from factbus.features.work.api.fields import Who


class Bindings(Api[Mode]):
    """`client.bindings`."""

    @call
    async def register(
        self,
        name: str,
        protocol: PeerProtocol,
        url: str | None = None,
        *,
        tool: str | None = None,
        text_argument: str | None = None,
        auth_type: PeerAuthType | None = None,
        auth_value: str | None = None,
        auth_header_name: str | None = None,
        timeout_seconds: int | None = None,
        send_context_id: bool | None = None,
        token_id: str | None = None,
        silence_seconds: int | None = None,
        inbox: Who | None = None,
    ) -> BindingSpec:
        """Register a peer, or the next generation of one."""
        return await self._call(
            api.REGISTER,
            name=name,
            protocol=protocol,
            url=url,
            tool=tool,
            text_argument=text_argument,
            auth_type=auth_type,
            auth_value=auth_value,
            auth_header_name=auth_header_name,
            timeout_seconds=timeout_seconds,
            send_context_id=send_context_id,
            token_id=token_id,
            silence_seconds=silence_seconds,
            inbox=inbox,
        )

    @stream
    def peers(self, *, retired: bool = False) -> AsyncGenerator[BindingSpec, None]:
        return self._each(api.LIST_SPECS, retired=retired)

    @call
    async def retire(self, spec: str) -> BindingSpec:
        return await self._call(api.RETIRE, spec)

    @call
    async def start(
        self,
        work_item_id: str,
        spec: str,
        *,
        text: str | None = None,
        arguments: Mapping[str, object] | None = None,
        reply_to: Who | None = None,
        idempotency_key: str | None = None,
    ) -> Binding:
        """Returns the reservation. `get` with `wait` gives the outcome."""
        return await self._call(
            api.START,
            work_item_id=work_item_id,
            spec=spec,
            text=text,
            arguments=arguments,
            reply_to=reply_to,
            idempotency_key=idempotency_key,
        )

    @call
    async def get(self, id: str, *, wait: float = 0) -> Binding:
        """With `wait`, as soon as it has ended or needs a person."""
        return await self._call(api.GET, id, wait=wait)

    @stream
    def list(
        self, *, state: str | None = None, work_item_id: str | None = None, limit: int | None = None
    ) -> AsyncGenerator[Binding, None]:
        return self._each(api.LIST, state=state, work_item_id=work_item_id, limit=limit)

    @call
    async def answer(self, id: str, text: str, *, idempotency_key: str | None = None) -> Binding:
        """Give an A2A agent the input that it waits for."""
        return await self._call(api.ANSWER, id, text=text, idempotency_key=idempotency_key)

    @call
    async def cancel(self, id: str, *, reason: str | None = None) -> Binding:
        return await self._call(api.CANCEL, id, reason=reason)

    @call
    async def reconcile(self, id: str) -> Binding:
        """Ask an A2A agent now how the work stands."""
        return await self._call(api.RECONCILE, id)

    @call
    async def resolve(self, id: str, outcome: BindingOutcome, *, reason: str) -> Binding:
        """As a person, say how the work ended."""
        return await self._call(api.RESOLVE, id, outcome=outcome, reason=reason)

    @call
    async def open(
        self,
        spec: str,
        *,
        work_item_id: str | None = None,
        title: str | None = None,
        brief_md: str | None = None,
        external_id: str | None = None,
        idempotency_key: str | None = None,
    ) -> Binding:
        """As a peer, take on a ready item or bring a new one."""
        return await self._call(
            api.OPEN,
            spec=spec,
            work_item_id=work_item_id,
            title=title,
            brief_md=brief_md,
            external_id=external_id,
            idempotency_key=idempotency_key,
        )

    @call
    async def write(
        self, id: str, content: str, *, state: PeerState | None = None, idempotency_key: str | None = None
    ) -> Binding:
        """As a peer, send a message and say how the work stands. Stop if the answer's state is `canceling`."""
        return await self._call(api.REPORT, id, content=content, state=state, idempotency_key=idempotency_key)
