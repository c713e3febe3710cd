"""One seeded part of the fault run: a fresh installation, faults under load, and then every check."""

import asyncio
import random
from collections import Counter
from contextlib import ExitStack, aclosing

from tests.chaos import promises
from tests.chaos.clocks import SteppedClock
from tests.chaos.cluster import running_cluster
from tests.chaos.faults import Faults, is_cheap
from tests.chaos.load import Anywhere, Load
from tests.chaos.upgrade import kill_during_upgrade
from tests.support.postgres import PostgresServer
from tests.support.receiver import Receiver

TRIES = 5  # at a kill that has to land during some work


class Part:
    """`faults` counts those that have struck, by name. `counts` is filled in once every promise has held."""

    def __init__(self, folder, layout, *, seed, announce=bool):
        self._folder, self._layout, self._announce = folder, layout, announce
        self._schedule, self._chance = random.Random(seed), random.Random(f"load {seed}")
        self.faults, self.counts = Counter(), {}

    async def upgrade(self, *, kills):
        with ExitStack() as stack:
            clock, postgres = stack.enter_context(SteppedClock()), None
            if self._layout.database != "sqlite":
                postgres = stack.enter_context(PostgresServer(durable=True, prefix=clock.prefix))
            async for name in kill_during_upgrade(self._folder, clock, postgres, self._chance, kills=kills):
                self._count(name)

    async def run(self, *, rounds, longest_seconds, only=None):
        """Go through every fault, or `only` those, in a random order, so many times. Cheap ones strike twice."""
        with running_cluster(self._folder, self._layout) as cluster:
            api = Anywhere(cluster.servers, cluster.owner_token, self._chance)
            async with aclosing(api), Receiver() as plain, Receiver() as ordered, Receiver() as tested:
                key = (await api.ok("GET", "/v1/ledger/key"))["verifier_key"]
                load = Load(api, self._chance, plain, ordered, tested)
                await load.prepare()
                faults = Faults(cluster, load, self._schedule, longest_seconds=longest_seconds).by_name()
                names = only or [*faults, *filter(is_cheap, faults)]
                order = [name for _ in range(rounds) for name in self._schedule.sample(names, len(names))]
                async with asyncio.TaskGroup() as clients:
                    clients.create_task(load.keep_publishing())
                    for name in "ab":
                        clients.create_task(load.contend(name))
                    for name in order:
                        await self._suffer(name, faults[name])
                        for server in cluster.servers:  # Each must recover by itself.
                            await load.publish(to=server)
                    load.stopping = True
                await self._check(cluster, load, key)

    async def _suffer(self, name, fault):
        for _ in range(TRIES):
            if await fault():
                self._count(name)
                return

    def _count(self, name):
        self.faults[name] += 1
        self._announce(name)

    async def _check(self, cluster, load, key):
        records = await promises.read_log(load.api)
        promises.check_log(records, load)
        promises.check_leases(records, load)
        removed = promises.check_payloads(records, load, self._layout.retention_seconds)
        repeats = sum([await promises.check_deliveries(it, load, removed) for it in (load.plain, load.ordered)])
        promises.check_order(load.ordered)
        await promises.check_spend(load.api, load)
        await promises.check_export(cluster.servers[0].url, cluster.owner_token, key, self._folder / "export.zip")
        self.counts = {
            "events acknowledged": len(load.acknowledged),
            "requests resent": load.api.resent,
            "deliveries repeated": repeats,
            "leases granted": len(load.holders),
            "people erased": len(load.erased),
            "payloads removed": len(removed),
            "records verified": len(records),
        }
