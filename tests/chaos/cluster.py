"""The installations that the fault run is made on."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tests.chaos.clocks import SteppedClock
from tests.chaos.servers import ForkedServer
from tests.support.disks import SmallDisk
from tests.support.nats import NatsServer
from tests.support.pgbouncer import PgBouncer
from tests.support.postgres import PostgresPair, PostgresServer

SHORT_RETENTION_SECONDS = 45
LONG_RETENTION_SECONDS = 3600  # longer than a part, so that only a wrong clock could make anything expire


@dataclass(frozen=True)
class Layout:
    """`database` is one of three, and a fault that needs a part which it lacks is left out.

    - `sqlite`: one server, on a small disk.
    - `standby`: two servers, and PostgreSQL with a streaming standby.
    - `pooler`: two servers, PgBouncer in transaction mode, and PostgreSQL on a small disk.
    """

    database: str
    expiring: bool = False
    archiving: bool = False
    workers: bool = True
    small_disk: bool = True  # only root can mount one

    @classmethod
    def of(cls, seed):
        database = ("sqlite", "standby", "pooler")[seed % 3]
        return cls(database, expiring=seed % 2 == 1, archiving=seed % 4 >= 2, workers=seed % 7 != 0)

    @property
    def retention_seconds(self):
        return SHORT_RETENTION_SECONDS if self.expiring else LONG_RETENTION_SECONDS

    def __str__(self):
        features = [name for name in ("expiring", "archiving", "workers") if getattr(self, name)]
        return ", ".join([self.database, *features])


class Cluster:
    """The first server runs on `server_clock`, and any other on the machine's."""

    def __init__(self, folder, layout, stack):
        self.layout = layout
        self.archive = folder / "archive"
        self.nats = stack.enter_context(NatsServer(folder / "nats"))
        self.server_clock = stack.enter_context(SteppedClock())
        self.disk = self.pair = self.pooler = self._postgres = None
        if layout.small_disk and layout.database != "standby":
            self.disk = stack.enter_context(SmallDisk(megabytes=400))

        options = ["--nats", self.nats.url, "--key-file", folder / "master.key"]
        options += ["--allow-endpoint", "127.0.0.1/32", "--retry-delays", ",".join(["200ms"] * 12)]
        options += ["--retain", f"{layout.retention_seconds}s", "--workers", 2 if layout.workers else 1]
        if layout.archiving:
            options += ["--archive", self.archive, "--hot", "5s"]
        if layout.database == "sqlite":
            folders = [(self.disk.path if self.disk else folder) / "one"]
        else:
            folders = [folder / "one", folder / "two"]
            options += self._start_postgres(stack)

        self.servers = [ForkedServer(data, *options) for data in folders]
        self.servers[0].clock = self.server_clock
        for server in self.servers:
            server.log = folder / f"{server.data.name}.log"  # where a full disk drops no line
            stack.callback(server.kill)
            server.launch()
        for server in self.servers:
            server.wait_until_ready()
        self.owner_token = next(it.owner_token for it in self.servers if (it.data / "owner.token").exists())

    @property
    def postgres(self):
        """The primary, if there is one."""
        return self.pair.primary if self.pair else self._postgres

    def stored_files(self):
        """Those from which an erasure promises to remove a name."""
        folders = [self.archive, *(server.data for server in self.servers)]
        folders += [self.postgres.folder / "data" / "base"] if self.postgres else []
        return [path for folder in folders for path in folder.rglob("*") if path.is_file()]

    def _start_postgres(self, stack):
        self.postgres_clock = stack.enter_context(SteppedClock())
        options = {"durable": True, "prefix": self.postgres_clock.prefix}
        if self.layout.database == "standby":
            self.pair = stack.enter_context(PostgresPair(**options))
            return ["--database", self.pair.url()]
        self._postgres = stack.enter_context(PostgresServer(inside=self.disk and self.disk.path, **options))
        self.pooler = stack.enter_context(PgBouncer(self._postgres, "transaction"))
        return ["--database", self.pooler.url(), "--database-direct", self._postgres.url()]


@contextmanager
def running_cluster(folder, layout):
    with ExitStack() as stack:
        yield Cluster(folder, layout, stack)
