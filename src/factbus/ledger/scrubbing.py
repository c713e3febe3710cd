"""Rehashing the stored log: on request, where a reader met damage, and all of it in the background.

Each section's damage is stored as it was last found, so checking a repaired section clears it. New damage raises one
critical finding when a check reaches the end of the log. The first that a reader meets raises it at once.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import sqlalchemy as sa
import structlog

from factbus.events.payloads import FindingReport
from factbus.ledger.append import LogHaltedError
from factbus.ledger.change import Change
from factbus.ledger.checking import sound_records
from factbus.ledger.cursors import read_cursor, save_cursor
from factbus.ledger.damage import DAMAGE_NOTICED, SECTION_SIZE, Damage, as_ranges, read_damage, section_of
from factbus.ledger.log import Ledger
from factbus.ledger.proven_tree import ProvenTree
from factbus.ledger.rows import stored_rows
from factbus.ledger.tables import ledger_damage, records
from factbus.ledger.tenants import Tenant, tenant_names
from factbus.ledger.tree import read_head
from factbus.proofs.ranges import Ranges
from factbus.store.fetching import ArchiveUnavailableError
from factbus.store.leased_tasks import LeasedTask
from factbus.store.transaction import Transaction

PAUSE_SECONDS = 1  # after each section, in the background
REST_SECONDS = 30  # after every tenant has had a turn
SECTIONS_PER_TURN = 120

_CURSOR = "check"

log = structlog.get_logger()


class Scrubber:
    """Each of `on_repair` is called with the first record of some that were damaged and are sound again."""

    def __init__(self, ledger: Ledger) -> None:
        self.on_repair: list[Callable[[Transaction, Tenant, int], object]] = []
        self._ledger = ledger
        self._store = ledger.store
        self._noticed: dict[tuple[int, int], None] = {}
        self._has_news = asyncio.Event()
        self._store.signals.listen(DAMAGE_NOTICED, self._notice)

    async def check(self, tenant: Tenant, from_seq: int, *, pause_seconds: float = 0) -> int | None:
        """Check one turn's worth of the log. Returns where to go on, or None after the last record."""
        if await self._store.read(lambda tx: _has_stray_rows(tx, tenant)):
            await self._ledger.change(tenant, _set_stray_rows_aside)
        end = section_of(await self._ledger.size(tenant)) + 1
        sections = range(section_of(from_seq), end)[:SECTIONS_PER_TURN]
        for section in sections:
            await self._check_section(tenant, section)
            if pause_seconds and section != sections[-1]:
                await self._store.clock.sleep(pause_seconds)
        if sections.stop < end:
            return sections.stop * SECTION_SIZE + 1
        await self._raise_finding(tenant)
        return None

    async def check_in_background(self, task: LeasedTask) -> None:
        while True:
            for name in await self._store.read(tenant_names):
                with suppress(ArchiveUnavailableError):  # Records that cannot be reached are not known to be damaged.
                    await self._take_turn(await self._ledger.tenant(name), task)
            await self._store.clock.sleep(REST_SECONDS)

    async def check_what_readers_noticed(self) -> None:
        """Runs on every server."""
        while True:
            self._has_news.clear()
            while self._noticed:
                tenant_id, section = next(iter(self._noticed))
                tenant = await self._ledger.tenant(tenant_id)
                with suppress(ArchiveUnavailableError):
                    await self._check_section(tenant, section)
                del self._noticed[tenant_id, section]  # only now, since the check notices the damage again
                await self._raise_finding(tenant, only_the_first=True)
            await self._store.clock.sleep(PAUSE_SECONDS)
            if not self._noticed:
                await self._has_news.wait()

    def _notice(self, detail: str) -> None:
        tenant_id, section = map(int, detail.split())
        self._noticed[tenant_id, section] = None
        self._has_news.set()

    async def _take_turn(self, tenant: Tenant, task: LeasedTask) -> None:
        checked = await self._store.read(lambda tx: read_cursor(tx, tenant, _CURSOR))
        next_seq = await self.check(tenant, checked + 1, pause_seconds=PAUSE_SECONDS)

        def move_cursor(tx: Transaction) -> None:
            task.check(tx)
            save_cursor(tx, tenant, _CURSOR, next_seq - 1 if next_seq else 0)

        if checked or next_seq:
            await self._store.write(move_cursor)

    async def _check_section(self, tenant: Tenant, section: int) -> None:
        def has_changed(tx: Transaction) -> bool:
            found = _examine(tx, tenant, section)
            tx.signals.clear()  # what it has noticed is about to be stored
            return found != _stored(tx, tenant, section)

        if await self._store.read(has_changed):
            await self._ledger.change(tenant, partial(self._store_section, section))

    def _store_section(self, section: int, change: Change) -> None:
        """It looks again, under the head's lock, so that a check which began earlier cannot undo a later one."""
        tx, tenant = change.tx, change.tenant
        before, now = _stored(tx, tenant, section), _examine(tx, tenant, section)
        row = {"tenant_id": tenant.id, "section": section}
        was_reported = tx.scalar(sa.delete(ledger_damage).filter_by(**row).returning(ledger_damage.c.reported))
        if now:
            reported = bool(was_reported) and Damage.of([before, now]) == before
            tx.execute(sa.insert(ledger_damage).values(**row, records=now.records, tree=now.tree, reported=reported))
        repaired = Ranges(before.records)
        for first, last in now.records:
            repaired.take(first, last)
        if repaired:
            for callback in self.on_repair:
                callback(tx, tenant, min(repaired)[0])
        if before and not now and not read_damage(tx, tenant):
            with suppress(LogHaltedError):
                change.record_admin("ledger.repaired", tenant.name)

    async def _raise_finding(self, tenant: Tenant, *, only_the_first: bool = False) -> None:
        def is_due(tx: Transaction) -> bool:
            flags = set(tx.scalars(sa.select(ledger_damage.c.reported).filter_by(tenant_id=tenant.id).distinct()))
            return False in flags and not (only_the_first and True in flags)

        def record(change: Change) -> None:
            if is_due(change.tx):
                damage = read_damage(change.tx, tenant)
                change.tx.execute(sa.update(ledger_damage).filter_by(tenant_id=tenant.id).values(reported=True))
                log.error("ledger_damaged", tenant=tenant.name, records=damage.records[:20], tree=damage.tree[:20])
                change.record("finding.reported", _finding(str(damage), change), source="factbus.ledger")

        if await self._store.read(is_due):
            with suppress(LogHaltedError):  # It is raised once the log may grow again.
                await self._ledger.change(tenant, record)


