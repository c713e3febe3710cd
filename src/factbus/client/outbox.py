"""Events written inside the caller's own SQLite or PostgreSQL transaction, and the relay that sends them on."""

import re
import sqlite3
import threading
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from inspect import iscoroutinefunction
from typing import Any

import msgspec

from factbus.api.events import Problem
from factbus.client.clients import Client
from factbus.client.http import Http
from factbus.client.modes import Async, finish
from factbus.client.sending import forward, log
from factbus.client.spool import Backlogged, Refused
from factbus.client.wire import Publishable, stamped
from factbus.errors import InvalidError, UnavailableError


class Outbox:
    """A table in your database. A `connection` is one of sqlite3 or psycopg."""

    def __init__(self, table: str = "factbus_outbox") -> None:
        if not re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)?", table, re.ASCII):
            raise InvalidError("The outbox's table needs a plain SQL name.", field="table")
        self._table = table

    def create(self, connection: Any) -> None:
        """Create the table unless it exists, and commit."""
        key = "INTEGER PRIMARY KEY AUTOINCREMENT" if _is_sqlite(connection) else "BIGSERIAL PRIMARY KEY"
        columns = f"number {key}, format INTEGER NOT NULL DEFAULT 1, event TEXT NOT NULL, problem TEXT"
        _execute(connection, f"CREATE TABLE IF NOT EXISTS {self._table} ({columns})")
        connection.commit()

    def add(self, connection: Any, event: Publishable) -> str:
        """Write the event and return its id. Nothing is committed: it stands or falls with your transaction."""
        event_id, body = stamped(event)
        _execute(connection, f"INSERT INTO {self._table} (event) VALUES (?)", body.decode())
        return event_id

    async def add_async(self, connection: Any, event: Publishable) -> str:
        """`add`, for a psycopg `AsyncConnection`."""
        event_id, body = stamped(event)
        await connection.execute(f"INSERT INTO {self._table} (event) VALUES (%s)", (body.decode(),))
        return event_id

    def relay(
        self, connection: Any, client: Client, *, until: threading.Event | None = None, poll_seconds: float = 0.5
    ) -> Backlogged:
        """Send committed events, deleting each once the server has stored it. Give it a connection of its own.

        It returns when none is waiting. With `until` it goes on, through outages too, until that is set.
        """
        if connection.in_transaction if _is_sqlite(connection) else connection.info.transaction_status:
            raise InvalidError(
                "The relay's connection is inside a transaction, whose events may yet be rolled back.",
                field="connection",
                hint="Commit first, or give the relay a connection of its own.",
            )
        rows, http = _Rows(connection, self._table), Http(client._connection, Async)
        while not (until and until.is_set()):
            try:
                if finish(forward(rows, http)):
                    continue
            except UnavailableError as error:
                if not until:
                    raise
                log.warning("Events will wait in %s. %s", self._table, error)
                until.wait(10 * poll_seconds)
            if not until or until.wait(poll_seconds):
                break
        [(total, refused)] = _execute(connection, f"SELECT count(*), count(problem) AS refused FROM {self._table}")
        connection.commit()
        return Backlogged(total - refused, refused)

    def refused(self, connection: Any) -> list[Refused]:
        """The events that were set aside. Setting a row's `problem` to NULL queues it again."""
        query = f"SELECT event, problem FROM {self._table} WHERE problem IS NOT NULL ORDER BY number"
        return [
            Refused(msgspec.json.decode(event), msgspec.json.decode(problem, type=Problem))
            for event, problem in _execute(connection, query)
        ]


@dataclass
class _Rows:
    connection: Any
    table: str

    def oldest(self, limit: int) -> dict[int, bytes]:
        # No cursor is kept: it would pass over an earlier row whose transaction commits late.
        query = f"SELECT number, event FROM {self.table} WHERE problem IS NULL AND format = 1 ORDER BY number LIMIT ?"
        rows = _execute(self.connection, query, limit)
        self.connection.commit()
        return {number: event.encode() for number, event in rows}

    def settle(self, stored: Sequence[int], refused: Mapping[int, Problem]) -> None:
        if stored:
            marks = ", ".join("?" * len(stored))
            _execute(self.connection, f"DELETE FROM {self.table} WHERE number IN ({marks})", *stored)
        for number, problem in refused.items():
            update = f"UPDATE {self.table} SET problem = ? WHERE number = ?"
            _execute(self.connection, update, msgspec.json.encode(problem).decode(), number)
        self.connection.commit()


def _is_sqlite(connection: Any) -> bool:
    if not hasattr(connection, "cursor") or iscoroutinefunction(connection.commit):
        raise InvalidError(
            "The outbox needs a blocking sqlite3 or psycopg connection.",
            field="connection",
            hint="From SQLAlchemy, pass `connection.connection.driver_connection`. For async psycopg, use `add_async`.",
        )
    return isinstance(connection, sqlite3.Connection)


def _execute(connection: Any, statement: str, *values: object) -> list[tuple[Any, ...]]:
    statement = statement if _is_sqlite(connection) else statement.replace("?", "%s")
    with closing(connection.cursor()) as cursor:
        cursor.execute(statement, values)
        rows = cursor.fetchall() if cursor.description else []
    return [tuple(row.values() if isinstance(row, dict) else row) for row in rows]
