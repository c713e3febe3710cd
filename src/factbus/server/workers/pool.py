"""The workers as the main process sees them: giving them work, and replacing those that end or hang."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import structlog
from prometheus_client import CollectorRegistry, Counter, Gauge

import factbus
from factbus.errors import FactbusError
from factbus.ledger.log import REDACTED
from factbus.ledger.tenants import Tenant
from factbus.server.workers import worker as inside
from factbus.server.workers.channel import BUFFER_BYTES, CallFailedError, Channel, WorkerLostError
from factbus.server.workers.processes import WorkerProcess, spawn_worker
from factbus.server.workers.remote import ServerFacts
from factbus.store.leased_tasks import LeasedTask
from factbus.store.signals import Signals
from factbus.store.store import REVISED
from factbus.store.tasks import keep_running, running, stop

if TYPE_CHECKING:
    from factbus.server.services import Services

T = TypeVar("T")

PING_EVERY_SECONDS = 2
HUNG_AFTER_SECONDS = 15
REPLACE_AFTER_SECONDS = 0.2
RETRY_START_SECONDS = 5
WAIT_FOR_WORKER_SECONDS = 10

log = structlog.get_logger()


@dataclass(eq=False)
class _Slot:
    """A worker, and then each of its replacements. It has a channel while it is ready."""

    process: WorkerProcess | None
    channel: Channel | None = None
    is_ready: asyncio.Event = field(default_factory=asyncio.Event)
    computing: int = 0
    tasks: dict[str, LeasedTask] = field(default_factory=dict)

    @property
    def load(self) -> float:
        """Tasks count for a little more than one call, so that a webhook seldom waits behind an export."""
        return self.computing + 1.5 * bool(self.tasks) if self.channel else math.inf


class Workers:
    """With no worker, which is how it starts, all work stays in this process."""

    def __init__(self, signals: Signals, metrics: CollectorRegistry) -> None:
        self._signals = signals
        self._slots: list[_Slot] = []
        self._lost = Counter("factbus_workers_lost", "Worker processes that ended or hung.", registry=metrics)
        ready = Gauge("factbus_workers", "Worker processes that are ready, beside the main one.", registry=metrics)
        ready.set_function(lambda: sum(bool(slot.channel) for slot in self._slots))
        for topic in REVISED, REDACTED:
            signals.listen(topic, self._note_change)

    @property
    def has_spare(self) -> bool:
        """Whether a worker is ready and runs no task."""
        return any(slot.channel and not slot.tasks for slot in self._slots)

    @property
    def held_until(self) -> float:
        """When the first lease of a task that runs in a worker may lapse."""
        return min((task.held_until for slot in self._slots for task in slot.tasks.values()), default=0)

    @asynccontextmanager
    async def running(self, services: "Services", processes: Sequence[WorkerProcess]) -> AsyncIterator[None]:
        self._slots = [_Slot(process) for process in processes]
        keepers = [asyncio.create_task(keep_running(self._keep, services, it), name="workers") for it in self._slots]
        try:
            yield
        finally:
            await stop(*keepers)

    async def compute(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run a pure function in the least busy worker. If there is none, or it ends meanwhile, use a thread here."""
        slot = min(self._slots, key=lambda it: it.load, default=None)
        if slot and slot.channel:
            slot.computing += 1
            try:
                with suppress(WorkerLostError, CallFailedError):
                    return await slot.channel.call(inside.compute, function, *arguments)
            finally:
                slot.computing -= 1
        return await asyncio.to_thread(function, *arguments)

    async def run_task(
        self, function: Callable[..., Awaitable[None]], task: LeasedTask, tenant: Tenant, *arguments: Any, topic: str
    ) -> bool:
        """Run `function(MainProcess, task, tenant, *arguments)` in a worker. False if there is none to run it.

        The worker hears the topic's signals. A tenant's tasks share a worker, so that its log is copied once.
        """
        if not self._slots:
            return False
        slot = self._slots[tenant.id % len(self._slots)]
        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT_FOR_WORKER_SECONDS):
                await slot.is_ready.wait()
        if not (channel := slot.channel):
            return False
        slot.tasks[task.name] = task
        try:
            with self._signals.watch(topic) as rung:
                async with running(_pass_on, rung, channel, topic):
                    await channel.call(inside.run_task, function, task, tenant, *arguments)
        finally:
            del slot.tasks[task.name]
        return True

    def _note_change(self, _detail: str) -> None:
        for slot in self._slots:
            if slot.process:
                slot.process.note_change()

    async def _keep(self, services: "Services", slot: _Slot) -> None:
        while True:
            process = slot.process = slot.process or spawn_worker()
            try:
                was_ready = await self._use(services, slot, process)
            finally:
                slot.process = None
                status = process.end()
            self._lost.inc()
            log.warning("worker_process_ended", pid=process.pid, status=status)
            await asyncio.sleep(REPLACE_AFTER_SECONDS if was_ready else RETRY_START_SECONDS)

    async def _use(self, services: "Services", slot: _Slot, process: WorkerProcess) -> bool:
        """Until the worker ends or hangs. Returns whether it was ever ready."""
        # A copy, because the loop closes the socket that it is given.
        channel = Channel(*await asyncio.open_unix_connection(sock=process.calls.dup(), limit=BUFFER_BYTES))
        serving = asyncio.create_task(channel.serve(services))
        watching = asyncio.create_task(_watch(services, slot, process, channel))
        try:
            await asyncio.wait((serving, watching), return_when=asyncio.FIRST_COMPLETED)
            return slot.is_ready.is_set()
        finally:
            slot.channel = None
            slot.is_ready.clear()
            process.kill()  # before its tasks can start anywhere else
            await stop(serving)
            await channel.end()
            await stop(watching)


async def _watch(services: "Services", slot: _Slot, process: WorkerProcess, channel: Channel) -> None:
    store, loop = services.store, asyncio.get_running_loop()
    facts = ServerFacts(services.settings, services.public_url, store.engines.reading.url if store.is_shared else None)

    async def call_or_kill(function: Callable[..., Awaitable[None]], *arguments: Any, seconds: float) -> None:
        deadline = loop.call_later(seconds, process.kill)
        try:
            await channel.call(function, *arguments)
        finally:
            deadline.cancel()

    try:
        await call_or_kill(inside.greet, factbus.__version__, facts, seconds=4 * HUNG_AFTER_SECONDS)
    except FactbusError as error:
        log.warning("worker_process_not_started", pid=process.pid, code=error.code)
        return
    slot.channel = channel
    slot.is_ready.set()
    log.info("worker_process_started", pid=process.pid)
    while True:
        await asyncio.sleep(PING_EVERY_SECONDS)
        with suppress(WorkerLostError):  # one that is terminating refuses calls while it saves
            await call_or_kill(inside.ping, seconds=HUNG_AFTER_SECONDS)


async def _pass_on(rung: asyncio.Event, channel: Channel, topic: str) -> None:
    while True:
        await rung.wait()
        rung.clear()
        channel.notify(inside.ring, topic)
