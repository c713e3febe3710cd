"""The ledger as its writers and followers see it."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from functools import partial
from itertools import takewhile
from typing import TypeVar

import sqlalchemy as sa
import structlog

from factbus.errors import UnavailableError
from factbus.events.record import Draft, Record
from factbus.ledger.append import AppendOutcome, AppendStep, append
from factbus.ledger.change import Change
from factbus.ledger.group_commit import GroupCommit
from factbus.ledger.queries import Scan, scan, weight
from factbus.ledger.tables import heads
from factbus.ledger.tenants import Tenant, find_tenant
from factbus.ledger.tree import read_head
from factbus.store.edits import ALL_TENANTS, count_redaction, read_redactions
from factbus.store.sharing import working_for
from factbus.store.store import Store
from factbus.store.transaction import Transaction

T = TypeVar("T")

BATCH_SIZE = 1000

_GREW = "ledger/grew"
REDACTED = "ledger/redacted"

MAX_RECENT_BYTES = 32 * 2**20

log = structlog.get_logger()


class GoneBackError(UnavailableError):
    code = "ledger_gone_back"
    hint = "Restart every server."


def growth_topic(tenant_id: int) -> str:
    """The signal that is sent whenever this tenant's log grows."""
    return f"ledger/{tenant_id}"


class Ledger:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.steps: list[AppendStep] = []
        self.appends_despite_halt = False  # only before serving, to repeat the revocations that a restore undid
        self.has_gone_back = False  # PostgreSQL has lost records that this server knew of
        self._tail = RecentRecords()
        self._sizes: dict[int, int] = {}
        self._redactions: Counter[int] = Counter()  # those heard of, by tenant
        self._stored_redactions: dict[int, int] = {}  # as last read from the database
        self._fetches: dict[tuple[int, int, int], asyncio.Task[tuple[Scan, int]]] = {}
        self._group_commit = GroupCommit(self._commit)
        store.signals.listen(_GREW, lambda detail: self._note_size(*map(int, detail.split())))
        store.signals.listen(REDACTED, lambda detail: self._forget(int(detail)))

    @property
    def redactions(self) -> int:
        """Changes whenever records that were read earlier may since have lost their payloads."""
        return self._redactions.total()

    def redactions_of(self, tenant: Tenant) -> int:
        """As `redactions`, for one tenant's records."""
        return self._redactions[tenant.id] + self._redactions[ALL_TENANTS]

    async def tenant(self, id_or_name: int | str) -> Tenant:
        return await self.store.read(lambda tx: find_tenant(tx, self.store.vault, id_or_name))

    def append(self, tenant: Tenant, drafts: Sequence[Draft]) -> Awaitable[list[AppendOutcome]]:
        """Seal the drafts in the next group commit. Their outcomes arrive once it is on disk."""
        return self._group_commit.submit(tenant, drafts)

    async def change(self, tenant: Tenant, work: Callable[[Change], T], *, by: str | None = None) -> T:
        """Run the function as one change to the tenant, made by the token with this id."""
        with working_for(tenant.name):
            return await self.store.write(lambda tx: work(self.begin(tx, tenant, by=by)))

    def begin(self, tx: Transaction, tenant: Tenant, *, by: str | None = None) -> Change:
        """Turn a write that is under way into a change."""
        if tx.is_postgres:
            read_head(tx, tenant, lock=True)
        return Change(tx, tenant, by, partial(self._append_in, tx, tenant))

    def note_redaction(self, tx: Transaction, tenant_id: int = ALL_TENANTS) -> None:
        """Call when removing payloads, so that no server goes on serving them from memory."""
        count_redaction(tx, tenant_id)
        tx.signal(REDACTED, str(tenant_id))

    async def size(self, tenant: Tenant) -> int:
        """How many records the log has, counting everything that any server accepted before this call."""
        if self.store.is_shared:
            self._note_size(tenant.id, await self.store.read(lambda tx: read_head(tx, tenant).size))
        return self.known_size(tenant)

    def known_size(self, tenant: Tenant) -> int:
        """The size as last heard, at no cost. It can trail another server by a moment."""
        return self._sizes.get(tenant.id, 0)

    async def read(self, tenant: Tenant, from_seq: int, limit: int = BATCH_SIZE) -> Scan:
        """The next records for a follower, less any that are damaged. It reaches `from_seq` if the log is known to."""
        self._require_current_memory()
        key = tenant.id, from_seq, limit
        while from_seq <= self.known_size(tenant):
            if records := self._tail.read(tenant.id, from_seq, limit):
                return Scan(records, records[-1].seq)
            if key not in self._fetches:  # followers tend to want the same records at the same moment
                self._fetches[key] = asyncio.create_task(self._fetch(tenant, from_seq, limit))
                # If every follower has gone by the time it fails, asyncio would log an outage as an error.
                self._fetches[key].add_done_callback(lambda fetch: fetch.cancelled() or fetch.exception())
            found, redactions = await asyncio.shield(self._fetches[key])
            if redactions == self.redactions_of(tenant):  # or it may hold a payload that has since been erased
                return found
        return Scan([], from_seq - 1)

    async def query(self, work: Callable[[Transaction], T]) -> T:
        """Like `Store.read`, for work that returns payloads. It runs again if any was removed meanwhile."""
        while True:
            redactions = self.redactions
            result = await self.store.read(work)
            if redactions == self.redactions:
                return result

    async def follow(self, tenant: Tenant, from_seq: int, limit: int = BATCH_SIZE) -> AsyncGenerator[Scan]:
        """Every sound record from there on, in batches, for ever."""
        with self.store.signals.watch(growth_topic(tenant.id)) as grown:
            while True:
                grown.clear()
                batch = await self.read(tenant, from_seq, limit)
                if batch.reached >= from_seq:
                    from_seq = batch.reached + 1
                    yield batch
                    await asyncio.sleep(0)  # a backlog served from memory would otherwise starve the loop
                else:
                    await grown.wait()

    async def load_sizes(self) -> None:
        known = dict(self._sizes)
        for tenant_id, size in await self.store.read(lambda tx: tx.rows(sa.select(heads.c.tenant_id, heads.c.size))):
            self._notice_loss(size, known.get(tenant_id, 0))
            self._note_size(tenant_id, size)

    async def keep_up_with_other_servers(self) -> None:
        """Reload the redactions and the sizes at each periodic wake-up, in case a signal was lost."""
        with self.store.signals.watch(REDACTED) as woken:
            while True:
                await woken.wait()
                woken.clear()
                stored = await self.store.read(read_redactions)
                for tenant_id, _ in stored.items() - self._stored_redactions.items():
                    self._forget(tenant_id)
                self._stored_redactions = stored
                await self.load_sizes()

    async def _commit(self, tenant: Tenant, drafts: list[Draft]) -> list[AppendOutcome]:
        with working_for(tenant.name):
            return await self.store.write(lambda tx: self._append_in(tx, tenant, drafts))

    def _append_in(self, tx: Transaction, tenant: Tenant, drafts: Sequence[Draft]) -> list[AppendOutcome]:
        known = self.known_size(tenant)
        outcomes, added = append(tx, tenant, drafts, self.steps, despite_halt=self.appends_despite_halt)
        if added:
            self._notice_loss(added[0].seq - 1, known)
            self._require_current_memory()
            tx.after_commit(partial(self._remember, tenant, added, self.redactions_of(tenant)))
            tx.signal(_GREW, f"{tenant.id} {added[-1].seq}")
        return outcomes

    async def _fetch(self, tenant: Tenant, from_seq: int, limit: int) -> tuple[Scan, int]:
        """Also returns the count of redactions from before the read."""
        size, redactions = self.known_size(tenant), self.redactions_of(tenant)
        try:
            with working_for(tenant.name):
                found = await self.store.read(lambda tx: scan(tx, tenant, from_seq, size, limit=limit))
        finally:  # Not in a callback: until that ran, `read` could loop on the finished task without ever yielding.
            del self._fetches[tenant.id, from_seq, limit]
        if len(found.records) == size - from_seq + 1:
            self._remember(tenant, found.records, redactions)
        return found, redactions

    def _remember(self, tenant: Tenant, records: list[Record], redactions: int) -> None:
        if redactions == self.redactions_of(tenant):
            self._tail.add(tenant.id, records)

    def _notice_loss(self, stored_size: int, known_before: int) -> None:
        if stored_size < known_before and self.store.is_shared and not self.has_gone_back:
            self.has_gone_back = True
            log.error("ledger_gone_back", stored=stored_size, known=known_before, hint=GoneBackError.hint)

    def _require_current_memory(self) -> None:
        """Followers' positions and the recent records are of a history that is gone, whose numbers will be reused."""
        if self.has_gone_back:
            raise GoneBackError("The database has lost accepted events, as in a failover to a standby that was behind.")

    def _note_size(self, tenant_id: int, size: int) -> None:
        if size > self._sizes.get(tenant_id, 0):
            self._sizes[tenant_id] = size
            self.store.signals.ring(growth_topic(tenant_id))

    def _forget(self, tenant_id: int) -> None:
        self._redactions[tenant_id] += 1
        self._tail.forget(tenant_id)


