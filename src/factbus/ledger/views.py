"""Views: tables folded from the log, each moving together with its cursor.

A tenant's views have a lock of their own, so that on PostgreSQL its log can grow while they fold. Whoever needs the
head lock as well takes it second.

A view passes over damaged records, and folds them in late, once they have been repaired.
"""

import asyncio
from collections.abc import Callable, Container, Iterable
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import sqlalchemy as sa

from factbus.errors import NotFoundError, UnavailableError
from factbus.events.record import Record
from factbus.ledger.change import Change
from factbus.ledger.cursors import read_cursor, save_cursor
from factbus.ledger.damage import SeqRange, as_ranges, read_damage
from factbus.ledger.log import Ledger, growth_topic
from factbus.ledger.queries import records_at
from factbus.ledger.tables import skipped_records
from factbus.ledger.tenants import Tenant, tenant_names
from factbus.proofs.ranges import Ranges
from factbus.store.leased_tasks import LeasedTask, LeasedTasks
from factbus.store.sharing import current_tenant
from factbus.store.store import DEADLINE_SECONDS, LONG_DEADLINE_SECONDS
from factbus.store.transaction import Transaction

T = TypeVar("T")

BATCH_SIZE = 4000
LINGER_SECONDS = 0.5  # folding many records at once is far cheaper, and a query catches up by itself
CATCH_UP_SECONDS = 5

_SKIPPED = (
    sa.select(skipped_records.c.first_seq, skipped_records.c.last_seq)
    .filter_by(tenant_id=sa.bindparam("tenant"), reader=sa.bindparam("reader"))
    .order_by("first_seq")
)


