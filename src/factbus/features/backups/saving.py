"""Backups: a zip around one SQLite file, whichever database it came from and whichever it goes back to."""

import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from factbus.cli import UsageError
from factbus.cli.evidence_files import replacing
from factbus.clock import Clock
from factbus.errors import FactbusError, InvalidError, NotFoundError
from factbus.features.privacy.copies import scratch_folder
from factbus.ledger.archived.segments import place_in_use
from factbus.ledger.tables import heads, tenants
from factbus.server.settings import Settings
from factbus.store.copying import copy_tables
from factbus.store.engines import Engines, postgres_engines, sqlite_engines
from factbus.store.files import DATABASE_FILE, MASTER_KEY_FILE
from factbus.store.migrations import migrate
from factbus.store.tables import installation
from factbus.store.transaction import Transaction

FORMAT_VERSION = 1
DESCRIPTION_FILE = "backup.json"

Advance = Callable[[int], None]


class Backup(Struct):
    """`sizes` is how many records each tenant's log has. The oldest are not in the backup if there is an `archive`."""

    format_version: int
    created_at: datetime
    installation: str
    sizes: dict[str, int]
    has_master_key: bool
    archive: str | None = None


def back_up(out: Path, settings: Settings, *, include_key: bool, advance: Advance) -> Backup:
    """Write one snapshot of the database, while servers go on using it. It needs room for a copy beside `out`."""
    data, key_file = settings.folder, settings.master_key_file
    own_files = key_file, *(data / f"{DATABASE_FILE}{suffix}" for suffix in ("", "-wal", "-shm"))
    if out.resolve() in map(Path.resolve, own_files):
        raise UsageError(f"{out} is one of the server's own files.", hint="Name the backup, such as backup.zip.")
    with replacing(out) as file, scratch_folder(out.parent, data) as folder:
        copy, now = folder / DATABASE_FILE, Clock().now()
        with explained("The database could not be copied"):
            if settings.database:
                _copy_postgres(settings.database, copy, advance)
            else:
                _copy_sqlite(data / DATABASE_FILE, copy)
            with transaction(sqlite_engines(copy)) as tx:
                logs = sa.select(tenants.c.name, heads.c.size).join(heads, heads.c.tenant_id == tenants.c.id)
                id, sizes = tx.scalar(sa.select(installation.c.id)), {row.name: row.size for row in tx.rows(logs)}
                archive = place_in_use(tx) if sa.inspect(tx.connection).has_table("archive_places") else None
        backup = Backup(FORMAT_VERSION, now, id, sizes, has_master_key=include_key, archive=archive)
        with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as zipped:
            zipped.writestr(DESCRIPTION_FILE, msgspec.json.format(msgspec.json.encode(backup)))
            if include_key:
                zipped.write(key_file, MASTER_KEY_FILE)
            zipped.write(copy, DATABASE_FILE)
    return backup


def unpack(path: Path, folder: Path) -> Backup:
    """Put a backup's database, and its master key if it has one, in the folder. The zip's checksums are checked."""
    try:
        with ZipFile(path) as zipped:
            backup = msgspec.json.decode(zipped.read(DESCRIPTION_FILE), type=Backup)
            if backup.format_version != FORMAT_VERSION:
                raise InvalidError(f"{path} was made by a later factbus.", hint="Upgrade factbus on this machine.")
            for name in (DATABASE_FILE, MASTER_KEY_FILE) if backup.has_master_key else (DATABASE_FILE,):
                Path(zipped.extract(name, folder)).chmod(0o600)
    except (BadZipFile, KeyError, ValueError, EOFError, RuntimeError, zlib.error):
        raise InvalidError(
            f"{path} is not a whole backup.", code="bad_backup", hint="Give a file that `factbus backup` wrote."
        ) from None
    return backup


@contextmanager
def transaction(engines: Engines, *, reading: bool = False) -> Iterator[Transaction]:
    """One transaction, for as long as it takes. The store's own have a deadline."""
    engine = engines.reading if reading else engines.writing
    try:
        with engine.begin() as connection:
            yield Transaction(connection, Clock())
    finally:
        engine.dispose()


@contextmanager
def explained(failure: str) -> Iterator[None]:
    try:
        yield
    except (sa.exc.DBAPIError, sqlite3.Error) as error:
        reason = str(getattr(error, "orig", error)).splitlines()[0]
        raise FactbusError(f"{failure}: {reason}.", hint="Check --data or --database, and the disk space.") from None


def _copy_sqlite(path: Path, copy: Path) -> None:
    if not path.exists():
        raise NotFoundError(
            f"There is no database in {path.parent}.",
            hint="Run this on the server's machine with its --data, or give its --database.",
        )
    # Read-only, because a second connection that writes or checkpoints could corrupt the server's WAL.
    uri = f"{path.absolute().as_uri()}?mode=ro"
    with closing(sqlite3.connect(uri, uri=True)) as source, closing(sqlite3.connect(copy)) as target:
        source.backup(target)


def _copy_postgres(url: str, copy: Path, advance: Advance) -> None:
    with transaction(postgres_engines(url), reading=True) as source, transaction(sqlite_engines(copy)) as target:
        source.execute(sa.text("SET LOCAL idle_in_transaction_session_timeout = '5min'"))
        migrate(target, to=source.scalar(sa.text("SELECT version_num FROM alembic_version")))
        copy_tables(source, target, advance)
