"""The store: functions of a transaction go in, and run off the event loop.

Each runs in the turn of the tenant that its task is working for (see `sharing`), and is interrupted at its deadline.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import sqlalchemy as sa

from factbus.clock import Clock
from factbus.ids import new_id
from factbus.store.edits import ALL_TENANTS, Revisions, count_edit, read_revisions
from factbus.store.engines import POSTGRES_WRITERS, READERS, Engines
from factbus.store.failures import StoreUnavailableError
from factbus.store.fetching import Fetch, run_fetching, without_archive
from factbus.store.jobs import StoreJob
from factbus.store.readers import Readers
from factbus.store.signals import Signals
from factbus.store.tables import installation
from factbus.store.transaction import Transaction
from factbus.store.vault import Vault
from factbus.store.writer import Writer

T = TypeVar("T")

DEADLINE_SECONDS = 30
LONG_DEADLINE_SECONDS = 3600  # for work that grows with the data, and has to finish
REVISED = "revised"


def revision_topic(tenant_id: int) -> str:
    """The signal that is sent at each of this tenant's edits. `REVISED` is sent at every tenant's."""
    return f"{REVISED}/{tenant_id}"


class Store:
    def __init__(self, engines: Engines, vault: Vault, clock: Clock, installation_id: str) -> None:
        self.engines = engines
        self.vault = vault
        self.clock = clock
        self.installation_id = installation_id
        self.server_id = new_id()
        self.is_shared = engines.writing.dialect.name == "postgresql"
        self.fetch: Fetch = without_archive
        self.signals = Signals(self.server_id)
        # Servers that each locked several tenants in one transaction could deadlock, so only SQLite groups jobs.
        threads, group_size = (POSTGRES_WRITERS, 1) if self.is_shared else (1, 64)
        self.writer = Writer(engines.writing, clock, self.signals, threads=threads, group_size=group_size)
        self._readers = Readers(engines.reading, clock, self.signals, threads=READERS)
        self._revisions = Revisions(-1, {})
        self._shared_revision = None
        if self.is_shared:
            from factbus.store.revisions import SharedRevision  # psycopg is an extra

            self._shared_revision = SharedRevision(engines.reading.url)

    async def write(self, work: Callable[[Transaction], T], *, seconds: float = DEADLINE_SECONDS) -> T:
        """Run the function in a transaction, and return once that is on disk. If it raises, nothing is kept."""
        return await run_fetching(partial(self._write, seconds), work, self.fetch)

    async def read(self, work: Callable[[Transaction], T], *, seconds: float = DEADLINE_SECONDS) -> T:
        """Run the function on one snapshot. Keep it short: an open snapshot stops SQLite trimming its WAL."""
        return await run_fetching(partial(self._read, seconds), work, self.fetch)

    async def maintain(self, statement: str) -> list[Any]:
        """Run what no transaction may hold, such as VACUUM or a WAL checkpoint. It has no deadline."""
        return await asyncio.to_thread(self._maintain, statement)

    def revise(self, tx: Transaction, tenant_id: int = ALL_TENANTS) -> None:
        """Declare a change to something that servers cache, such as a token, a policy or a subscription."""
        count_edit(tx, tenant_id)
        if not self._shared_revision:
            tx.after_commit(lambda: self._note_edit(tenant_id))
        tx.signal(REVISED)
        tx.signal(revision_topic(tenant_id))

    async def revision(self, tenant_id: int | None = None) -> int:
        """A number that has changed if any server revised this tenant (or, with none, any) before this call."""
        revisions = await self.revisions()
        return revisions.total if tenant_id is None else revisions.of(tenant_id)

    async def revisions(self) -> Revisions:
        """Every tenant's revision, for a caller that has yet to learn its tenant. Free on SQLite."""
        if self._shared_revision and await _in_time(self._shared_revision.read()) != self._revisions.total:
            self._revisions = await self.read(self._read_revisions)
        return self._revisions

    def require_current_key(self, tx: Transaction) -> None:
        """A server that was cut off during a rotation must not go on storing secrets under the old master key."""
        if not self.vault.matches(tx.scalar(sa.select(installation.c.key_check))):
            raise StoreUnavailableError("The master key has been replaced.", hint="Restart with the new key.")

    async def is_writable(self) -> bool:
        """Whether the last write went through. If it did not, this tries another, so that recovery is noticed."""
        if self.writer.is_failing:
            with suppress(StoreUnavailableError):
                await self.write(_touch)
        return not self.writer.is_failing

    async def close(self) -> None:
        if self._shared_revision:
            await self._shared_revision.close()
        await asyncio.to_thread(self._close)

    async def _write(self, seconds: float, work: Callable[[Transaction], T]) -> T:
        self.writer.submit(job := StoreJob(work))
        try:
            result: T = await _in_time(job.answer, seconds)
        except StoreUnavailableError:
            job.interrupt()  # Not when merely cancelled: on SQLite that would undo the rest of its group.
            raise
        return result

    async def _read(self, seconds: float, work: Callable[[Transaction], T]) -> T:
        self._readers.submit(job := StoreJob(work))
        try:
            result: T = await _in_time(job.answer, seconds)
        finally:
            job.interrupt()
        return result

    def _read_revisions(self, tx: Transaction) -> Revisions:
        self.require_current_key(tx)
        return read_revisions(tx)

    def _note_edit(self, tenant_id: int) -> None:
        self._revisions = self._revisions.after_edit(tenant_id)

    def _maintain(self, statement: str) -> list[Any]:
        with self.engines.writing.connect() as connection:
            driver: Any = connection.connection.driver_connection
            if self.is_shared:
                driver.commit()  # of the transaction that it came with
                connection.execution_options(isolation_level="AUTOCOMMIT")
            cursor = driver.execute(statement)
            return list(cursor) if cursor.description else []

    def _close(self) -> None:
        self.writer.stop(seconds=DEADLINE_SECONDS)
        self._readers.stop(seconds=DEADLINE_SECONDS)
        self.engines.reading.dispose()
        self.engines.writing.dispose()


def _touch(tx: Transaction) -> None:
    tx.execute(sa.update(installation).values(revision=installation.c.revision + 1))


async def _in_time(answer: asyncio.Future[T], seconds: float = DEADLINE_SECONDS) -> T:
    try:
        async with asyncio.timeout(seconds):
            return await answer
    except TimeoutError:
        raise StoreUnavailableError(f"The database gave no answer in {seconds:g} seconds.") from None
