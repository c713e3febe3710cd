"""The store: functions of a transaction go in, and run off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import sqlalchemy as sa

from factbus.clock import Clock
from factbus.ids import new_id
from factbus.store.engines import POSTGRES_WRITERS, READERS, Engines
from factbus.store.failures import StoreUnavailableError, explain
from factbus.store.signals import Signals
from factbus.store.tables import installation
from factbus.store.transaction import Transaction
from factbus.store.vault import Vault
from factbus.store.writer import Writer

T = TypeVar("T")

DEADLINE_SECONDS = 30
REVISED = "revised"


class Store:
    def __init__(self, engines: Engines, vault: Vault, clock: Clock, installation_id: str) -> None:
        self.engines = engines
        self.vault = vault
        self.clock = clock
        self.installation_id = installation_id
        self.server_id = new_id()
        self.is_shared = engines.writing.dialect.name == "postgresql"
        self.signals = Signals(self.server_id)
        # Servers that each locked several tenants in one transaction could deadlock, so only SQLite groups jobs.
        threads, group_size = (POSTGRES_WRITERS, 1) if self.is_shared else (1, 64)
        self._writer = Writer(engines.writing, clock, self.signals, threads=threads, group_size=group_size)
        self._readers = ThreadPoolExecutor(READERS, thread_name_prefix="factbus-reader")
        self._local_revision = 0
        self._shared_revision = None
        if self.is_shared:
            from factbus.store.revisions import SharedRevision  # psycopg is an extra

            self._shared_revision = SharedRevision(engines.reading.url)

    async def write(self, work: Callable[[Transaction], T]) -> T:
        """Run the function in a transaction, and return once that is on disk. If it raises, nothing is kept."""
        result: T = await _in_time(self._writer.submit(work))
        return result

    async def read(self, work: Callable[[Transaction], T]) -> T:
        """Run the function on one snapshot. Keep it short: an open snapshot stops SQLite trimming its WAL."""
        loop = asyncio.get_running_loop()
        return await _in_time(loop.run_in_executor(self._readers, self._read, work, loop))

    async def maintain(self, statement: str) -> list[Any]:
        """Run what no transaction may hold, such as VACUUM or a WAL checkpoint. It has no deadline."""
        return await asyncio.to_thread(self._maintain, statement)

    def revise(self, tx: Transaction) -> None:
        """Declare a change to something that servers cache, such as a token, a policy or a subscription."""
        tx.execute(sa.update(installation).values(revision=installation.c.revision + 1))
        tx.after_commit(self._count_revision)
        tx.signal(REVISED)

    async def revision(self) -> int:
        """A number that has changed if any server committed a `revise` before this call. Free on SQLite."""
        return await _in_time(self._shared_revision.read()) if self._shared_revision else self._local_revision

    async def is_writable(self) -> bool:
        """Whether the last write went through. If it did not, this tries another, so that recovery is noticed."""
        if self._writer.is_failing:
            with suppress(StoreUnavailableError):
                await self.write(self.revise)
        return not self._writer.is_failing

    async def close(self) -> None:
        if self._shared_revision:
            await self._shared_revision.close()
        await asyncio.to_thread(self._close)

    def _count_revision(self) -> None:
        self._local_revision += 1

    def _read(self, work: Callable[[Transaction], T], loop: asyncio.AbstractEventLoop) -> T:
        try:
            # Committed rather than rolled back, since a rollback makes psycopg forget its prepared statements.
            with self.engines.reading.begin() as connection:
                tx = Transaction(connection, self.clock)
                try:
                    return work(tx)
                finally:
                    for topic, detail in tx.signals:
                        loop.call_soon_threadsafe(self.signals.ring, topic, detail)
        except Exception as error:
            raise explain(error) from None

    def _maintain(self, statement: str) -> list[Any]:
        with self.engines.writing.connect() as connection:
            driver: Any = connection.connection.driver_connection
            if self.is_shared:
                connection.execution_options(isolation_level="AUTOCOMMIT")
            cursor = driver.execute(statement)
            return list(cursor) if cursor.description else []

    def _close(self) -> None:
        self._writer.stop(seconds=DEADLINE_SECONDS)
        self._readers.shutdown(cancel_futures=True)
        self.engines.reading.dispose()
        self.engines.writing.dispose()


async def _in_time(answer: asyncio.Future[T]) -> T:
    try:
        async with asyncio.timeout(DEADLINE_SECONDS):
            return await answer
    except TimeoutError:
        raise StoreUnavailableError(f"The database gave no answer in {DEADLINE_SECONDS} seconds.") from None