def _examine(tx: Transaction, tenant: Tenant, section: int) -> Damage:
    tree = ProvenTree(tx, tenant, afresh=True)
    first, last = section * SECTION_SIZE + 1, min((section + 1) * SECTION_SIZE, tree.size)
    unsound: list[int] = []
    for start in range(first, last + 1, 128):  # a few at a time, since payloads can be large
        seqs = range(start, min(start + 128, last + 1))
        sound = sound_records(tx, tenant, tree, stored_rows(tx, tenant, seqs))
        unsound += (seq for seq in seqs if seq not in sound)
    return Damage(as_ranges(unsound), tree.damaged).within(first, last)


def _has_stray_rows(tx: Transaction, tenant: Tenant) -> bool:
    head = read_head(tx, tenant)
    past_the_end = sa.select(records.c.seq).filter_by(tenant_id=tenant.id).where(records.c.seq > head.size)
    return not head.halted and tx.row(past_the_end.limit(1)) is not None


def _set_stray_rows_aside(change: Change) -> None:
    """Rows past the head were never sealed there, and would stop the log from growing. They move below zero."""
    tx, tenant = change.tx, change.tenant
    lowest = min(tx.scalar(sa.select(sa.func.min(records.c.seq)).where(records.c.tenant_id == tenant.id)), 0)
    strays = sa.update(records).filter_by(tenant_id=tenant.id).where(records.c.seq > read_head(tx, tenant).size)
    if count := tx.execute(strays.values(seq=lowest - records.c.seq)).rowcount:
        title = f"Rows past the end of the log were set aside ({count:,})"
        change.record("finding.reported", _finding(title, change), source="factbus.ledger")


def _stored(tx: Transaction, tenant: Tenant, section: int) -> Damage:
    row = tx.row(sa.select(*ledger_damage.c["records", "tree"]).filter_by(tenant_id=tenant.id, section=section))
    return Damage(*row) if row else Damage([], [])


def _finding(title: str, change: Change) -> FindingReport:
    return FindingReport(
        kind="ledger_damaged",
        severity="critical",
        subject_kind="ledger",
        subject_ref=change.tenant.name,
        title=title,
        occurred_at=change.now,
    )
