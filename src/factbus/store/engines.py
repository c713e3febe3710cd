"""Connections to SQLite and PostgreSQL, set up so that a commit means on disk."""

import sqlite3
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import NoneType
from typing import NamedTuple

import sqlalchemy as sa

from factbus.errors import MissingExtraError

READERS = 4
POSTGRES_WRITERS = 6

_SQLITE_NEW_FILE_PRAGMAS = (
    "page_size=16384",  # fewer, larger writes, and less room wasted beside records of 800 bytes
    "auto_vacuum=INCREMENTAL",  # so that the file can shrink without a VACUUM
)
_SQLITE_WRITER_PRAGMAS = (
    "journal_mode=WAL",
    "synchronous=FULL",
    "secure_delete=ON",  # an erased payload must not linger in a free page
    "temp_store=MEMORY",
    "cache_size=-32768",
    "wal_autocheckpoint=2000",
    "journal_size_limit=67108864",
)

# sqlite3 asks each value of these types whether it can adapt itself, which costs more than being told how.
sqlite3.register_adapter(bytes, bytearray)
sqlite3.register_adapter(bool, int)
sqlite3.register_adapter(NoneType, lambda _: None)


class Engines(NamedTuple):
    writing: sa.Engine
    reading: sa.Engine


def sqlite_engines(path: Path) -> Engines:
    """One writing connection only: before 3.51.3, two that write or checkpoint at once can corrupt the WAL."""

    def engine(mode: str, pragmas: tuple[str, ...], size: int, begin: str) -> sa.Engine:
        def connect() -> sqlite3.Connection:
            uri = f"{path.absolute().as_uri()}?mode={mode}"
            connection = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
            for pragma in pragmas:
                connection.execute(f"PRAGMA {pragma}")
            return connection

        made = sa.create_engine(
            "sqlite://", creator=connect, poolclass=sa.QueuePool, pool_size=size, max_overflow=0, hide_parameters=True
        )
        sa.event.listen(made, "begin", lambda connection: connection.connection.driver_connection.execute(begin))
        return made

    path.touch(mode=0o600)
    # Setting auto_vacuum again would be a write, which a full disk refuses.
    writing = _SQLITE_WRITER_PRAGMAS if path.stat().st_size else _SQLITE_NEW_FILE_PRAGMAS + _SQLITE_WRITER_PRAGMAS
    return Engines(engine("rw", writing, 1, "BEGIN IMMEDIATE"), engine("ro", (), READERS, "BEGIN"))


def postgres_engines(url: str, *, refuse_standby: bool = False) -> Engines:
    if not find_spec("psycopg"):
        raise MissingExtraError("postgres", "PostgreSQL")
    from factbus.store.postgres import create_engine
    from factbus.store.postgres_urls import parse_url

    engine = partial(create_engine, parse_url(url), refuse_standby=refuse_standby)
    return Engines(engine(POSTGRES_WRITERS, "READ COMMITTED"), engine(READERS, "REPEATABLE READ"))
