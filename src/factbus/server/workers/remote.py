"""The main process as a worker sees it.

A worker caches the revisions, the counts of erasures and the newest records. Whenever one of the first two changes,
the main process writes a byte to the worker before it answers the request that changed it. `revision` looks for such
a byte and, on PostgreSQL, also asks the database. So no delivery starts on what the server has said is gone.
"""

import asyncio
import math
import socket
import time
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable
from contextlib import aclosing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple

import sqlalchemy as sa

from factbus.clock import Clock
from factbus.ledger.log import RecentRecords
from factbus.ledger.queries import Scan
from factbus.ledger.tenants import Tenant
from factbus.server.settings import Settings
from factbus.server.workers.channel import Channel
from factbus.server.workers.main_process import Counting, Key, MainProcess, P, T
from factbus.store.edits import Revisions
from factbus.store.failures import StoreUnavailableError
from factbus.store.leased_tasks import LEASE_SECONDS, LeasedTask
from factbus.store.signals import Signals
from factbus.store.store import DEADLINE_SECONDS

if TYPE_CHECKING:
    from factbus.server.services import Services

_COUNT_EVERY_SECONDS = 0.02


class ServerFacts(NamedTuple):
    settings: Settings
    public_url: str
    shared_database: sa.URL | None


class ServerState(NamedTuple):
    revisions: Revisions
    redactions: dict[Tenant, int]
    held_until: float  # on `time.monotonic`, which processes share


class RemoteLedger:
    def __init__(self, channel: Channel) -> None:
        self.redactions: dict[Tenant, int] = {}  # for each tenant that has been read, the main process's count
        self._channel = channel
        self._tail = RecentRecords()
        self._sizes: Counter[int] = Counter()
        self._forgotten: Counter[int] = Counter()

    async def size(self, tenant: Tenant) -> int:
        self._note_size(tenant, await self._ask(_size, tenant))
        return self.known_size(tenant)

    def known_size(self, tenant: Tenant) -> int:
        return self._sizes[tenant.id]

    def redactions_of(self, tenant: Tenant) -> int:
        return self._forgotten[tenant.id]

    async def read(self, tenant: Tenant, from_seq: int, limit: int) -> Scan:
        if records := self._tail.read(tenant.id, from_seq, limit):
            return Scan(records, records[-1].seq)
        return await self._ask(_read_log, tenant, from_seq, limit)

    async def follow(self, tenant: Tenant, from_seq: int) -> AsyncGenerator[Scan]:
        while True:
            redactions = self.redactions_of(tenant)
            found = await self._ask(_next_records, tenant, from_seq)
            if redactions == self.redactions_of(tenant) and len(found.records) == found.reached - from_seq + 1:
                self._tail.add(tenant.id, found.records)
            self._note_size(tenant, found.reached)
            from_seq = found.reached + 1
            yield found
            del found  # or it would keep payloads that are erased while the log is quiet

    def note_redactions(self, counts: dict[Tenant, int]) -> None:
        for tenant, count in counts.items() - self.redactions.items():
            self.redactions[tenant] = count
            self._forgotten[tenant.id] += 1
            self._tail.forget(tenant.id)

    async def _ask(self, function: Callable[..., Awaitable[T]], tenant: Tenant, *arguments: int) -> T:
        self.redactions.setdefault(tenant, -1)
        return await self._channel.call(function, tenant, *arguments)

    def _note_size(self, tenant: Tenant, size: int) -> None:
        self._sizes[tenant.id] = max(size, self._sizes[tenant.id])


class RemoteMainProcess(MainProcess):
    def __init__(self, channel: Channel, changes: socket.socket, facts: ServerFacts) -> None:
        self.settings = facts.settings
        self.public_url = facts.public_url
        self.clock = Clock()
        self.signals = Signals("")
        self.ledger = self._ledger = RemoteLedger(channel)
        self._channel = channel
        self._changes = changes
        self._state = ServerState(Revisions(-1, {}), {}, 0)
        self._changes_heard = 0
        self._changes_known = 0  # how many had been heard when `_state` was asked for
        self._changed = asyncio.Event()
        self._asking = asyncio.Lock()
        self._counts: defaultdict[Counting[Any], Counter[Hashable]] = defaultdict(Counter)
        self._shared_revision = None
        if facts.shared_database:
            from factbus.store.revisions import SharedRevision  # psycopg is an extra

            self._shared_revision = SharedRevision(facts.shared_database)

    async def call(
        self, function: Callable[Concatenate["Services", P], Awaitable[T]], *arguments: P.args, **named: P.kwargs
    ) -> T:
        return await self._channel.call(partial(function, **named), *arguments)

    async def revision(self, tenant_id: int) -> int:
        is_lease_due = self._state.held_until < time.monotonic() + LEASE_SECONDS / 2
        if is_lease_due or await self._was_revised_elsewhere():
            self._changes_heard += 1
        await self._catch_up()
        return self._state.revisions.of(tenant_id)

    def holds(self, task: LeasedTask) -> bool:
        return time.monotonic() < self._state.held_until

    def count(self, counting: Counting[Key], key: Key) -> None:
        if not self._counts:
            asyncio.get_running_loop().call_later(_COUNT_EVERY_SECONDS, self._send_counts)
        self._counts[counting][key] += 1

    async def keep_up(self) -> None:
        """Drop erased payloads from memory even while no task asks for the revision."""
        asyncio.get_running_loop().add_reader(self._changes, self._hear_changes)
        while True:
            self._changed.clear()
            await self._catch_up()
            await self._changed.wait()

    async def _was_revised_elsewhere(self) -> bool:
        if not self._shared_revision:
            return False
        try:
            async with asyncio.timeout(DEADLINE_SECONDS):
                return await self._shared_revision.read() != self._state.revisions.total
        except TimeoutError:
            raise StoreUnavailableError("The database gave no answer in time.") from None

    def _hear_changes(self) -> None:
        with suppress(BlockingIOError, ConnectionError):
            if self._changes.recv(65536, socket.MSG_DONTWAIT):
                self._changes_heard += 1
                self._changed.set()

    async def _catch_up(self) -> None:
        self._hear_changes()
        if (needed := self._changes_heard) > self._changes_known:
            async with self._asking:
                if needed > self._changes_known:
                    heard = self._changes_heard
                    self._state = await self._channel.call(_read_state, list(self._ledger.redactions))
                    self._ledger.note_redactions(self._state.redactions)
                    self._changes_known = heard

    def _send_counts(self) -> None:
        while self._counts:
            self._channel.notify(_count, *self._counts.popitem())


async def _read_state(services: "Services", tenants: list[Tenant]) -> ServerState:
    revisions = await services.store.revisions()
    redactions = {tenant: services.ledger.redactions_of(tenant) for tenant in tenants}
    held_until = services.workers.held_until if services.store.is_shared else math.inf
    return ServerState(revisions, redactions, held_until)


async def _size(services: "Services", tenant: Tenant) -> int:
    return await services.ledger.size(tenant)


async def _read_log(services: "Services", tenant: Tenant, from_seq: int, limit: int) -> Scan:
    return await services.ledger.read(tenant, from_seq, limit)


async def _next_records(services: "Services", tenant: Tenant, from_seq: int) -> Scan:
    async with aclosing(services.ledger.follow(tenant, from_seq)) as batches:
        return await anext(batches)


async def _count(services: "Services", counting: Counting[Any], counts: Counter[Hashable]) -> None:
    counting(services, counts)
