"""Wake-ups after a commit, within one server and between servers that share PostgreSQL.

A signal only says "look again". The database is the truth, so a watcher may be woken for nothing.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import sqlalchemy as sa
import structlog

from factbus.store.transaction import Transaction

T = TypeVar("T")

WAKE_ALL_SECONDS = 5
POLL_SECONDS = 1

_NOTIFY = sa.text("SELECT pg_notify('factbus', :message)")

log = structlog.get_logger()


class Signals:
    def __init__(self, server_id: str) -> None:
        self.closing = False
        self._server_id = server_id
        self._watchers: dict[str, set[asyncio.Event]] = defaultdict(set)
        self._listeners: dict[str, list[Callable[[str], object]]] = defaultdict(list)

    @contextmanager
    def watch(self, *topics: str) -> Iterator[asyncio.Event]:
        """An event that is set at each signal. Clear it, then look, then wait: in that order nothing is missed."""
        event = asyncio.Event()
        for topic in topics:
            self._watchers[topic].add(event)
        try:
            yield event
        finally:
            for topic in topics:
                self._watchers[topic].discard(event)
                if not self._watchers[topic]:
                    del self._watchers[topic]

    def listen(self, topic: str, listener: Callable[[str], object]) -> None:
        """Call the listener with the detail of each signal. One from another server can be lost."""
        self._listeners[topic].append(listener)

    async def wait_for(self, topic: str, look: Callable[[], Awaitable[T]], *, seconds: float) -> T:
        """Long-poll: what `look` returns as soon as that is true, or else when time is up or the server stops."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        with self.watch(topic) as event:
            while not (found := await look()) and loop.time() < deadline and not self.closing:
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(deadline):
                        await event.wait()
                event.clear()
            return found

    def ring(self, topic: str, detail: str = "") -> None:
        for listener in self._listeners.get(topic, ()):
            listener(detail)
        for event in self._watchers.get(topic, ()):
            event.set()

    def end_long_polls(self) -> None:
        self.closing = True
        self._wake_all()

    def send_to_other_servers(self, tx: Transaction) -> None:
        if tx.is_postgres:
            for topic, detail in tx.signals:
                tx.execute(_NOTIFY, {"message": f"{self._server_id}\n{topic}\n{detail}"})

    async def hear_other_servers(self, url: sa.URL, is_direct: bool) -> None:
        """Listen, unless a pooler is in the way: it could hand our notifications to any of its other clients."""
        import psycopg

        from factbus.store.postgres import connect_on_loop, is_pooled, listen

        # Tested each round, so that a cancellation which the driver has lost or replaced cannot hold up a shutdown.
        while not _is_cancelled():
            try:
                async with await connect_on_loop(url) as connection:
                    if not is_direct and await is_pooled(connection):
                        log.info("signals_polled", hint="With several servers, set --database-direct.")
                        break
                    while not _is_cancelled():
                        await listen(connection, "factbus")  # repeated each round, to notice a dead connection
                        self._wake_all()
                        async for notice in connection.notifies(timeout=WAKE_ALL_SECONDS):
                            sender, _, message = notice.payload.partition("\n")
                            if sender != self._server_id:
                                self.ring(*message.split("\n", 1))
            except psycopg.Error as error:
                log.warning("signals_interrupted", reason=type(error).__name__)
                self._wake_all()
                await asyncio.sleep(1)
        while not _is_cancelled():
            self._wake_all()
            await asyncio.sleep(POLL_SECONDS)

    def _wake_all(self) -> None:
        for events in self._watchers.values():
            for event in events:
                event.set()


def _is_cancelled() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())
