"""Taking payloads out of the log and the database's files. Headers stay, so every hash and proof still holds."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable
from functools import partial
from typing import Literal

import sqlalchemy as sa
import structlog

from factbus.errors import FactbusError, UnavailableError
from factbus.events.payloads import LedgerRedacted
from factbus.features.inputs.tables import kept_inputs
from factbus.features.privacy.tables import held_pseudonyms, overdue_records
from factbus.ledger.change import Change
from factbus.ledger.cursors import read_cursor
from factbus.ledger.log import Ledger
from factbus.ledger.rows import clear_payloads
from factbus.ledger.tenants import Tenant
from factbus.ledger.views import Views
from factbus.store.columns import metadata
from factbus.store.room import NoRoomError, require_room_to_rewrite
from factbus.store.store import Store
from factbus.store.transaction import Transaction

BATCH_SIZE = 1500  # the ranges of so many records fit in one payload, however they are scattered

# None of these names a person, and an erasure must not be a way to clear them. Expiring checkpoints would also make
# retention feed itself: each removal grows the log, which is checkpointed, which expires.
KEPT_FOR_EVER = ("admin.recorded", "ledger.checkpointed", "ledger.redacted")

_VIEWS_OF_TOTALS = ("spend", "access", "metrics")
_TRIES = 300
_PAUSE_SECONDS = 0.1

_NEXT_TRANSACTION = sa.text("SELECT pg_snapshot_xmax(pg_current_snapshot())::xid::text")
_OLDER_SNAPSHOTS = sa.text(
    """SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend'
    AND greatest(age(backend_xmin), age(backend_xid)) > age(CAST(:next AS xid))"""
)

log = structlog.get_logger()


def remove_payloads(ledger: Ledger, change: Change, seqs: Collection[int], reason: Literal["expired", "erased"]) -> int:
    """Remove at most `BATCH_SIZE` payloads with their kept inputs, and put that on the record, in one transaction.

    The caller leaves out what is held, having called `find_held` in this same change.
    """
    if seqs := clear_payloads(change.tx, change.tenant, seqs, but=KEPT_FOR_EVER):
        if any(read_cursor(change.tx, change.tenant, f"view/{name}") < max(seqs) for name in _VIEWS_OF_TOTALS):
            raise UnavailableError("A view is being rebuilt, and has yet to count these payloads.", hint="Try again.")
        for table in (kept_inputs, overdue_records, held_pseudonyms):
            change.tx.execute(sa.delete(table).filter_by(tenant_id=change.tenant.id).where(table.c.seq.in_(seqs)))
        ledger.note_redaction(change.tx, change.tenant.id)
        change.record(
            "ledger.redacted", LedgerRedacted(reason=reason, ranges=as_ranges(seqs)), source="factbus.privacy"
        )
    return len(seqs)


def as_ranges(seqs: Iterable[int]) -> list[tuple[int, int]]:
    ranges: list[tuple[int, int]] = []
    for seq in sorted(seqs):
        first = ranges.pop()[0] if ranges and ranges[-1][1] == seq - 1 else seq
        ranges.append((first, seq))
    return ranges


async def settle_views(views: Views, tenant: Tenant) -> None:
    """Call before a removal, so that totals count its payloads, and after it, so that views drop their copies."""
    if not await views.catch_up(tenant, seconds=None):
        raise UnavailableError("The views could not be brought up to date.", hint="Try again.")


async def clean_files(store: Store, *, rewrite: bool) -> bool:
    """As `try_cleaning_files`. False if that failed."""
    return await try_cleaning_files(store, rewrite=rewrite) is None


async def try_cleaning_files(store: Store, *, rewrite: bool) -> str | None:
    """Get removed values out of the database's files, where an UPDATE only frees their space. Returns why it failed.

    Only a rewrite is sure to leave no stale copy, and writers wait while it runs. Without room for one, the rest is
    still done.
    """
    clean = _clean_postgres if store.is_shared else _clean_sqlite
    try:
        try:
            await clean(store, rewrite)
        except NoRoomError:
            await clean(store, False)
            raise
    except Exception as error:  # the payloads are gone from every answer by now, and the caller must hear that
        cause = getattr(error, "sqlite_errorname", type(error).__name__)
        reason = error.message if isinstance(error, FactbusError) else f"Cleaning the files failed ({cause})."
        log.warning("database_files_not_cleaned", reason=reason)
        return reason
    return None


async def _clean_sqlite(store: Store, rewrite: bool) -> None:
    async def held_back_by_a_reader() -> object:
        return (await store.maintain("PRAGMA wal_checkpoint(TRUNCATE)"))[0][0]

    await _wait_while(held_back_by_a_reader)
    if rewrite:
        await require_room_to_rewrite(store)
        # `secure_delete` zeroes a row where it lies, but not a copy left behind when its page was rearranged.
        [(usual,)] = await store.maintain("PRAGMA temp_store")
        await store.maintain("PRAGMA temp_store=FILE")  # or the new copy of the whole database is built in memory
        try:
            await store.maintain("VACUUM")
        finally:
            await store.maintain(f"PRAGMA temp_store={usual}")
            await _wait_while(held_back_by_a_reader)  # also after a failure, whose WAL would keep the disk full


async def _clean_postgres(store: Store, rewrite: bool) -> None:
    # A vacuum keeps every row that an open snapshot could still see.
    after = await store.read(lambda tx: tx.scalar(_NEXT_TRANSACTION))
    await _wait_while(lambda: store.read(lambda tx: tx.scalar(_OLDER_SNAPSHOTS, {"next": after})))
    tables = [f'"{name}"' for name in metadata.tables]
    if not rewrite:
        await store.maintain(f"VACUUM (ANALYZE) {', '.join(tables)}")
        return
    await require_room_to_rewrite(store)
    for table in tables:
        # Only a transaction has our lock timeout. VACUUM would wait for ever, with every other query queued behind it.
        await store.write(partial(_lock, table))
        await store.maintain(f"VACUUM (FULL, ANALYZE) {table}")
    await store.maintain("VACUUM FULL pg_statistic")  # the planner keeps samples of each column


def _lock(table: str, tx: Transaction) -> None:
    tx.execute(sa.text(f"LOCK TABLE {table}"))


async def _wait_while(blocked: Callable[[], Awaitable[object]]) -> None:
    for _ in range(_TRIES):
        if not await blocked():
            return
        await asyncio.sleep(_PAUSE_SECONDS)
    raise UnavailableError("A long read, such as a backup, held the database's files.")
