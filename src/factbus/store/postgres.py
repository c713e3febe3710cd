"""Connections to PostgreSQL, directly or through a pooler, that follow the primary when it moves.

- Nothing is set on a session, which a pooler may share. Each transaction's settings travel with its BEGIN.
- Statements are prepared only on a direct connection.
- A connection that has broken or become read-only is replaced before it is used, since the primary may have moved.
- A server uses no standby, even to read: it may lack a revocation, or an event that was accepted.
- PostgreSQL ends a transaction that falls silent, so that a paused server cannot keep a tenant's head locked. A server
  that is only computing keeps its transactions alive.
"""

import time
from contextlib import suppress
from functools import partial
from threading import Event, Thread
from typing import Any, Self

import psycopg
import sqlalchemy as sa
from psycopg import pq
from sqlalchemy.pool import ConnectionPoolEntry

from factbus.store.postgres_urls import conninfos_of

IDLE_SECONDS: float = 5
MAX_KEEP_ALIVE_SECONDS = 3600

_ROLE = "pg_is_in_recovery(), current_setting('transaction_read_only')::boolean"
_TAKES_WRITES = "SELECT NOT current_setting('transaction_read_only')::boolean"
_BEGIN = """BEGIN ISOLATION LEVEL {isolation};
    SET LOCAL idle_in_transaction_session_timeout = {idle_ms:.0f};
    SET LOCAL lock_timeout = {lock_ms:.0f};
    SET LOCAL jit = off;
    SET LOCAL enable_seqscan = off; -- plans are kept, and one made for a small table would go on scanning it as it grew
    SELECT {role}, CASE WHEN current_setting('synchronous_commit') NOT IN ('on', 'remote_apply')
        THEN set_config('synchronous_commit', 'on', true) END"""


class StandbyError(psycopg.OperationalError):
    def __init__(self) -> None:
        super().__init__("it is a standby, not the primary")


class NoPrimaryError(psycopg.OperationalError):
    def __init__(self, failures: list[psycopg.OperationalError]) -> None:
        super().__init__("; ".join(["no host takes writes", *(str(each).partition("\n")[0] for each in failures)]))


class PostgresConnection(psycopg.Connection[Any]):
    is_new = True
    began_at = 0.0

    @classmethod
    def to(cls, url: sa.URL) -> Self:
        connection = cls._to_primary(conninfos_of(url))
        # A pooler makes up the process id that it announces.
        if connection.execute("SELECT pg_backend_pid()").fetchall() != [(connection.info.backend_pid,)]:
            connection.prepare_threshold = None
        connection.autocommit = False
        return connection

    @classmethod
    def _to_primary(cls, hosts: list[str]) -> Self:
        if len(hosts) == 1:
            return cls.connect(hosts[0], autocommit=True)
        failures = []
        for host in hosts:
            try:
                connection = cls.connect(host, autocommit=True)
                if connection.execute(_TAKES_WRITES).fetchall() == [(True,)]:
                    return connection
                connection.close()
            except psycopg.OperationalError as error:
                failures.append(error)
        raise NoPrimaryError(failures)

    def begin(self, statements: bytes) -> tuple[bool, bool]:
        """Begin in one round trip. Returns whether the database is a standby, and whether it is read-only."""
        with self.lock:
            result = self.pgconn.exec_(statements)
        if result.status != pq.ExecStatus.TUPLES_OK:
            raise psycopg.OperationalError(result.get_error_message())
        self.began_at = time.monotonic()
        return result.get_value(0, 0) == b"t", result.get_value(0, 1) == b"t"

    def keep_alive(self) -> None:
        """Call from another thread. It sends an empty query, unless a real one is under way."""
        if self.lock.acquire(blocking=False):
            try:
                if self.pgconn.transaction_status == pq.TransactionStatus.INTRANS:
                    self.pgconn.exec_(b"")
            finally:
                self.lock.release()

    def close(self) -> None:
        with self.lock:  # or libpq's memory could be freed under `keep_alive`
            super().close()


