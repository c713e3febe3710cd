"""The copies of the database that factbus itself leaves behind. They cannot be edited, so they are deleted whole.

They are: the copy made before a migration, what `restore --replace` sets aside, the SQLite file that was copied to
PostgreSQL, and the working folder of a backup or a restore that was killed.
"""

import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from shutil import rmtree
from tempfile import TemporaryDirectory

import structlog

from factbus.events.mentions import Mentions
from factbus.features.privacy.search import as_json
from factbus.ledger.tenants import Tenant
from factbus.store.files import DATABASE_FILE, FolderInUseError, lock_folder
from factbus.store.store import Store

STAGING_PREFIX = ".restoring-"
SET_ASIDE_PREFIX = "replaced-"

_SCRATCH_PREFIX = ".factbus-"
_LINKS_FOLDER = "backing-up"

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
        _delete_scratch(self._data)
        for folder in self._data.glob(f"{STAGING_PREFIX}*"):
            rmtree(folder, ignore_errors=True)


@contextmanager
def scratch_folder(beside: Path, data: Path) -> Iterator[Path]:
    """A backup's private working folder, locked while in use. A link in the data folder lets a server find it."""
    _delete_scratch(data, beside)
    with TemporaryDirectory(dir=beside, prefix=_SCRATCH_PREFIX) as name, _locked(Path(name)):
        folder = Path(name).absolute()
        link = data / _LINKS_FOLDER / folder.name
        with suppress(OSError):  # a backup needs only to read the data folder
            link.parent.mkdir(mode=0o755, exist_ok=True)
            link.symlink_to(folder)
        yield folder
    _delete_scratch(data)


def _delete_scratch(data: Path, *others: Path) -> None:
    """Delete what killed backups left in these folders, and wherever the data folder links to."""
    links = [link for link in _scratch_in(data / _LINKS_FOLDER) if link.is_symlink()]
    for folder in (*(link.readlink() for link in links), *(it for each in (data, *others) for it in _scratch_in(each))):
        with suppress(OSError):  # it is in use, or somebody else's
            if folder.name.startswith(_SCRATCH_PREFIX) and (folder / DATABASE_FILE).exists():
                with _locked(folder, fcntl.LOCK_NB):
                    rmtree(folder)
    for link in links:
        with suppress(OSError):
            if not link.exists():
                link.unlink()


def _scratch_in(folder: Path) -> list[Path]:
    return list(folder.glob(f"{_SCRATCH_PREFIX}*"))


@contextmanager
def _locked(folder: Path, flags: int = 0) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)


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
