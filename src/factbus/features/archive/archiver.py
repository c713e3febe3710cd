"""Keeping the archive up to date: moving what is due, and writing again the segments that have lost payloads."""

import asyncio
import random
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

import structlog

from factbus.errors import FactbusError
from factbus.features.archive.marker import confirm_place, require_id
from factbus.features.archive.places import FileChangedError, Place, PlaceError
from factbus.features.archive.planning import add_segment, next_segment
from factbus.features.archive.reading import SegmentReader
from factbus.features.archive.reconciling import Reconciler
from factbus.features.archive.shrinking import shrink
from factbus.features.archive.writing import Pause, SegmentWriter
from factbus.ledger.append import LogHaltedError
from factbus.ledger.archived.segments import ListedSegment, pending_segment, pending_segments, update_segment
from factbus.ledger.change import Change
from factbus.ledger.damage import LedgerDamagedError
from factbus.ledger.signing.checkpoints import Checkpoints
from factbus.ledger.tenants import Tenant, find_tenant, tenant_names
from factbus.server.services import Services
from factbus.store.leased_tasks import LeasedTask

MAX_PATIENCE = timedelta(days=1)
RECONCILE_SECONDS = 6 * 3600
RETRY_SECONDS = 30

_BUSY_RATE = 500  # events a second, above which archiving gives way
_MAX_REST_SECONDS = 2
_MAX_CONFLICTS = 20
_BACKOFF_SECONDS = 0.5
_CURE = "Put the file, or the rows, back from a copy, as docs/reference/archive.md describes. Then try again."

Failures = dict[ListedSegment | Tenant, FactbusError]
"""What only an operator can cure, by what it kept from being written."""

log = structlog.get_logger()


