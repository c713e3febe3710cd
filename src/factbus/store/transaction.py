"""A transaction, with the few operations that the two databases spell differently."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache, cached_property
from itertools import chain
from operator import call
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from factbus.clock import Clock
from factbus.errors import FactbusError, UnavailableError
from factbus.store.giving_way import give_way

Row = sa.Row[*tuple[Any, ...]]
Parameters = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None

_SQLITE_ROWS_PER_INSERT = (500, 100, 20, 4, 1)  # few shapes, so that each stays prepared
_POSTGRES_ROWS_PER_INSERT = 5000  # while psycopg adapts them, the connection is idle and cannot be kept alive
_SPELLED_AS_JSON = {"BIGINT", "BOOLEAN"}  # within a PostgreSQL array
_CANCEL_SECONDS = 5


class InterruptedWorkError(UnavailableError):
    code = "store_unavailable"

    def __init__(self) -> None:
        super().__init__("The database took too long, and was stopped.", hint="Send the same request again shortly.")


class Transaction:
    def __init__(self, connection: sa.Connection, clock: Clock) -> None:
        self.connection = connection
        self.is_postgres = connection.dialect.name == "postgresql"
        self.signals: dict[tuple[str, str], None] = {}
        self.callbacks: list[Callable[[], object]] = []
        self.fetched: Mapping[Any, Any] = {}  # from outside the database: see `fetching`
        self.is_archive_away = False
        self.damaged: dict[int, set[int]] = {}  # for each tenant, the records that it was to read and had to leave out
        self.is_interrupted = False
        self._clock = clock
        self._driver: Any = connection.connection.driver_connection

    @cached_property
    def now(self) -> datetime:
        """The database's time, on which all servers agree. It is read once, when first asked for."""
        if not self.is_postgres:
            return self._clock.now()
        now: datetime = self.scalar(sa.select(sa.func.clock_timestamp()))
        return now.astimezone(UTC) + self._clock.shift

    def execute(self, statement: sa.Executable, parameters: Parameters = None) -> sa.CursorResult[*tuple[Any, ...]]:
        if self.is_interrupted:
            raise InterruptedWorkError
        give_way()
        return self.connection.execute(statement, parameters)

    def rows(self, statement: sa.Executable, parameters: Parameters = None) -> Sequence[Row]:
        return self.execute(statement, parameters).all()

    def row(self, statement: sa.Executable, parameters: Parameters = None) -> Row | None:
        return self.execute(statement, parameters).first()

    def scalar(self, statement: sa.Executable, parameters: Parameters = None) -> Any:
        return self.execute(statement, parameters).scalar()

    def scalars(self, statement: sa.Executable, parameters: Parameters = None) -> Sequence[Any]:
        return self.execute(statement, parameters).scalars().all()

    def upsert(self, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
        """An insert that offers `on_conflict_do_update` and `on_conflict_do_nothing`."""
        return postgresql.insert(table) if self.is_postgres else sqlite.insert(table)

    def insert_rows(self, table: sa.Table, rows: Sequence[tuple[Any, ...]], *, on_conflict: str = "") -> None:
        """Insert many rows fast. Each holds every column in order, as the driver takes it (times in microseconds).

        `on_conflict` is SQL that both databases read, such as "DO NOTHING".
        """
        if self.is_interrupted:
            raise InterruptedWorkError
        suffix = f" ON CONFLICT {on_conflict}" if on_conflict else ""
        if self.is_postgres and rows:
            # One message rather than COPY, during which PostgreSQL would wait on a paused server for ever.
            statement, writers = _postgres_insert(table)
            for start in range(0, len(rows), _POSTGRES_ROWS_PER_INSERT):
                columns = zip(*rows[start : start + _POSTGRES_ROWS_PER_INSERT], strict=True)
                self.connection.exec_driver_sql(statement + suffix, tuple(map(call, writers, columns)))
            return
        start = 0
        for size in _SQLITE_ROWS_PER_INSERT:
            while len(rows) - start >= size:
                values = tuple(chain.from_iterable(rows[start : start + size]))
                self.connection.exec_driver_sql(_sqlite_insert(table, size) + suffix, values)
                start += size

    def lock(self, name: str) -> None:
        """Wait for a lock by this name and hold it until commit. SQLite has one writer, so it needs none."""
        if self.is_postgres:
            self.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtext(f"factbus/{name}"))))

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """If the block is refused, undo it alone, with its signals and callbacks."""
        signals, callbacks = dict(self.signals), list(self.callbacks)
        self.connection.exec_driver_sql("SAVEPOINT part")
        try:
            yield
        except FactbusError:
            self.connection.exec_driver_sql("ROLLBACK TO part")
            self.connection.exec_driver_sql("RELEASE part")  # or an enclosing block would roll back only to here
            self.signals, self.callbacks = signals, callbacks
            raise
        self.connection.exec_driver_sql("RELEASE part")

    def interrupt(self) -> None:
        """From another thread: make the running statement fail, and every later one."""
        self.is_interrupted = True
        if not self.is_postgres:
            self._driver.interrupt()
            return
        with suppress(self._driver.Error):  # a database that cannot be reached ends the statement by itself
            self._driver.cancel_safe(timeout=_CANCEL_SECONDS)

    def signal(self, topic: str, detail: str = "") -> None:
        """Once this commits, wake whoever watches the topic, on every server. A read wakes only its own server."""
        self.signals[topic, detail] = None

    def after_commit(self, callback: Callable[[], object]) -> None:
        """Once this commits, run the callback on this server's event loop."""
        self.callbacks.append(callback)


@cache
def _sqlite_insert(table: sa.Table, size: int) -> str:
    row = f"({','.join('?' * len(table.columns))})"
    return f"{_insert_into(table)} VALUES {','.join([row] * size)}"


@cache
def _postgres_insert(table: sa.Table) -> tuple[str, list[Any]]:
    """The statement, and for each column the function that makes a parameter of its values."""
    dialect = sa.make_url("postgresql+psycopg://").get_dialect()()
    types = [column.type.compile(dialect).partition(" ")[0] for column in table.columns]
    arrays = ",".join(f"%{'t' if type in _SPELLED_AS_JSON else 'b'}::{type}[]" for type in types)
    writers = [_array_literal if type in _SPELLED_AS_JSON else list for type in types]
    return f"{_insert_into(table)} SELECT * FROM unnest({arrays})", writers


def _array_literal(values: tuple[Any, ...]) -> str:
    """psycopg would turn each number into bytes in Python, which takes far longer."""
    return f"{{{msgspec.json.encode(values)[1:-1].decode()}}}"


def _insert_into(table: sa.Table) -> str:
    names = ",".join(f'"{column.name}"' for column in table.columns)
    return f"INSERT INTO {table.name} ({names})"
