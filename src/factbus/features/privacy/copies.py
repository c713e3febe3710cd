"""The copies of the database that factbus itself leaves behind. They cannot be edited, so they are deleted whole.

They are: the copy made before a migration, what `restore --replace` sets aside, the SQLite file that was copied to
PostgreSQL, and the working folder of a backup or a restore that was killed.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from shutil import rmtree

import structlog

from factbus.events.mentions import Mentions
from factbus.features.backups.restoring import SET_ASIDE_PREFIX, STAGING_PREFIX
from factbus.features.backups.scratch import delete_abandoned
from factbus.features.privacy.stored_text import as_json
from factbus.ledger.tenants import Tenant
from factbus.store.files import DATABASE_FILE, FolderInUseError, lock_folder
from factbus.store.store import Store

log = structlog.get_logger()


class DatabaseCopies:
    def __init__(self, data: Path, store: Store) -> None:
        self._data = data
        self._store = store

    def all(self) -> list[Path]:
        """This installation's copies, and any that are too damaged to say whose they are."""
        ours = self._store.installation_id
        found = [*self._data.glob("factbus.schema-*.backup"), *self._data.glob(f"{SET_ASIDE_PREFIX}*/{DATABASE_FILE}")]
        copies = [path for path in sorted(found) if _installation_of(path) in {ours, None}]
        if self._store.is_shared and (moved := self._data / DATABASE_FILE).exists():
            with suppress(FolderInUseError), lock_folder(self._data):
                copies += [moved] * (_installation_of(moved) == ours)
        return copies

    def naming(self, tenant: Tenant, person: Mentions) -> list[Path]:
        """Those whose rows for this tenant mention the person, or cannot be read."""

        def may_name(path: Path) -> bool:
            try:
                with closing(_open(path)) as database:
                    return any(map(person.found_in, _values(database, tenant)))
            except sqlite3.DatabaseError:
                return True

        return list(filter(may_name, self.all()))

    def name_of(self, copy: Path) -> str:
        return str(copy.relative_to(self._data))

    def delete(self, copies: list[Path]) -> None:
        for path in copies:
            for suffix in ("-wal", "-shm", "-journal", ""):
                path.with_name(path.name + suffix).unlink(missing_ok=True)
            if path.parent != self._data and not any(path.parent.iterdir()):  # a master key that was set aside stays
                path.parent.rmdir()
            log.info("database_copy_deleted", path=str(path))
        self.delete_abandoned()

    def delete_older_than(self, cutoff: datetime) -> None:
        self.delete([path for path in self.all() if path.stat().st_ctime < cutoff.timestamp()])

    def delete_abandoned(self) -> None:
        """No restore can be under way, since it refuses a database that a server is using."""
        delete_abandoned(self._data)
        for folder in self._data.glob(f"{STAGING_PREFIX}*"):
            rmtree(folder, ignore_errors=True)


def _open(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)


def _installation_of(path: Path) -> str | None:
    try:
        with closing(_open(path)) as database:
            return next((id for (id,) in database.execute("SELECT id FROM installation")), None)
    except sqlite3.DatabaseError:
        return None


def _values(database: sqlite3.Connection, tenant: Tenant) -> Iterator[object]:
    """By the copy's own schema, which may be older than the code's."""
    tables = "SELECT m.name FROM sqlite_master m, pragma_table_info(m.name) c WHERE c.name = 'tenant_id'"
    for (table,) in database.execute(tables).fetchall():
        for row in database.execute(f'SELECT * FROM "{table}" WHERE tenant_id = ?', [tenant.id]):
            yield list(map(as_json, row))