class Archiver:
    def __init__(self, services: Services, place: Place, hot: timedelta) -> None:
        self.place = place
        self.hot = hot
        self.reader = SegmentReader(services.store, place)
        self.reconciler = Reconciler(services.ledger, services.views, place, self.reader)
        self._ledger = services.ledger
        self._store = services.store
        self._writer = SegmentWriter(services.ledger, lambda: services[Checkpoints], place)
        self._one_at_a_time = asyncio.Lock()  # which bounds its memory
        self._reconcile_at: dict[int, float] = {}
        self._may_shrink = True
        self._conflicts = 0  # since a segment was last written

    async def keep_moving(self, task: LeasedTask) -> None:
        clock, interval = self._store.clock, min(max(self.hot.total_seconds() / 10, 1), 60)
        while True:
            await clock.sleep(interval)
            try:
                await self.move_due(clock.now() - self.hot, patience=min(self.hot, MAX_PATIENCE))
            except FactbusError as error:
                log.warning("archive_waiting", code=error.code, reason=reason_of(error))
                await clock.sleep(min(RETRY_SECONDS, 4 * interval))

    async def move_due(
        self, cutoff: datetime, *, patience: timedelta = timedelta(), seconds: float = float("inf")
    ) -> bool:
        """A segment for each tenant in turn. False if time ran out. A damaged or halted log holds up no other."""
        archive_id, deadline = await confirm_place(self._store, self.place), time.monotonic() + seconds
        tenants = await self.tenants()
        pause, waiting = _giving_way(lambda: sum(map(self._ledger.known_size, tenants))), deque(tenants)
        failures: Failures = {}
        while waiting:
            if time.monotonic() > deadline:
                return False
            tenant = waiting.popleft()
            if self._store.clock.monotonic() >= self._reconcile_at.get(tenant.id, float("-inf")):
                await self.reconcile(tenant)
            async with self._one_at_a_time:
                pending = await self._store.read(partial(pending_segments, tenant=tenant))
                if untried := [segment for segment in pending if segment not in failures]:
                    await self._write(tenant, untried[0], pause, failures)
                    waiting.append(tenant)
                elif all(segment.size for segment in pending):
                    try:
                        if await self._plan(tenant, archive_id, cutoff, patience):
                            waiting.appendleft(tenant)
                    except LedgerDamagedError as error:
                        failures[tenant] = error
        if self._may_shrink:
            self._may_shrink = not await shrink(self._store)
        if failures:
            raise next(iter(failures.values()))
        return True

    async def rewrite_pending(self, tenant: Tenant) -> None:
        """Returns once no file holds a payload that had been removed when it was called."""
        await confirm_place(self._store, self.place)
        failures: Failures = {}
        for segment in await self._store.read(partial(pending_segments, tenant=tenant)):
            while True:
                async with self._one_at_a_time:
                    current = await self._store.read(partial(pending_segment, tenant=tenant, last_seq=segment.last_seq))
                    if current is None or await self._write(tenant, current, _at_once, failures):
                        break
        for failed, error in failures.items():
            if isinstance(failed, ListedSegment) and (failed.size or await self.place.version_of(failed.path)):
                raise error  # One that has no file yet holds no payload.

    async def reconcile(self, tenant: Tenant) -> None:
        await confirm_place(self._store, self.place)
        with suppress(LogHaltedError):
            await self.reconciler.reconcile(tenant)
            self._reconcile_at[tenant.id] = self._store.clock.monotonic() + RECONCILE_SECONDS

    async def tenants(self) -> list[Tenant]:
        vault = self._store.vault
        return await self._store.read(lambda tx: [find_tenant(tx, vault, name) for name in tenant_names(tx)])

    async def _plan(self, tenant: Tenant, archive_id: str, cutoff: datetime, patience: timedelta) -> bool:
        """Whether there is now another segment to write."""
        if not (segment := await self._store.read(lambda tx: next_segment(tx, tenant, cutoff, patience=patience))):
            return False

        def add(change: Change) -> None:
            require_id(change.tx, self.place, archive_id)
            add_segment(change.tx, tenant, segment)

        await self._ledger.change(tenant, add)
        return True

    async def _write(self, tenant: Tenant, segment: ListedSegment, pause: Pause, failures: Failures) -> bool:
        """False if another server got in the way."""
        log.info("archiving_started", path=segment.path)
        try:
            await self._writer.write(tenant, segment, pause)
        except FileChangedError:
            self._conflicts += 1
            if self._conflicts % _MAX_CONFLICTS == 0:
                raise PlaceError(f"{self.place.name} keeps saying that {segment.path} has changed.") from None
            await asyncio.sleep(random.uniform(0, _BACKOFF_SECONDS))
            return False
        except (LedgerDamagedError, LogHaltedError, PlaceError) as error:
            problem = f"{segment.path} cannot be written. {reason_of(error)}"
            await self._store.write(lambda tx: update_segment(tx, tenant, segment, problem=problem))
            if isinstance(error, PlaceError):
                raise
            failures[segment] = type(error)(problem, hint=_CURE if isinstance(error, LedgerDamagedError) else None)
        else:
            self._may_shrink, self._conflicts = True, 0
            log.info("archiving_finished", path=segment.path)
        return True


def reason_of(error: FactbusError) -> str:
    """For the operator."""
    return error.reason if isinstance(error, PlaceError) else error.message


def _giving_way(accepted: Callable[[], int]) -> Pause:
    """While events are pouring in, rest after each step for twice as long as it took."""
    counted_at, counted = time.monotonic(), accepted()
    began = counted_at

    async def pause() -> None:
        nonlocal counted_at, counted, began
        now, count = time.monotonic(), accepted()
        # Over the last rest too, since intake is slower during a step.
        is_busy, counted_at, counted = count - counted > _BUSY_RATE * (now - counted_at), now, count
        if is_busy:
            await asyncio.sleep(min(2 * (now - began), _MAX_REST_SECONDS))
        began = time.monotonic()

    return pause


async def _at_once() -> None:
    """Somebody is waiting for it."""