class RecentRecords:
    """The newest records, kept in memory so that following the log costs no query. Whoever has most makes room."""

    def __init__(self) -> None:
        self._by_seq: dict[int, dict[int, Record]] = defaultdict(dict)
        self._batches: dict[int, deque[tuple[range, int]]] = defaultdict(deque)
        self._bytes: Counter[int] = Counter()

    def add(self, tenant_id: int, records: list[Record]) -> None:
        """Remember a run of consecutive records."""
        seqs, size = range(records[0].seq, records[-1].seq + 1), sum(map(weight, records))
        self._by_seq[tenant_id].update(zip(seqs, records, strict=True))
        self._batches[tenant_id].append((seqs, size))
        self._bytes[tenant_id] += size
        while self._bytes.total() > MAX_RECENT_BYTES:
            [(largest, _)] = self._bytes.most_common(1)
            seqs, size = self._batches[largest].popleft()
            self._bytes[largest] -= size
            kept = self._by_seq[largest]
            for seq in seqs:
                kept.pop(seq, None)

    def read(self, tenant_id: int, from_seq: int, limit: int) -> list[Record]:
        """The unbroken run that starts there, which may be empty."""
        kept = self._by_seq[tenant_id]
        return list(map(kept.__getitem__, takewhile(kept.__contains__, range(from_seq, from_seq + limit))))

    def forget(self, tenant_id: int) -> None:
        for each in list(self._batches) if tenant_id == ALL_TENANTS else [tenant_id]:
            self._by_seq[each].clear()
            self._batches[each].clear()
            self._bytes[each] = 0