class View(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def types(self) -> Container[str]: ...

    def apply(self, tx: Transaction, tenant: Tenant, records: list[Record]) -> None:
        """Fold in records of the view's types. They come once each, with payloads, and in order unless repaired."""

    def reset(self, tx: Transaction, tenant: Tenant) -> None:
        """Delete what `apply` will write again. What came from payloads that have since been removed must stay."""


class _Place(NamedTuple):
    """How far a view has got, and the ranges before that which it skipped and can now fold."""

    view: View
    seq: int
    repaired: list[SeqRange]


class Views:
    def __init__(self, ledger: Ledger, tasks: LeasedTasks) -> None:
        self._ledger = ledger
        self._store = ledger.store
        self._views: dict[str, View] = {}
        tasks.add("views", self._keep_current, tenant_names)

    @property
    def names(self) -> list[str]:
        return list(self._views)

    def add(self, view: View) -> None:
        self._views[view.name] = view

    async def catch_up(self, tenant: Tenant, *names: str, seconds: float | None = CATCH_UP_SECONDS) -> bool:
        """Bring views (all, if none is named) up to what was accepted before this call. False means stale."""
        size = await self._ledger.size(tenant)
        try:
            async with asyncio.timeout(seconds):
                for name in names or self._views:
                    place = await self._store.read(partial(_place_of, self._views[name], tenant))
                    await self._advance(place, tenant, size)
        except (TimeoutError, UnavailableError):
            return False
        return True

    async def change(
        self, tenant: Tenant, work: Callable[[Change], T], *, by: str | None = None, seconds: float = DEADLINE_SECONDS
    ) -> T:
        """Like `Ledger.change`, for work that edits a view's tables or what a view reads, such as a budget."""

        def write(tx: Transaction) -> T:
            _lock_views(tx, tenant)
            return work(self._ledger.begin(tx, tenant, by=by))

        return await self._store.write(write, seconds=seconds)

    async def rebuild(self, tenant: Tenant, name: str, *, by: str | None = None) -> None:
        """Fold a view again. It keeps what it had counted from payloads that are gone."""
        if name not in self._views:
            raise NotFoundError("There is no such view.", hint=f"The views are: {', '.join(self._views)}.")

        def empty(change: Change) -> None:
            self._views[name].reset(change.tx, tenant)
            save_cursor(change.tx, tenant, f"view/{name}", 0)
            change.tx.execute(sa.delete(skipped_records).filter_by(tenant_id=tenant.id, reader=name))
            change.record_admin("view.rebuilt", name)

        await self.change(tenant, empty, by=by, seconds=LONG_DEADLINE_SECONDS)

    async def _keep_current(self, task: LeasedTask) -> None:
        tenant = await self._ledger.tenant(task.key)
        current_tenant.set(tenant.name)
        with self._store.signals.watch(growth_topic(tenant.id)) as grown:
            while True:
                await self._store.clock.sleep(LINGER_SECONDS)
                size = self._ledger.known_size(tenant)
                places = await self._store.read(lambda tx: [_place_of(it, tenant, tx) for it in self._views.values()])
                # Together, so that SQLite commits them as one group and a view that fails holds up no other.
                folds = [self._advance(place, tenant, size, task) for place in places]
                for failure in filter(None, await asyncio.gather(*folds, return_exceptions=True)):
                    raise failure
                while self._ledger.known_size(tenant) == size:
                    grown.clear()
                    await grown.wait()

    async def _advance(self, place: _Place, tenant: Tenant, size: int, task: LeasedTask | None = None) -> None:
        view, seq, repaired = place
        for seqs in repaired:
            await self._store.write(partial(_fold_late, view, tenant, seqs))
        while seq < size:
            seq = await self._fold_next(view, tenant, seq, task)

    async def _fold_next(self, view: View, tenant: Tenant, seq: int, task: LeasedTask | None) -> int:
        records, reached = await self._ledger.read(tenant, seq + 1, BATCH_SIZE)
        wanted = _wanted(view, records)

        def fold(tx: Transaction) -> int:
            if task:
                task.check(tx)
            _lock_views(tx, tenant)
            if (stored := read_cursor(tx, tenant, f"view/{view.name}")) != seq:
                return stored  # a query, perhaps on another server, got here first
            if wanted:
                view.apply(tx, tenant, wanted)
            if len(records) < reached - seq:
                _note_skipped(tx, tenant, view, set(range(seq + 1, reached + 1)) - {each.seq for each in records})
            save_cursor(tx, tenant, f"view/{view.name}", reached)
            return reached

        return await self._store.write(fold, seconds=LONG_DEADLINE_SECONDS)


def _wanted(view: View, records: Iterable[Record]) -> list[Record]:
    types = view.types
    return [record for record in records if record.header.event_type in types and record.payload]


def _note_skipped(tx: Transaction, tenant: Tenant, view: View, seqs: set[int]) -> None:
    tx.insert_rows(skipped_records, [(tenant.id, view.name, first, last) for first, last in as_ranges(seqs)])


def _place_of(view: View, tenant: Tenant, tx: Transaction) -> _Place:
    return _Place(view, read_cursor(tx, tenant, f"view/{view.name}"), _skipped_and_repaired(tx, tenant, view))


def _skipped_and_repaired(tx: Transaction, tenant: Tenant, view: View) -> list[SeqRange]:
    """The ranges that the view has skipped, and that are not wholly known to be damaged."""
    skipped = tx.rows(_SKIPPED, {"tenant": tenant.id, "reader": view.name})
    damaged = Ranges(read_damage(tx, tenant).records if skipped else ())
    return [(first, last) for first, last in skipped if damaged.take(first, last) != [(first, last)]]


def _fold_late(view: View, tenant: Tenant, skipped: SeqRange, tx: Transaction) -> None:
    _lock_views(tx, tenant)
    first, last = skipped
    row = sa.delete(skipped_records).filter_by(tenant_id=tenant.id, reader=view.name, first_seq=first, last_seq=last)
    if tx.execute(row).rowcount:
        seqs = range(first, last + 1)
        sound = records_at(tx, tenant, seqs)
        if wanted := _wanted(view, (sound[seq] for seq in sorted(sound))):
            view.apply(tx, tenant, wanted)
        _note_skipped(tx, tenant, view, set(seqs) - sound.keys())


def _lock_views(tx: Transaction, tenant: Tenant) -> None:
    tx.lock(f"views/{tenant.id}")
