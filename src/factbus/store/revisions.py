"""Asking PostgreSQL for the revision.

It is asked before every request and every round of deliveries, so it has a connection of its own on the event loop:
one round trip and no thread, where `Store.read` takes three and one.
"""

import asyncio
from contextlib import suppress

import psycopg
import sqlalchemy as sa

from factbus.store.failures import unavailable
from factbus.store.postgres import LoopConnection
from factbus.store.tasks import stop


class SharedRevision:
    def __init__(self, url: sa.URL) -> None:
        self._connection = LoopConnection(url)
        self._next: asyncio.Task[int] | None = None
        self._asking = asyncio.Lock()
        self._unanswered: set[asyncio.Task[int]] = set()

    def read(self) -> asyncio.Future[int]:
        """Callers share a query, but only one that has yet to start: one under way may predate their change."""
        if self._next is None:
            self._next = asyncio.create_task(self._ask_in_turn())
            self._unanswered.add(self._next)
            self._next.add_done_callback(self._unanswered.discard)
        return asyncio.shield(self._next)

    async def close(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(1):  # a cancelled query waits for the database, which may be gone
                await stop(*self._unanswered)
        await self._connection.close()

    async def _ask_in_turn(self) -> int:
        async with self._asking:
            self._next = None
            try:
                [(revision,)] = await self._connection.rows("SELECT revision FROM installation")
            except psycopg.Error as error:
                raise unavailable(error) from None
            return int(revision)
