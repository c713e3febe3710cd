"""Copying every table from one database to another of the same schema, row for row."""

from collections.abc import Callable
from pathlib import Path

import sqlalchemy as sa

from factbus.clock import Clock
from factbus.errors import ConflictError, NotFoundError
from factbus.store.engines import postgres_engines, sqlite_engines
from factbus.store.files import DATABASE_FILE, lock_folder
from factbus.store.opening import migrating
from factbus.store.tables import installation
from factbus.store.transaction import Transaction

_ROWS_AT_ONCE = 500
_NOT_COPIED = {"alembic_version", "servers"}  # The servers of the source are not running on the target.


def copy_to_postgres(folder: Path, url: str, *, advance: Callable[[int], object] = bool) -> dict[str, int]:
    """Returns how many rows each table had. It is one transaction, so a copy that fails leaves nothing behind."""
    if not (folder / DATABASE_FILE).exists():
        raise NotFoundError(f"There is no database in {folder}.", hint="Name the server's folder with --data.")
    # The lock keeps the old server from accepting events that the copy would miss.
    with (
        lock_folder(folder),
        migrating(sqlite_engines(folder / DATABASE_FILE), Clock()) as source,
        migrating(postgres_engines(url), Clock()) as target,
    ):
        if target.row(sa.select(installation)):
            raise ConflictError("That database already holds a factbus.", field="to", hint="Create an empty one.")
        return copy_tables(source, target, advance)


def copy_tables(source: Transaction, target: Transaction, advance: Callable[[int], object]) -> dict[str, int]:
    """Replace the target's rows with the source's, and return how many each table has."""
    for tx in (source, target):
        if tx.is_postgres:  # Each side stands idle while the other works.
            tx.execute(sa.text("SET LOCAL idle_in_transaction_session_timeout = '5min'"))
    sources, targets = _tables_of(source), _tables_of(target)
    copied = dict.fromkeys(sorted((sources.keys() & targets.keys()) - _NOT_COPIED), 0)
    for name in copied:
        target.execute(sa.delete(targets[name]))
        query = sa.select(*(sources[name].c[column.name] for column in targets[name].c))
        with source.execute(query.execution_options(yield_per=_ROWS_AT_ONCE)) as result:
            for rows in result.partitions():
                target.insert_rows(targets[name], list(map(tuple, rows)))
                copied[name] += len(rows)
                advance(len(rows))
    return copied


def _tables_of(tx: Transaction) -> dict[str, sa.Table]:
    """As the database has them and not as the code does, which may be a migration ahead."""
    metadata = sa.MetaData()
    metadata.reflect(tx.connection)
    return dict(metadata.tables)
