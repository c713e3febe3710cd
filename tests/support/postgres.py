"""A private PostgreSQL on a spare loopback port, for tests, benchmarks and fault runs."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psycopg

HOW_TO_GET = "PostgreSQL is not installed. On Debian or Ubuntu: apt-get install postgresql"
USER = "postgres" if os.geteuid() == 0 else None  # PostgreSQL and PgBouncer refuse to run as root


def find_postgres():
    """The folder of its programs."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else None


def folder_in_memory():
    """Where copying a database costs half as much. None if there is little room, as in most containers."""
    folder = Path("/dev/shm")
    return folder if folder.is_dir() and shutil.disk_usage(folder).free > 2 * 2**30 else None


def spare_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


def wait_until_it_answers(url, process, log):
    deadline = time.monotonic() + 60
    while True:
        try:
            return psycopg.connect(url).close()
        except psycopg.OperationalError:
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(log.read_text()) from None
            time.sleep(0.05)


class PostgresServer:
    """Runs within `with PostgresServer() as server`. Unless `durable`, it does not wait for the disk.

    With `standby_of` it starts as a copy of that server, and streams from it. `inside` is where to keep its files, and
    `prefix` is a command to run it under.
    """

    def __init__(self, *, durable=False, standby_of=None, inside=None, prefix=()):
        self.folder = Path(tempfile.mkdtemp(prefix="factbus-postgres-", dir=inside))
        self.port = spare_port()
        self._durable = durable
        self._standby_of = standby_of
        self._prefix = prefix
        self._numbers = itertools.count(1)
        self._process = None
        self._paused = []

    def __enter__(self):
        if USER:
            shutil.chown(self.folder, USER)
        if self._standby_of:
            self._run("pg_basebackup", "-d", self._standby_of.url(), "--checkpoint=fast")
            self.follow(self._standby_of)
        else:
            self._run("initdb", "-U", "factbus", "-A", "trust", "-E", "UTF8")
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    def url(self, database="postgres"):
        return f"postgresql://factbus@127.0.0.1:{self.port}/{database}"

    def create_database(self, template="template0"):
        name = f"test_{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name} TEMPLATE {template} STRATEGY file_copy")
        return self.url(name)

    def drop_database(self, url):
        self.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def execute(self, statement):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def start(self):
        options = ["-p", str(self.port), "-h", "127.0.0.1", "-k", "", *([] if self._durable else ["-F"])]
        with (self.folder / "log").open("ab") as log:
            command = [*self._prefix, find_postgres() / "postgres", "-D", "data", *options]
            self._process = subprocess.Popen(command, cwd=self.folder, user=USER, stdout=log, stderr=log)
        wait_until_it_answers(self.url(), self._process, self.folder / "log")

    def stop(self):
        """Shut down cleanly, which first sends a standby all that it lacks."""
        self._process.send_signal(signal.SIGINT)
        self._process.wait(timeout=60)

    def follow(self, primary):
        """Make this stopped server a standby of that one, from its next start."""
        with (self.folder / "data" / "postgresql.auto.conf").open("a") as settings:
            settings.write(f"primary_conninfo = '{primary.url()}'\n")
        (self.folder / "data" / "standby.signal").touch()

    def promote(self):
        self.execute("SELECT pg_promote()")

    def crash(self):
        """End every process with no checkpoint, so that the next start has to recover."""
        self.resume()
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait(timeout=30)

    def pause(self):
        """Freeze it: its sockets stay open and nothing answers."""
        backends = self.execute("SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()")
        self._paused = [self._process.pid, *(pid for (pid,) in backends)]
        self._signal_paused(signal.SIGSTOP)

    def resume(self):
        self._signal_paused(signal.SIGCONT)
        self._paused = []

    def _run(self, program, *options):
        command = [find_postgres() / program, "-D", "data", "--no-sync", *options]
        subprocess.run(command, cwd=self.folder, user=USER, check=True, capture_output=True)

    def _signal_paused(self, number):
        for pid in self._paused:
            with suppress(ProcessLookupError):
                os.kill(pid, number)


class PostgresPair:
    """A `primary` and its streaming `standby`, within a `with` block. `url` names both."""

    def __init__(self, **options):
        self._options = options

    def __enter__(self):
        with ExitStack() as stack:
            self.primary = stack.enter_context(PostgresServer(**self._options))
            self.primary.execute("ALTER SYSTEM SET wal_keep_size = '256MB'")  # for whichever has to catch up
            self.primary.execute("SELECT pg_reload_conf()")
            self.standby = stack.enter_context(PostgresServer(standby_of=self.primary, **self._options))
            self._hosts = ",".join(f"127.0.0.1:{each.port}" for each in (self.primary, self.standby))
            self._servers = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._servers.close()

    def url(self, database="postgres"):
        return f"postgresql://factbus@{self._hosts}/{database}"

    def switch_over(self):
        """Swap their roles, losing nothing. The old primary comes back on its port, as a standby."""
        self.demote()
        self.promote()

    def demote(self):
        """The first half of a switchover, after which both are standbys."""
        while self.primary.execute("SELECT 1 FROM pg_stat_replication WHERE state = 'streaming'") == []:
            time.sleep(0.05)
        self.primary.stop()
        self.primary.follow(self.standby)
        self.primary.start()

    def promote(self):
        self.standby.promote()
        self.primary, self.standby = self.standby, self.primary
