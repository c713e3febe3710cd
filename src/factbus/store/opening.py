"""Opening a store: lock the folder, migrate, and make sure that the master key is the right one."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path

import sqlalchemy as sa

from factbus.clock import Clock
from factbus.store.engines import Engines, postgres_engines, sqlite_engines
from factbus.store.failures import StoreUnavailableError
from factbus.store.files import DATABASE_FILE, MASTER_KEY_FILE, lock_folder, make_private_folder
from factbus.store.key_file import KeyFile
from factbus.store.migrations import migrate
from factbus.store.reserve import fill_reserve, using_reserve
from factbus.store.store import Store
from factbus.store.tasks import running
from factbus.store.transaction import Transaction
from factbus.store.unlocking import unlock
from factbus.store.vault import Vault


@asynccontextmanager
async def open_store(
    data: Path,
    *,
    database: str | None = None,
    direct: str | None = None,
    key_file: Path | None = None,
    clock: Clock | None = None,
    allow_retired: bool = False,
) -> AsyncIterator[Store]:
    """`direct` is a URL for notifications, where `database` is that of a pooler.

    `allow_retired` opens a database whose master key has been replaced, in order to move it to another.
    """
    clock = clock or Clock()
    make_private_folder(data)
    async with AsyncExitStack() as stack:
        if database:
            engines = postgres_engines(database, refuse_standby=True)
        else:
            stack.enter_context(lock_folder(data))
            engines = sqlite_engines(data / DATABASE_FILE)
        stack.callback(fill_reserve, data)  # with the room that closing the database gives back
        stack.callback(engines.writing.dispose)
        with using_reserve(data):
            vault, installation_id = await asyncio.to_thread(
                _prepare, engines, KeyFile(key_file or data / MASTER_KEY_FILE), clock, allow_retired
            )
        store = Store(engines, vault, clock, installation_id)
        stack.push_async_callback(store.close)
        if store.is_shared:
            from factbus.store.postgres_urls import parse_url  # psycopg is an extra

            url = parse_url(direct, "database-direct") if direct else engines.reading.url
            await stack.enter_async_context(running(store.signals.hear_other_servers, url, bool(direct)))
        yield store


@contextmanager
def migrating(engines: Engines, clock: Clock) -> Iterator[Transaction]:
    """An only transaction on a database, in which its schema has been brought up to date."""
    try:
        with _first_transaction(engines, clock) as tx:
            yield tx
    finally:
        engines.writing.dispose()


@contextmanager
def _first_transaction(engines: Engines, clock: Clock) -> Iterator[Transaction]:
    try:
        with engines.writing.begin() as connection:
            migrate(tx := Transaction(connection, clock))
            yield tx
    except (sa.exc.DBAPIError, sqlite3.Error) as error:
        raise StoreUnavailableError(
            f"The database could not be used: {str(getattr(error, 'orig', error)).splitlines()[0]}.",
            hint="Check its address or folder, and that it is running and has disk space.",
        ) from None


def _prepare(engines: Engines, key_file: KeyFile, clock: Clock, allow_retired: bool) -> tuple[Vault, str]:
    """The connection stays open, so that SQLite keeps its shared-memory file and the room for it."""
    with _first_transaction(engines, clock) as tx:
        return unlock(tx, key_file, allow_retired=allow_retired)
