"""The file in which emitted events wait for the server. Threads and processes may share it.

Each token has a default spool. When a token is replaced, its successor takes over the events that it left.
"""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any
from weakref import WeakSet

import msgspec
import platformdirs

from factbus.api.events import Problem
from factbus.client.http import Http
from factbus.client.modes import Async
from factbus.client.off_main import off_main_thread
from factbus.client.sending import BATCH_EVENTS
from factbus.errors import FactbusError

FORMAT_VERSION = 1
_ASKED_AT_ONCE = 100
_APPLICATION_ID = int.from_bytes(b"FBSP")
_SCHEMA = f"""
    PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = WAL;
    BEGIN;
    -- AUTOINCREMENT: were a number used again, a slow sender would settle an event that it never sent.
    CREATE TABLE waiting (number INTEGER PRIMARY KEY AUTOINCREMENT, event BLOB NOT NULL);
    CREATE TABLE refused (number INTEGER PRIMARY KEY, event BLOB NOT NULL, problem BLOB NOT NULL);
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""


class SpoolError(FactbusError):
    """The spool's file cannot be used, so the event was not recorded."""

    code = "spool_failed"


class Refused(msgspec.Struct, frozen=True):
    """An event that the server would not take, and why."""

    event: dict[str, Any]
    error: Problem


class Backlogged(msgspec.Struct, frozen=True):
    """How many events still wait to be sent, and how many were set aside."""

    waiting: int
    refused: int


class Spool:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self._database: sqlite3.Connection | None = None
        _spools.add(self)

    @off_main_thread
    def add(self, events: Iterable[bytes]) -> None:
        """Once this returns the events outlive the process. Each needs an id, as it may be sent twice."""
        with self._transaction() as database:
            database.executemany("INSERT INTO waiting (event) VALUES (?)", ((event,) for event in events))

    @off_main_thread
    def sync(self) -> None:
        """Make what is in the spool outlive a power cut. `add` does not, because that would slow every event."""
        with suppress(SpoolError), self._transaction() as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    @off_main_thread
    def oldest(self, limit: int) -> dict[int, bytes]:
        with self._transaction() as database:
            return dict(database.execute("SELECT number, event FROM waiting ORDER BY number LIMIT ?", (limit,)))

    @off_main_thread
    def settle(self, stored: Sequence[int], refused: Mapping[int, Problem]) -> None:
        with self._transaction() as database:
            database.executemany(
                "INSERT INTO refused SELECT number, event, ? FROM waiting WHERE number = ?",
                ((msgspec.json.encode(problem), number) for number, problem in refused.items()),
            )
            database.executemany("DELETE FROM waiting WHERE number = ?", ((number,) for number in (*stored, *refused)))

    @off_main_thread
    def span(self) -> range:
        """From the oldest waiting event's number to the newest's."""
        if not self.path.exists():
            return range(0)
        query = "SELECT (SELECT min(number) FROM waiting), (SELECT max(number) FROM waiting)"
        with self._transaction() as database:
            first, last = database.execute(query).fetchone()
        return range(first, last + 1) if first else range(0)

    @off_main_thread
    def count(self) -> Backlogged:
        if not self.path.exists():
            return Backlogged(0, 0)
        query = "SELECT (SELECT count(*) FROM waiting), (SELECT count(*) FROM refused)"
        with self._transaction() as database:
            return Backlogged(*database.execute(query).fetchone())

    @off_main_thread
    def refused(self, *, clear: bool = False) -> list[Refused]:
        with self._transaction() as database:
            rows = database.execute("SELECT event, problem FROM refused ORDER BY number").fetchall()
            if clear:
                database.execute("DELETE FROM refused")
            return [
                Refused(msgspec.json.decode(event), msgspec.json.decode(problem, type=Problem))
                for event, problem in rows
            ]

    @off_main_thread
    def close(self) -> None:
        """Close the file. The next use opens it again."""
        self._close()

    def _close(self) -> None:
        with _in_use:
            if self._database:
                with self._file_lock():
                    self._database.close()
                self._database = None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with _in_use, self._file_lock():
                self._database = self._database or self._open()
                with self._database:
                    yield self._database
        except (sqlite3.Error, OSError) as error:
            raise SpoolError(f"The spool {self.path} cannot be used: {error}.") from error

    @contextmanager
    def _file_lock(self) -> Iterator[None]:
        # SQLite before 3.51.3 can corrupt a WAL that two processes write and checkpoint at once.
        if not self._database:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(f"{self.path}.lock", os.O_CREAT | os.O_RDWR, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        finally:
            os.close(lock)

    def _open(self) -> sqlite3.Connection:
        if not self.path.exists():
            self.path.touch(0o600)
        database = sqlite3.connect(self.path, check_same_thread=False)
        if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            database.executescript(_SCHEMA)
        marks = database.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
        if marks != (_APPLICATION_ID, FORMAT_VERSION):
            database.close()
            raise SpoolError(
                f"{self.path} is not a spool that this version of factbus can read.",
                hint="Upgrade factbus, or give the spool a file of its own.",
            )
        database.execute("PRAGMA synchronous = NORMAL")
        database.execute("PRAGMA secure_delete = ON")  # an input waits here unmasked
        return database


def default_spool(token: str, folder: str) -> Spool:
    """One for each token, since whoever opens a spool sends all of it under their own."""
    return Spool(platformdirs.user_state_path("factbus") / folder / f"{sha256(token.encode()).hexdigest()[:16]}.db")


def other_backlogs(own: Spool) -> dict[str, Path]:
    """The default spools beside this one in which events wait, by their token's fingerprint."""
    found = {}
    for path in sorted(own.path.parent.glob("[0-9a-f]" * 16 + ".db")):
        with suppress(SpoolError), closing(Spool(path)) as other:
            if path != own.path and other.span():
                found[path.stem] = path
    return found


async def take_over(own: Spool, others: dict[str, Path], http: Http[Async]) -> None:
    """Move in the events of those tokens that, as the server says, belong to this one's tenant and agent."""
    names = list(others)
    for start in range(0, len(names), _ASKED_AT_ONCE):
        asked = {"fingerprints": names[start : start + _ASKED_AT_ONCE]}
        for name in (await http.post("/v1/tokens/predecessors", asked, repeatable=True))["fingerprints"]:
            with closing(Spool(others[name])) as other:
                # A crash between the two steps sends an event twice, and its id makes that harmless.
                while events := other.oldest(BATCH_EVENTS):
                    own.add(events.values())
                    other.settle(list(events), {})


_spools: WeakSet[Spool] = WeakSet()
_in_use = threading.RLock()


def _before_fork() -> None:
    """A SQLite connection that crosses a fork would act as if it held the parent's locks."""
    _in_use.acquire()
    for spool in list(_spools):
        spool._close()


os.register_at_fork(before=_before_fork, after_in_parent=_in_use.release, after_in_child=_in_use.release)
