"""Whether there is room to rewrite the database's files. A rewrite that runs out fills the disk with its WAL."""

import os
import shutil
from collections import Counter
from pathlib import Path

import sqlalchemy as sa

from factbus.errors import FactbusError
from factbus.store.columns import metadata
from factbus.store.store import Store
from factbus.store.transaction import Transaction

_SPARE_BYTES = 2**20  # for the writes that wait meanwhile
_DISK_FULL = "53100"

_SQLITE_SIZE = sa.text(
    """SELECT file, (page_count - freelist_count) * page_size
    FROM pragma_database_list, pragma_page_count, pragma_freelist_count, pragma_page_size WHERE name = 'main'"""
)
# Tables are rewritten one at a time, while their WAL builds up until checkpoints remove it.
_POSTGRES_NEEDS = sa.text(
    """SELECT max(size) + least(sum(size), 2 * pg_size_bytes(current_setting('max_wal_size')))
        + pg_size_bytes(current_setting('wal_segment_size'))
    FROM unnest(CAST(:tables AS text[])) AS name, pg_total_relation_size(to_regclass(quote_ident(name))) AS size"""
)
# SQL cannot ask for a disk's free space. An unlogged table takes it with no WAL, and gives it back when it ends.
_POSTGRES_TRIAL = """DO $$ BEGIN
    CREATE UNLOGGED TABLE room_trial (page text);
    ALTER TABLE room_trial ALTER page SET STORAGE PLAIN;
    INSERT INTO room_trial SELECT repeat('x', 8000) FROM (SELECT generate_series(1, {pages})) AS pages;
    DROP TABLE room_trial;
END $$"""


class NoRoomError(FactbusError):
    code = "no_room"


async def require_room_to_rewrite(store: Store) -> None:
    if not store.is_shared:
        _require_folders(*await store.read(_sqlite_size))
        return
    needed = int(await store.read(lambda tx: tx.scalar(_POSTGRES_NEEDS, {"tables": list(metadata.tables)})))
    try:
        await store.maintain(_POSTGRES_TRIAL.format(pages=needed // 8192))
    except Exception as error:
        if getattr(error, "sqlstate", None) != _DISK_FULL:
            raise
        raise NoRoomError(f"The rewrite needs {_megabytes(needed)} free on PostgreSQL's disk.") from None


def _sqlite_size(tx: Transaction) -> tuple[Path, int]:
    [(file, size)] = tx.rows(_SQLITE_SIZE)
    return Path(file).parent, size


def _require_folders(data: Path, size: int) -> None:
    """VACUUM builds a copy in the temporary folder, then writes all of it to the WAL."""
    folders = data, _sqlite_temporary_folder()
    copies = Counter(folder.stat().st_dev for folder in folders)
    for folder in folders:
        needed, free = copies[folder.stat().st_dev] * size * 21 // 20 + _SPARE_BYTES, shutil.disk_usage(folder).free
        if free < needed:
            raise NoRoomError(f"The rewrite needs {_megabytes(needed)} free in {folder}, which has {_megabytes(free)}.")


def _sqlite_temporary_folder() -> Path:
    """In SQLite's own order, which is not Python's."""
    choices = os.environ.get("SQLITE_TMPDIR"), os.environ.get("TMPDIR"), "/var/tmp", "/usr/tmp", "/tmp"
    return Path(next((each for each in choices if each and os.access(each, os.W_OK | os.X_OK)), "."))


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
