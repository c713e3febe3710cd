"""Reconnects to the broker, and recreates the stream, for as long as the bus is open."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import structlog
from nats.js.errors import ServiceUnavailableError

from factbus.bus.jetstream.connection import BROKER_ERRORS, NatsConnection
from factbus.bus.jetstream.target import NatsTarget
from factbus.errors import UnavailableError

FIRST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 1.0
_PROBE_SECONDS = 1.0

T = TypeVar("T")

log = structlog.get_logger()


class Reconnector:
    def __init__(self, target: NatsTarget, timeout_seconds: float) -> None:
        self._target = target
        self._timeout_seconds = timeout_seconds
        self._connection: NatsConnection | None = None
        self._connected = asyncio.Event()
        self._tried = asyncio.Event()
        self._problem: str | None = None
        self._task: asyncio.Task[None] | None = None

    @property
    def current(self) -> NatsConnection | None:
        return None if self._connection is None or self._connection.lost.done() else self._connection

    @property
    def up(self) -> bool:
        return self.current is not None

    async def open(self) -> None:
        """Return after the first attempt to connect, whatever came of it."""
        self._task = self._task or asyncio.create_task(self._stay_connected())
        await self._tried.wait()

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        self._tried.set()

    async def connection(self) -> NatsConnection:
        while not (connection := self.current):
            self._connected.clear()
            await self._connected.wait()
        return connection

    async def retry(self, work: Callable[[NatsConnection], Awaitable[T]]) -> T:
        """Do the work, starting it over after each failure, or raise when the timeout is up."""
        problem = None
        with suppress(TimeoutError):
            async with asyncio.timeout(self._timeout_seconds):
                while True:
                    connection = await self.connection()
                    try:
                        return await connection.unless_lost(work(connection))
                    except BROKER_ERRORS as error:
                        problem = describe_failure(error)
                        await asyncio.sleep(FIRST_PAUSE_SECONDS)
        raise UnavailableError(
            f"NATS at {','.join(self._target.servers)} is unavailable: {self._problem or problem or 'no answer'}.",
            hint="The bus keeps reconnecting; try again.",
        )

    async def _stay_connected(self) -> None:
        pause = FIRST_PAUSE_SECONDS
        while True:
            connection = NatsConnection()
            try:
                await connection.unless_lost(connection.open(self._target))
                await connection.unless_lost(connection.ensure_stream())
                self._report_up(connection)
                pause = FIRST_PAUSE_SECONDS
                await self._watch(connection)
            except Exception as error:  # whatever it was: if this task ended, nothing would ever reconnect
                self._report_down(describe_failure(error))
            finally:
                await connection.close()
            await asyncio.sleep(pause)
            pause = min(pause * 2, LONGEST_PAUSE_SECONDS)

    async def _watch(self, connection: NatsConnection) -> None:
        """Poll the stream, since a frozen broker keeps its sockets open and a deleted stream sends no notice."""
        while True:
            await asyncio.wait([connection.lost], timeout=_PROBE_SECONDS)
            await connection.unless_lost(connection.ensure_stream())

    def _report_up(self, connection: NatsConnection) -> None:
        if self._problem:
            log.info("bus_nats_up", servers=self._target.servers)
        self._connection, self._problem = connection, None
        self._connected.set()
        self._tried.set()

    def _report_down(self, problem: str) -> None:
        if problem != self._problem:
            log.warning("bus_nats_down", servers=self._target.servers, problem=problem)
        self._connection, self._problem = None, problem
        self._tried.set()


def describe_failure(error: Exception) -> str:
    if isinstance(error, ServiceUnavailableError) and not error.description:
        return "JetStream is not enabled (start nats-server with --jetstream)"
    if isinstance(error, TimeoutError):
        return "no answer"
    return str(error).removeprefix("nats: ") or type(error).__name__
