"""The faults that befall a cluster under load. Each strikes, is mended, and returns whether it really struck."""

import asyncio
import itertools
import signal
import time
from asyncio import to_thread
from contextlib import suppress
from functools import partial

import httpx
import psycopg

from factbus.store.leased_tasks import HEARTBEAT_SECONDS
from tests.chaos import promises
from tests.chaos.logs import Aim, LogTail
from tests.chaos.servers import Worker

STEPS_SECONDS = (90, 3600, 30 * 86_400, 3650 * 86_400)


def is_cheap(name):
    """Whether it is over without a start of a server or of PostgreSQL."""
    return "NATS" in name or "paused" in name or "stepped" in name


class Faults:
    def __init__(self, cluster, load, chance, *, longest_seconds):
        self._cluster, self._load, self._api, self._chance = cluster, load, load.api, chance
        self._longest_seconds = longest_seconds
        self._aim = Aim(load.chance)
        self._people = (f"person-{number}-to-erase" for number in itertools.count(1))

    def by_name(self):
        """Those that this cluster has the parts for."""
        cluster, nats, layout = self._cluster, self._cluster.nats, self._cluster.layout
        faults = {
            "server killed": self._kill_server,
            "server restarted": self._restart_server,
            "server paused": self._pause_server,
            "server's clock stepped forwards": partial(self._step_server_clock, +1),
            "server's clock stepped back": partial(self._step_server_clock, -1),
            "killed while the clock was ahead": self._kill_while_clock_is_ahead,
            "killed during an erasure": self._kill_during_erasure,
            "NATS killed": partial(self._outage, nats.kill, nats.start),
            "NATS paused": partial(self._outage, nats.pause, nats.resume),
            "NATS wiped": partial(self._outage, nats.wipe, nats.start),
        }
        if layout.workers:
            faults["worker killed"] = self._kill_worker
            faults["worker paused"] = self._pause_worker
        if layout.expiring:
            faults["killed during retention"] = partial(self._kill_during, "retention")
        if layout.archiving:
            faults["killed during an archive move"] = partial(self._kill_during, "archiving")
        if cluster.disk:
            faults["disk filled"] = self._fill_disk
        if cluster.disk and not cluster.postgres:
            faults["killed and started on a full disk"] = partial(self._fill_disk, restart=True)
        if cluster.postgres:
            faults["PostgreSQL crashed"] = lambda: self._outage(cluster.postgres.crash, cluster.postgres.start)
            faults["PostgreSQL paused"] = lambda: self._outage(cluster.postgres.pause, cluster.postgres.resume)
            faults["PostgreSQL's clock stepped forwards"] = partial(self._step_postgres_clock, +1)
            faults["PostgreSQL's clock stepped back"] = partial(self._step_postgres_clock, -1)
        if cluster.pair:
            faults["switchover"] = partial(self._outage, cluster.pair.demote, cluster.pair.promote)
        if cluster.pooler:
            faults["PgBouncer killed"] = partial(self._outage, cluster.pooler.crash, cluster.pooler.start)
        return faults

    async def _outage(self, strike, mend):
        """The load is light, so a few more writes are sent just before, to be under way when it strikes."""
        async with asyncio.TaskGroup() as writes:
            for _ in range(3):
                writes.create_task(self._load.publish())
            await asyncio.sleep(self._chance.uniform(0, 0.03))
            await to_thread(strike)
            try:
                await self._let_it_last()
            finally:
                await to_thread(mend)
        return True

    async def _let_it_last(self):
        """Mostly briefly. Some outlast a task's lease, and the five seconds for which a transaction may be idle."""
        await asyncio.sleep(0.2 + self._longest_seconds * self._chance.random() ** 6)

    def _any_server(self):
        return self._chance.choice(self._cluster.servers)

    async def _kill_server(self):
        server = self._any_server()
        return await self._outage(server.kill, server.start)

    async def _restart_server(self):
        def stop():
            assert server.terminate() == 0, "a server did not stop cleanly"

        server = self._any_server()
        return await self._outage(stop, server.start)

    async def _pause_server(self):
        send = self._any_server().process.send_signal
        return await self._outage(partial(send, signal.SIGSTOP), partial(send, signal.SIGCONT))

    async def _kill_worker(self):
        server = self._any_server()
        [pid] = await _ready_workers(server)
        with Worker(pid) as worker:
            await self._outage(partial(worker.send_signal, signal.SIGKILL), partial(worker.wait, 30))
        await _ready_workers(server)
        return True

    async def _pause_worker(self):
        [pid] = await _ready_workers(self._any_server())
        with Worker(pid) as worker:
            send = worker.send_signal
            return await self._outage(partial(send, signal.SIGSTOP), partial(send, signal.SIGCONT))

    async def _kill_while_clock_is_ahead(self):
        """What the dead server stamped then lies in the future."""
        server = self._any_server()

        async def kill():
            await asyncio.sleep(HEARTBEAT_SECONDS)
            server.kill()

        await (self._step_postgres_clock if self._cluster.postgres else self._step_server_clock)(+1, kill)
        await to_thread(server.start)
        return True

    async def _step_server_clock(self, direction, meanwhile=None):
        read = partial(self._load.time_on, self._cluster.servers[0])
        return await self._step(self._cluster.server_clock, direction, read, meanwhile)

    async def _step_postgres_clock(self, direction, meanwhile=None):
        async def read():
            return (await to_thread(self._cluster.postgres.execute, "SELECT now()"))[0][0].timestamp()

        return await self._step(self._cluster.postgres_clock, direction, read, meanwhile)

    async def _step(self, clock, direction, read, meanwhile):
        """It strikes once the process tells the wrong time and has taken a write. Then the clock is set right."""
        offset = direction * self._chance.choice(STEPS_SECONDS)
        clock.set(offset)
        began = time.time()
        assert began - 1 <= await read() - offset <= time.time(), "the clock did not step"
        await self._load.publish(to=self._cluster.servers[0])
        await (meanwhile or self._let_it_last)()
        clock.set(0)
        return True

    async def _fill_disk(self, *, restart=False):
        """It strikes once a write is refused. Until then, the database is using up room inside its own files."""
        cluster, refused = self._cluster, self._api.refused
        async with asyncio.TaskGroup() as writes:
            while self._api.refused == refused:
                await to_thread(cluster.disk.fill)
                await asyncio.wait([writes.create_task(self._load.publish())], timeout=0.5)
            if restart:
                [server] = cluster.servers
                server.kill()
                (server.data / "server.url").unlink()
                await to_thread(cluster.disk.fill)
                await to_thread(server.start)
                await self._api.ok("GET", "/v1/events", params={"limit": 1})
            await self._let_it_last()
            cluster.disk.free()
            if cluster.postgres:
                await to_thread(_revive, cluster.postgres)
        return True

    async def _kill_during(self, work):
        tails = {server: LogTail(server) for server in self._cluster.servers}
        if not (server := await self._aim.kill_during(work, tails, seconds=10)):
            return False
        struck = tails[server].is_during(work)
        await to_thread(server.start)
        return struck

    async def _kill_during_erasure(self):
        person, server = next(self._people), self._any_server()
        for _ in range(3):
            await self._load.publish(actor=person)
        self._load.erased.add(person)
        tail = LogTail(server)
        asking = asyncio.create_task(
            self._api.callers[server].post(promises.ERASURES, json={"subject": person}, timeout=240)
        )
        killed = await self._aim.kill_during("erasure", {server: tail}, seconds=10)
        struck = False
        try:
            await asking
        except httpx.TransportError:
            struck = bool(killed) and "erasure_finished" not in tail.events()
        if killed:
            await to_thread(server.start)
        await promises.check_erasure_finishes(self._api, self._cluster, person)
        return struck


async def _ready_workers(server):
    deadline = time.monotonic() + 120
    while not (pids := server.workers()):
        assert time.monotonic() < deadline, "a server is left without its worker"
        await asyncio.sleep(0.2)
    return pids


def _revive(postgres):
    """PostgreSQL stops when it has no room for its write-ahead log, and then an operator has to start it."""
    with suppress(psycopg.OperationalError):
        postgres.execute("CHECKPOINT")
        return
    postgres.crash()
    postgres.start()
