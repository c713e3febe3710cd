"""Background tasks that need exactly one worker, shared out among the live servers under fenced leases.

Every server ranks the servers for each task by the same hash, so they agree on who should hold it without
talking. A lease lasts as long as its holder's heartbeat, and its fence rises whenever it changes hands.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from hashlib import blake2b

import sqlalchemy as sa

from factbus.errors import ConflictError, UnavailableError
from factbus.store.store import Store
from factbus.store.tables import duties, servers
from factbus.store.tasks import keep_running, stop
from factbus.store.transaction import Transaction

HEARTBEAT_SECONDS = 1
LEASE_SECONDS = 6
TASKS_CHANGED = "duties"


class TaskLostError(ConflictError):
    code = "duty_lost"


@dataclass(slots=True)
class LeasedTask:
    name: str
    key: str
    fence: int
    held_until: float = float("inf")

    @property
    def is_held(self) -> bool:
        """False once the lease may have lapsed. Test it before an effect outside the database."""
        return time.monotonic() < self.held_until

    def check(self, tx: Transaction) -> None:
        """Call first in each write: it keeps the lease here until commit, or raises if another server has it."""
        if tx.is_postgres:
            mine = sa.select(duties.c.fence).where(duties.c.name == self.name).with_for_update(read=True)
            if tx.scalar(mine) != self.fence:
                raise TaskLostError(f"Another server has taken over {self.name}.")


TaskWorker = Callable[[LeasedTask], Awaitable[None]]
TaskKeys = Callable[[Transaction], Iterable[str]]


def assigned_server(name: str, live_servers: Sequence[str]) -> str:
    return max(live_servers, key=lambda server: blake2b(f"{server}/{name}".encode(), digest_size=8).digest())


def is_live(tx: Transaction) -> sa.ColumnElement[bool]:
    """A heartbeat from the future was stamped before the clock was set back, and a live server soon replaces it."""
    return servers.c.expires_at.between(tx.now, tx.now + timedelta(seconds=3 * LEASE_SECONDS))


class LeasedTasks:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._kinds: dict[str, tuple[TaskWorker, TaskKeys]] = {}
        self._held: dict[str, tuple[LeasedTask, asyncio.Task[None]]] = {}

    def add(self, kind: str, worker: TaskWorker, keys: TaskKeys = lambda tx: [""]) -> None:
        """Run one worker for each key. Signal `TASKS_CHANGED` in any transaction that changes the keys."""
        self._kinds[kind] = worker, keys

    async def run(self) -> None:
        store = self._store
        with store.signals.watch(TASKS_CHANGED) as changed:
            while True:
                changed.clear()
                if store.is_shared:
                    await self._take_fair_share()
                    await store.clock.sleep(HEARTBEAT_SECONDS, unless=changed)
                else:
                    await self._hold(dict.fromkeys(await store.read(self._wanted), 0))
                    await changed.wait()

    async def resign(self) -> None:
        """Stop the workers and hand their tasks over at once."""
        await self._hold({})
        if self._store.is_shared:
            with suppress(UnavailableError):  # then the leases lapse by themselves
                await self._store.write(self._leave)

    async def _take_fair_share(self) -> None:
        held_until = time.monotonic() + LEASE_SECONDS
        live = await self._store.write(self._heartbeat)
        wanted = await self._store.read(self._wanted)
        mine = {name for name in wanted if assigned_server(name, live) == self._store.server_id}
        # A worker stops before its lease is given up, so that it can still record the work that it has begun.
        await self._hold({name: task.fence for name, (task, _) in self._held.items() if name in mine})
        await self._hold(await self._store.write(lambda tx: self._settle_leases(tx, mine)))
        for task, _ in self._held.values():
            task.held_until = held_until

    async def _hold(self, fences: dict[str, int]) -> None:
        lost = [name for name, (task, _) in self._held.items() if fences.get(name) != task.fence]
        await stop(*(self._held[name][1] for name in lost))
        for name in lost:
            del self._held[name]
        for name in fences.keys() - self._held.keys():
            kind, _, key = name.partition(":")
            task = LeasedTask(name, key, fences[name])
            self._held[name] = task, asyncio.create_task(keep_running(self._kinds[kind][0], task), name=name)

    def _wanted(self, tx: Transaction) -> set[str]:
        return {f"{kind}:{key}" for kind, (_, keys) in self._kinds.items() for key in keys(tx)}

    def _heartbeat(self, tx: Transaction) -> Sequence[str]:
        self._store.require_current_key(tx)
        me, expires_at = self._store.server_id, tx.now + timedelta(seconds=LEASE_SECONDS)
        if not tx.execute(sa.update(servers).where(servers.c.id == me).values(expires_at=expires_at)).rowcount:
            tx.execute(sa.insert(servers).values(id=me, expires_at=expires_at))
            tx.signal(TASKS_CHANGED)
        lapsed = sa.select(servers.c.id).where(~is_live(tx)).with_for_update(skip_locked=True)
        tx.execute(sa.delete(servers).where(servers.c.id.in_(lapsed)))
        return tx.scalars(sa.select(servers.c.id).where(is_live(tx)))

    def _settle_leases(self, tx: Transaction, mine: set[str]) -> dict[str, int]:
        """Release the leases that are not in `mine`, and take those that are. Returns the fences of those held."""
        me = self._store.server_id
        held = {row.name: row.fence for row in tx.rows(sa.select(duties).where(duties.c.holder == me))}
        if surplus := held.keys() - mine:
            tx.execute(sa.update(duties).where(duties.c.name.in_(surplus), duties.c.holder == me).values(holder=None))
            tx.signal(TASKS_CHANGED)
        if missing := sorted(mine - held.keys()):
            tx.insert_rows(duties, [(name, None, 0) for name in missing], on_conflict="DO NOTHING")
            live_holder = sa.exists().where(servers.c.id == duties.c.holder, is_live(tx))
            free = sa.select(duties.c.name).where(duties.c.name.in_(missing), ~live_holder)
            take = sa.update(duties).where(duties.c.name.in_(free.with_for_update(skip_locked=True)))
            taken = tx.rows(take.values(holder=me, fence=duties.c.fence + 1).returning(duties))
            held |= {row.name: row.fence for row in taken}
        return {name: fence for name, fence in held.items() if name in mine}

    def _leave(self, tx: Transaction) -> None:
        tx.execute(sa.delete(servers).where(servers.c.id == self._store.server_id))
        tx.signal(TASKS_CHANGED)
