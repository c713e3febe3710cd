"""Expiring payloads some time after they arrived. Those that are held are noted, and expire after their release."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from hashlib import sha256

import sqlalchemy as sa
import structlog

from factbus.events.payloads import FindingReport
from factbus.events.record import Draft
from factbus.features.privacy.ages import ArrivalScan, ExpiryLimits, is_old_enough, read_clocks
from factbus.features.privacy.archived import ArchiveCleanup, arrived_before
from factbus.features.privacy.copies import DatabaseCopies
from factbus.features.privacy.hold_matching import find_held, forget_identities, keep_pseudonyms
from factbus.features.privacy.removal import BATCH_SIZE, clean_files, remove_payloads, settle_views
from factbus.features.privacy.tables import overdue_records
from factbus.ledger.append import LogHaltedError
from factbus.ledger.archived.gaps import ARCHIVE_FAILURES, require_no_gaps
from factbus.ledger.change import Change
from factbus.ledger.cursors import read_cursor, save_cursor
from factbus.ledger.tables import heads, identities
from factbus.ledger.tenants import Tenant, tenant_names
from factbus.ledger.tree import read_head
from factbus.server.services import Services
from factbus.store.failures import StoreUnavailableError
from factbus.store.fetching import ArchiveUnavailableError
from factbus.store.leased_tasks import LeasedTask
from factbus.store.transaction import Transaction

MAX_RECORDS_TO_REWRITE = 100_000  # a larger database would stop its writers for too long, every hour
REPORTED_JUMP = timedelta(days=7)  # a server may well be off for a weekend

_EXPIRED = "retention"
_SCANNED = "retention/scanned"
_ALL_RECORDS = sa.select(sa.func.sum(heads.c.size))

log = structlog.get_logger()


class Retention:
    def __init__(self, services: Services, age: timedelta) -> None:
        self._ledger = services.ledger
        self._store = services.store
        self._views = services.views
        self._quarantine = services.intake.quarantine
        self._copies = services[DatabaseCopies]
        self._archive = services[ArchiveCleanup]
        self._age = age
        self._interval_seconds = min(max(age.total_seconds() / 10, 1), 3600)
        self._files_are_clean = True  # Outlives `run`, which starts again after a failure.
        self._last_read: dict[int, tuple[float, timedelta]] = {}  # for each tenant: when, and the uptime then
        self._scans: dict[int, ArrivalScan] = {}

    async def start(self) -> None:
        """No log grows until this has succeeded: a record stamped by a wrong clock would seem to confirm it."""
        if _refuse_appends not in self._ledger.steps:
            self._ledger.steps = [_refuse_appends, *self._ledger.steps]
        for name in await self._store.read(tenant_names):
            await self._read_clocks(await self._ledger.tenant(name), None)
        self._ledger.steps = [step for step in self._ledger.steps if step is not _refuse_appends]

    async def run(self, task: LeasedTask) -> None:
        clock = self._store.clock
        self._scans.clear()  # Another server may have had the task.
        began = clock.monotonic()
        while True:
            for name in await self._store.read(tenant_names):
                try:
                    await self._sweep(await self._ledger.tenant(name), task)
                except (LogHaltedError, *ARCHIVE_FAILURES) as error:  # It must not hold up the other tenants.
                    log.warning("retention_waiting", tenant=name, code=error.code)
            if not self._files_are_clean:
                size = await self._store.read(lambda tx: tx.scalar(_ALL_RECORDS))
                self._files_are_clean = await clean_files(self._store, rewrite=size <= MAX_RECORDS_TO_REWRITE)
            # Sooner at first, or a server that never runs for a whole interval would count no uptime.
            await clock.sleep(min(max(clock.monotonic() - began, 60), self._interval_seconds))

    async def _read_clocks(self, tenant: Tenant, task: LeasedTask | None) -> ExpiryLimits:
        def read(tx: Transaction) -> tuple[ExpiryLimits, float]:
            if task:
                task.check(tx)
            read_head(tx, tenant, lock=True)  # or records that arrive during the wait for it would seem older
            at, was_running = self._store.clock.monotonic(), tenant.id in self._last_read
            then, uptime = self._last_read.get(tenant.id, (at, timedelta()))
            limits = read_clocks(tx, tenant, own=uptime, since=timedelta(seconds=at - then), age=self._age)
            if was_running and limits.unexplained.total_seconds() > self._interval_seconds:
                save_cursor(tx, tenant, _SCANNED, limits.size)
                self._scans.pop(tenant.id, None)
            if limits.unexplained > REPORTED_JUMP and not read_head(tx, tenant).halted:
                _report_jump(self._ledger.begin(tx, tenant), limits.unexplained, while_running=was_running)
            return limits, at

        limits, at = await self._store.write(read)
        self._last_read[tenant.id] = at, limits.uptime
        return limits

    async def _sweep(self, tenant: Tenant, task: LeasedTask) -> None:
        limits = await self._read_clocks(tenant, task)
        if cutoff := limits.cutoff_outside_log:
            await self._store.write(lambda tx: self._quarantine.expire(tx, tenant, cutoff))
            await asyncio.to_thread(self._copies.delete_older_than, cutoff)
            with suppress(ArchiveUnavailableError):
                await self._archive.delete_set_aside(tenant, arrived_before(cutoff))
        last = max(limits.by_uptime, await self._scan(tenant, limits))
        due = range(await self._store.read(lambda tx: read_cursor(tx, tenant, _EXPIRED)) + 1, last + 1)
        overdue = sa.select(overdue_records.c.seq).filter_by(tenant_id=tenant.id, look_again=True)
        released = await self._store.read(lambda tx: tx.scalars(overdue.order_by(overdue_records.c.seq)))
        if not (due or released):
            return

        def expire(tx: Transaction, batch: Sequence[int]) -> int:
            task.check(tx)
            change = self._ledger.begin(tx, tenant)
            if batch[0] in due:
                self._save_progress(tx, tenant, batch[-1])
                return self._expire(change, batch)
            # `--retain` may have been lengthened since these fell due.
            return self._expire(change, [seq for seq in batch if is_old_enough(tx, tenant, seq, limits)])

        log.info("retention_started", tenant=tenant.name, records=len(due) + len(released))
        await settle_views(self._views, tenant)
        for seqs in (released, due):
            for start in range(0, len(seqs), BATCH_SIZE):
                if await self._store.write(partial(expire, batch=seqs[start : start + BATCH_SIZE])):
                    self._files_are_clean = False
        await settle_views(self._views, tenant)
        log.info("retention_finished", tenant=tenant.name)

    async def _scan(self, tenant: Tenant, limits: ExpiryLimits) -> int:
        """The last record that is old enough by the wall clock."""
        if tenant.id not in self._scans:
            after = await self._store.read(lambda tx: read_cursor(tx, tenant, _SCANNED))
            self._scans[tenant.id] = ArrivalScan(tenant, after=after)
        scan = self._scans[tenant.id]
        while await self._store.read(partial(scan.advance, limits=limits)):
            pass
        return scan.old_enough

    def _save_progress(self, tx: Transaction, tenant: Tenant, last: int) -> None:
        save_cursor(tx, tenant, _EXPIRED, last)
        if (scanned := self._scans[tenant.id].old_enough) and scanned <= last:
            save_cursor(tx, tenant, _SCANNED, scanned)

    def _expire(self, change: Change, seqs: Sequence[int]) -> int:
        tx, tenant = change.tx, change.tenant
        held = find_held(tx, tenant, seqs)
        require_no_gaps(tx, tenant)  # or it would forget whom the pseudonyms in held records stand for
        tx.execute(sa.delete(overdue_records).filter_by(tenant_id=tenant.id).where(overdue_records.c.seq.in_(seqs)))
        tx.insert_rows(overdue_records, [(tenant.id, seq, False) for seq in held])
        keep_pseudonyms(tx, tenant, list(held))
        free = [seq for seq in seqs if seq not in held]
        removed = remove_payloads(self._ledger, change, free, "expired")
        forget_identities(tx, tenant, identities.c.last_seq <= read_cursor(tx, tenant, _EXPIRED))
        return removed


def _refuse_appends(_tx: Transaction, _tenant: Tenant, drafts: list[Draft]) -> list[Draft]:
    if any(draft.source.service != "factbus.privacy" for draft in drafts):  # such as the finding of a jump
        raise StoreUnavailableError("The database has not been writable since this server started.")
    return []


def _report_jump(change: Change, jump: timedelta, *, while_running: bool) -> None:
    title = (
        f"The clock jumped {jump.days} days forwards. Retention does not count them"
        if while_running
        else f"The clock is {jump.days} days on from when this log last saw it. If it is wrong, set it: retention"
        " counts those days once the server has run for a day, or for --retain if that is shorter"
    )
    log.warning("clock_moved", tenant=change.tenant.name, reason=title)
    finding = FindingReport(
        kind="retention",
        severity="medium",
        subject_kind="server",
        subject_ref="clock",
        title=title,
        detail_hash=sha256(f"{change.now} {jump}".encode()).hexdigest(),
        occurred_at=change.now,
    )
    change.record("finding.reported", finding, source="factbus.privacy")
