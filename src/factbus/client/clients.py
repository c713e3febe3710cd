"""`Client` and `AsyncClient`: the same calls, blocking or awaited."""

import os
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from datetime import datetime
from typing import Any, Self, Unpack

import msgspec

from factbus.api.events import PUBLISH, Receipt
from factbus.client.calling import Api
from factbus.client.connection import AsyncConnection, BlockingConnection, Target
from factbus.client.following import Reader
from factbus.client.http import Http
from factbus.client.modes import Async, BlockingScope, Mode, Sync, call, stream
from factbus.client.sender import SpoolSender
from factbus.client.sending import send
from factbus.client.spool import Backlogged, Refused, Spool, default_spool
from factbus.client.wire import Publishable, repeatable, stamped
from factbus.events.event import Event, decode_event
from factbus.events.payloads import ExternalReference
from factbus.features.approvals.client import Approvals
from factbus.features.executions.client.decorator import F, ToolDecorator
from factbus.features.executions.client.recorder import Run, RunDetails, current_run, open_run
from factbus.features.executions.client.step_sender import StepSender
from factbus.features.executions.client.steps import EventId
from factbus.features.peers.client import Bindings
from factbus.features.work.client.messages import Messages
from factbus.features.work.client.work import Work
from factbus.features.workflows.client import Workflows

DRAIN_SECONDS = 5


class BaseClient(Api[Mode]):
    _mode: type[Mode]

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        spool: str | os.PathLike[str] | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        timeout: float = 30,
    ) -> None:
        """What is not given comes from FACTBUS_URL, FACTBUS_TOKEN and FACTBUS_CA_FILE."""
        target = Target.find(url, token, ca_file, timeout_seconds=timeout)
        connection = BlockingConnection(target) if isinstance(self, Client) else AsyncConnection(target)
        super().__init__(connection, self._mode)
        self.http = Http(connection, self._mode)
        self.approvals = Approvals(connection, self._mode)
        self.bindings = Bindings(connection, self._mode)
        self.messages = Messages(connection, self._mode)
        self.work = Work(connection, self._mode)
        self.workflows = Workflows(connection, self._mode)
        self._sender = SpoolSender(Spool(spool) if spool else default_spool(target.token, "spools"), target)
        self._sender.resume(with_stranded=not spool)
        self._steps = StepSender(self._sender)

    @call
    async def publish(self, event: Publishable) -> Receipt:
        """Return once the event is on the server's disk, or raise."""
        return (await self._call(PUBLISH, body=repeatable(event))).results[0]

    @call
    async def publish_many(self, events: Iterable[Publishable]) -> list[Receipt]:
        """A receipt for each event, in order. One that is refused is `rejected`, and does not stop the others."""
        return await send(self._http, map(repeatable, events))

    def emit(self, event: Publishable) -> EventId:
        """Write the event to the spool, from which a thread sends it, and return its id."""
        event_id, body = stamped(event)
        self._sender.spool.add([body])
        self._sender.wake()
        return EventId(event_id)

    @call
    async def flush(self, timeout: float = DRAIN_SECONDS) -> Backlogged:
        """Wait until what was emitted so far has been sent, or the time is up."""
        return await self._connection.offload(lambda: self._sender.flush(timeout))

    def refused(self, *, clear: bool = False) -> list[Refused]:
        """The emitted events that the server refused. They stay in the spool until cleared."""
        return self._sender.spool.refused(clear=clear)

    @call
    async def close(self, timeout: float = DRAIN_SECONDS) -> Backlogged:
        """Flush, and say what is left in the spool for the next client that opens it."""
        try:
            return await self._connection.offload(lambda: self._sender.stop(timeout))
        finally:
            await self._connection.close()

    @stream
    async def events(
        self,
        *,
        types: Iterable[str] = (),
        source: str | None = None,
        actor: str | None = None,
        execution: str | None = None,
        session: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        from_seq: int = 1,
        limit: int | None = None,
    ) -> AsyncGenerator[Event, None]:
        """The events that are in the log now, oldest first."""
        about = {"actor": actor, "execution": execution, "session": session}
        filters = {"type": _listed(types), "source": source, "since": since, "until": until, **about}
        async for item in Reader(self._connection, Async).read(from_seq, limit, filters):
            yield _event(item)

    @stream
    async def follow(
        self,
        *,
        types: Iterable[str] = (),
        source: str | None = None,
        actor: str | None = None,
        execution: str | None = None,
        session: str | None = None,
        from_seq: int = 1,
        cursor: str | os.PathLike[str] | None = None,
    ) -> AsyncGenerator[Event, None]:
        """Events from `from_seq` on, for ever and through outages.

        `cursor` is a file that remembers the place, and then overrides `from_seq`. It passes an event only when the
        next is asked for, so one whose handling was cut short comes again.
        """
        filters = {"type": _listed(types), "source": source, "actor": actor, "execution": execution, "session": session}
        async for item in Reader(self._connection, Async).follow(from_seq, cursor, filters):
            yield _event(item)

    def tool(
        self,
        name: str | None = None,
        *,
        version: str | None = None,
        policy: str | None = None,
        approval: bool = False,
        keep_input: bool = False,
        idempotency_key: Callable[..., str] | None = None,
        confirm: Callable[[Any], ExternalReference | None] | None = None,
    ) -> Callable[[F], F]:
        """A decorator that records each call of a function in the current execution, or else in one of its own.

        `idempotency_key` is given the function's arguments, and `confirm` its result.
        """
        if callable(name):
            raise TypeError("Write the decorator with brackets: @client.tool().")
        return ToolDecorator(
            self._connection, self._steps, name, version, policy, approval, keep_input, idempotency_key, confirm
        )


class Client(BaseClient[Sync]):
    """A factbus server, called from blocking code. Threads may share one."""

    _mode = Sync

    def execution(self, **about: Unpack[RunDetails]) -> AbstractContextManager[Run[Sync], None]:
        """Record the block as one run of an agent. Inside another run, it is that run's child."""
        return BlockingScope(open_run(self._connection, Sync, self._steps, current_run.get(), about))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(BaseClient[Async]):
    """A factbus server, called from asyncio."""

    _mode = Async

    def execution(self, **about: Unpack[RunDetails]) -> AbstractAsyncContextManager[Run[Async]]:
        """Record the block as one run of an agent. Inside another run, it is that run's child."""
        return open_run(self._connection, Async, self._steps, current_run.get(), about)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _listed(types: Iterable[str]) -> list[str]:
    return [types] if isinstance(types, str) else list(types)


def _event(item: dict[str, Any]) -> Event:
    return decode_event(msgspec.json.encode(item))
