"""Giving the room that archived rows took in SQLite's file back to the disk. PostgreSQL keeps it, and uses it again."""

import asyncio
import sqlite3
from typing import Any

import structlog

from factbus.store.failures import unavailable
from factbus.store.store import Store
from factbus.store.transaction import Transaction

_INCREMENTAL = 2
_PAGES_AT_ONCE = 256
_CHECKPOINT_TRIES = 10
_PAUSE_SECONDS = 0.02

log = structlog.get_logger()


async def allow_shrinking(store: Store) -> None:
    """Call before serving. A file that release 1 made must be rewritten once, which would stop its writers."""
    if await store.read(lambda tx: tx.is_postgres or _pragma(tx, "auto_vacuum") == _INCREMENTAL):
        return
    log.info("database_rewriting", reason="This happens once, so that the file can shrink as records are archived.")
    [(usual,)] = await store.maintain("PRAGMA temp_store")
    await store.maintain("PRAGMA temp_store=FILE")  # or the new copy of the whole database is built in memory
    try:
        await store.maintain("PRAGMA auto_vacuum=INCREMENTAL")
        await store.maintain("VACUUM")
        await store.maintain("PRAGMA wal_checkpoint(TRUNCATE)")
    except sqlite3.OperationalError as error:
        log.warning("database_not_rewritten", reason=f"{error}. The file will use its free room again, and not shrink.")
    finally:
        await store.maintain(f"PRAGMA temp_store={usual}")


async def shrink(store: Store) -> bool:
    """In short transactions, between which others write. False if a reader kept the file from being cut short."""
    if await store.read(lambda tx: tx.is_postgres or _pragma(tx, "auto_vacuum") != _INCREMENTAL):
        return True
    while await store.write(_release_pages):
        pass
    for _ in range(_CHECKPOINT_TRIES):
        [(_, frames, copied)] = await _checkpoint(store, "PASSIVE")
        if frames == copied:  # Otherwise the reader may be a backup, and writers would have to wait for it too.
            return not (await _checkpoint(store, "TRUNCATE"))[0][0]
        await asyncio.sleep(_PAUSE_SECONDS)
    return False


async def _checkpoint(store: Store, mode: str) -> list[Any]:
    try:
        return await store.maintain(f"PRAGMA wal_checkpoint({mode})")
    except sqlite3.OperationalError as error:  # as when the disk has no room for the pages that it copies
        raise unavailable(error) from None


def _release_pages(tx: Transaction) -> bool:
    """Says whether there are more."""
    driver: Any = tx.connection.connection.driver_connection
    free = _pragma(tx, "freelist_count")
    for _ in range(min(free, _PAGES_AT_ONCE)):  # The driver steps a statement with no columns once: a page each time.
        driver.execute("PRAGMA incremental_vacuum(1)").close()
    return free > _PAGES_AT_ONCE


def _pragma(tx: Transaction, name: str) -> int:
    return int(tx.connection.exec_driver_sql(f"PRAGMA {name}").scalar_one())
