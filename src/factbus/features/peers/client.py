"""Giving work items to remote agents and tools, and being such a peer."""

from collections.abc import AsyncGenerator, Mapping

import msgspec

from factbus.client.http import segment
from factbus.client.modes import Mode, call, stream
from factbus.client.polling import poll
from factbus.features.peers.model import IN_PROGRESS, AuthType, Binding, BindingSpec, Outcome, PeerState, Protocol
from factbus.features.work.client.sessions import ROOT, SessionsApi, Who


class Bindings(SessionsApi[Mode]):
    """`client.bindings`."""

    @call
    async def register(
        self,
        name: str,
        protocol: Protocol,
        url: str | None = None,
        *,
        tool: str | None = None,
        text_argument: str | None = None,
        auth_type: AuthType | None = None,
        auth_value: str | None = None,
        auth_header_name: str | None = None,
        timeout_seconds: int | None = None,
        send_context_id: bool | None = None,
        token_id: str | None = None,
        silence_seconds: int | None = None,
        inbox: Who | None = None,
    ) -> BindingSpec:
        """Register a peer, or the next generation of one."""
        return await self._command(
            BindingSpec,
            "/binding-specs",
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
    async def peers(self, *, retired: bool = False) -> AsyncGenerator[BindingSpec, None]:
        async for spec in self._list(BindingSpec, "/binding-specs", retired=retired):
            yield spec

    @call
    async def retire(self, spec: str) -> BindingSpec:
        return msgspec.convert(await self._http.delete(f"{ROOT}/binding-specs/{segment(spec)}"), BindingSpec)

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
        return await self._command(
            Binding,
            "/bindings",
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
        answer = await poll(self._http, ROOT + _path(id), wait, lambda it: it["state"] not in IN_PROGRESS)
        return msgspec.convert(answer, Binding)

    @stream
    async def list(
        self, *, state: str | None = None, work_item_id: str | None = None, limit: int | None = None
    ) -> AsyncGenerator[Binding, None]:
        async for binding in self._list(Binding, "/bindings", state=state, work_item_id=work_item_id, limit=limit):
            yield binding

    @call
    async def answer(self, id: str, text: str, *, idempotency_key: str | None = None) -> Binding:
        """Give an A2A agent the input that it waits for."""
        return await self._command(Binding, f"{_path(id)}/answer", text=text, idempotency_key=idempotency_key)

    @call
    async def cancel(self, id: str, *, reason: str | None = None) -> Binding:
        return await self._command(Binding, f"{_path(id)}/cancel", reason=reason)

    @call
    async def reconcile(self, id: str) -> Binding:
        """Ask an A2A agent now how the work stands."""
        return await self._command(Binding, f"{_path(id)}/reconcile")

    @call
    async def resolve(self, id: str, outcome: Outcome, *, reason: str) -> Binding:
        """As a person, say how the work ended."""
        return await self._command(Binding, f"{_path(id)}/resolve", outcome=outcome, reason=reason)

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
        return await self._command(
            Binding,
            "/bindings/inbound",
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
        return await self._command(
            Binding, f"{_path(id)}/messages", content=content, state=state, idempotency_key=idempotency_key
        )


def _path(id: str) -> str:
    return f"/bindings/{segment(id)}"
