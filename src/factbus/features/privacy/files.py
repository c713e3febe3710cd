"""Getting removed values out of the database's files, where an UPDATE only marks their space as free."""

import asyncio
from collections.abc import Awaitable, Callable

import sqlalchemy as sa
import structlog

from factbus.store.columns import metadata
from factbus.store.store import Store

_TRIES = 300
_PAUSE_SECONDS = 0.1

_NEXT_TRANSACTION = sa.text("SELECT pg_snapshot_xmax(pg_current_snapshot())::xid::text")
_OLDER_SNAPSHOTS = sa.text(
    """SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend'
    AND greatest(age(backend_xmin), age(backend_xid)) > age(CAST(:next AS xid))"""
)

log = structlog.get_logger()


async def clean_files(store: Store, *, rewrite: bool) -> bool:
    """Whether it worked. Only a rewrite is sure to leave no stale copy, and writers wait while it runs."""
    try:
        await (_clean_postgres if store.is_shared else _clean_sqlite)(store, rewrite)
    except Exception as error:  # the payloads are gone from every answer by now, and the caller must hear that
        log.warning("database_files_not_cleaned", error=type(error).__name__)
        return False
    return True


async def _clean_sqlite(store: Store, rewrite: bool) -> None:
    if rewrite:
        # `secure_delete` zeroes a row where it lies, but not a copy left behind when its page was rearranged.
        [(usual,)] = await store.maintain("PRAGMA temp_store")
        await store.maintain("PRAGMA temp_store=FILE")  # or the new copy of the whole database is built in memory
        try:
            await store.maintain("VACUUM")
        finally:
            await store.maintain(f"PRAGMA temp_store={usual}")

    async def held_back_by_a_reader() -> object:
        return (await store.maintain("PRAGMA wal_checkpoint(TRUNCATE)"))[0][0]

    await _wait_while(held_back_by_a_reader)


async def _clean_postgres(store: Store, rewrite: bool) -> None:
    # A vacuum keeps every row that an open snapshot could still see.
    after = await store.read(lambda tx: tx.scalar(_NEXT_TRANSACTION))
    await _wait_while(lambda: store.read(lambda tx: tx.scalar(_OLDER_SNAPSHOTS, {"next": after})))
    tables = ", ".join(f'"{name}"' for name in metadata.tables)
    await store.maintain(f"VACUUM (FULL {rewrite}, ANALYZE) {tables}")
    if rewrite:
        await store.maintain("VACUUM FULL pg_statistic")  # the planner keeps samples of each column


async def _wait_while(blocked: Callable[[], Awaitable[object]]) -> None:
    for _ in range(_TRIES):
        if not await blocked():
            return
        await asyncio.sleep(_PAUSE_SECONDS)
    raise TimeoutError