class KeepAlive:
    """A thread that keeps an engine's long transactions from seeming idle. It runs while there are connections."""

    def __init__(self, engine: sa.Engine) -> None:
        self._connections: set[PostgresConnection] = set()
        self._disposed: Event | None = None
        sa.event.listen(engine, "connect", self._add)
        sa.event.listen(engine, "close", lambda connection, _: self._connections.discard(connection))
        sa.event.listen(engine, "engine_disposed", self._stop)

    def _add(self, connection: PostgresConnection, _entry: ConnectionPoolEntry) -> None:
        self._connections.add(connection)
        if not self._disposed:
            self._disposed = Event()
            Thread(target=self._run, args=[self._disposed], name="factbus-keep-alive", daemon=True).start()

    def _stop(self, _engine: sa.Engine) -> None:
        if self._disposed:
            self._disposed.set()
        self._disposed = None

    def _run(self, disposed: Event) -> None:
        while not disposed.wait(interval := IDLE_SECONDS / 5):
            for connection in self._connections.copy():
                if interval < time.monotonic() - connection.began_at < MAX_KEEP_ALIVE_SECONDS:
                    with suppress(psycopg.Error):  # its own thread will meet the error too
                        connection.keep_alive()


def create_engine(url: sa.URL, size: int, isolation: str, *, refuse_standby: bool) -> sa.Engine:
    """Each connection that is taken from it is already in a transaction."""
    # Locks are given up on sooner, or each waiting write of a paused server would have its turn at the lock.
    begin = _BEGIN.format(isolation=isolation, idle_ms=IDLE_SECONDS * 1000, lock_ms=IDLE_SECONDS * 800, role=_ROLE)

    def check_out(connection: PostgresConnection, *_: object) -> None:
        is_new, connection.is_new = connection.is_new, False
        try:
            is_standby, is_read_only = connection.begin(begin.encode())
        except psycopg.OperationalError:
            if is_new:
                raise
            raise sa.exc.DisconnectionError from None  # The pool connects again, and calls this again.
        if is_read_only and not is_new:
            raise sa.exc.DisconnectionError
        if is_standby and refuse_standby:
            raise StandbyError

    engine = sa.create_engine(
        "postgresql+psycopg://",
        creator=lambda: PostgresConnection.to(url),
        pool_size=size,
        max_overflow=0,
        hide_parameters=True,
    )
    engine.url = url
    sa.event.listen(engine, "checkout", check_out)
    KeepAlive(engine)
    return engine


class LoopConnection:
    """A connection to the primary outside the pools and their threads, for one caller at a time."""

    def __init__(self, url: sa.URL) -> None:
        self._url = url
        self._connection: psycopg.AsyncConnection | None = None

    async def rows(self, query: str) -> list[Any]:
        """Run a query that stands alone, in one round trip."""
        if self._connection:
            with suppress(psycopg.Error):  # the database may have restarted since the last
                is_read_only, rows = await _ask(self._connection, query)
                if not is_read_only:
                    return rows
            await self.close()
        self._connection = await connect_on_loop(self._url)
        return (await _ask(self._connection, query))[1]

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.close()


async def connect_on_loop(url: sa.URL) -> psycopg.AsyncConnection:
    connect = partial(psycopg.AsyncConnection.connect, autocommit=True, prepare_threshold=None)
    if len(hosts := conninfos_of(url)) == 1:
        return await connect(hosts[0])
    failures = []
    for host in hosts:
        try:
            connection = await connect(host)
            if await (await connection.execute(_TAKES_WRITES)).fetchall() == [(True,)]:
                return connection
            await connection.close()
        except psycopg.OperationalError as error:
            failures.append(error)
    raise NoPrimaryError(failures)


async def is_pooled(connection: psycopg.AsyncConnection) -> bool:
    cursor = await connection.execute("SELECT pg_backend_pid()")
    return await cursor.fetchall() != [(connection.info.backend_pid,)]


async def listen(connection: psycopg.AsyncConnection, channel: str) -> None:
    """Raises if the connection is dead, or its database no longer takes the writes that would notify it."""
    is_read_only, _ = await _ask(connection, f"LISTEN {channel}")
    if is_read_only:
        raise psycopg.errors.ReadOnlySqlTransaction


async def _ask(connection: psycopg.AsyncConnection, query: str) -> tuple[bool, list[Any]]:
    cursor = await connection.execute(f"SELECT {_ROLE}; {query}")
    [(is_standby, is_read_only)] = await cursor.fetchall()
    if is_standby:
        raise StandbyError
    cursor.nextset()
    return is_read_only, await cursor.fetchall() if cursor.description else []
