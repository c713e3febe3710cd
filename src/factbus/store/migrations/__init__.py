"""Forward-only migrations, written once for both databases."""

import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path

import sqlalchemy as sa
import structlog
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from factbus.errors import FactbusError
from factbus.store.transaction import Transaction

log = structlog.get_logger()


class SchemaTooNewError(FactbusError):
    code = "schema_too_new"
    hint = "Upgrade factbus on this machine."


def migrate(tx: Transaction, *, to: str = "head") -> None:
    """Bring the schema up to date. Of several servers that start together, one does it while the others wait."""
    if tx.is_postgres:
        tx.execute(sa.text("SET LOCAL lock_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = '1min'"))
    tx.lock("migrations")
    config, known = _config(connection=tx.connection), _revisions()
    current = MigrationContext.configure(tx.connection).get_current_revision()
    if current == known[0]:
        return
    if current and current not in known:
        raise SchemaTooNewError(f"The database has schema {current}, and this factbus knows only up to {known[0]}.")
    if not current:
        command.upgrade(config, to)
        return
    log.info("migration_started", schema=current)
    if not tx.is_postgres:
        _back_up_sqlite(tx, current)
    command.upgrade(config, to)
    log.info("migration_finished")


def _config(**attributes: object) -> Config:
    config = Config(attributes=attributes)
    config.set_main_option("script_location", "factbus.store:migrations")
    return config


@cache
def _revisions() -> list[str]:
    """Newest first."""
    return [script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()]


def _back_up_sqlite(tx: Transaction, revision: str) -> None:
    path = Path(tx.rows(sa.text("PRAGMA database_list"))[0].file)
    copy = path.with_name(f"{path.stem}.schema-{revision}.backup")
    copy.touch(mode=0o600)
    source = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)
    try:
        with closing(source), closing(sqlite3.connect(copy)) as to:
            source.backup(to)
    except sqlite3.Error:
        copy.unlink()  # Part of a copy is no backup, and may have filled the disk.
        raise
    log.info("database_backed_up", path=str(copy))
