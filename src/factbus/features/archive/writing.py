"""Writing a pending segment, for the first time or again. Any server may do it, and a crash at any step loses nothing.

1. Note the file's version.
2. Read the records through the ledger, which checks them and leaves out removed payloads.
3. Encode them, decode that again, and check it against the tree.
4. Replace the file, if it is still that version. So a slow server never brings back what another has removed.
5. Read the file back, and compare it.
6. Count the records as archived.
7. Delete their rows, a few at a time.
8. The segment stops being pending, unless it has lost more payloads since step 2.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from io import BytesIO
from typing import Any

import sqlalchemy as sa

from factbus.events.record import Record
from factbus.features.archive.marker import confirm_place
from factbus.features.archive.places import Place, PlaceError
from factbus.features.archive.proving import prove_segment
from factbus.ledger.archived.segments import ListedSegment, archived_through, segments_holding, update_segment
from factbus.ledger.archived.summaries import Summary, add_summaries, removed_payloads, summarise
from factbus.ledger.change import Change
from factbus.ledger.damage import SECTION_SIZE, LedgerDamagedError, as_ranges, section_of
from factbus.ledger.log import Ledger
from factbus.ledger.queries import scan_with_damage
from factbus.ledger.signing.checkpoints import Checkpoints
from factbus.ledger.tables import records
from factbus.ledger.tenants import Tenant
from factbus.ledger.tree import LOWEST_STORED_LEVEL, read_head
from factbus.proofs.ranges import ranges_text
from factbus.proofs.segments import parquet
from factbus.proofs.segments.layout import SegmentProof
from factbus.store.columns import as_stored
from factbus.store.transaction import Transaction

# Their rows stay as well. They are few and never change, and a server reads them before it can rely on the archive.
KEPT_IN_DATABASE = ("admin.recorded", "ledger.redacted")

_ROWS_PER_DELETE = 4096
_MAX_REPAIRED_ROWS = 200_000  # in one look
_UPLOADS = 3

Pause = Callable[[], Awaitable[None]]
"""Called after each step."""


@dataclass
class _Contents:
    groups: list[Any] = field(default_factory=list)
    summaries: list[Summary] = field(default_factory=list)
    without_payloads: set[int] = field(default_factory=set)


class SegmentWriter:
    def __init__(self, ledger: Ledger, checkpoints: Callable[[], Checkpoints], place: Place) -> None:
        self._ledger = ledger
        self._store = ledger.store
        self._checkpoints = checkpoints
        self._place = place

    async def write(self, tenant: Tenant, segment: ListedSegment, pause: Pause) -> None:
        """Raises `FileChangedError` if another server wrote it meanwhile."""
        version, contents = await self._place.version_of(segment.path), _Contents()
        if segment.size is not None:
            await self._ledger.change(tenant, partial(self._clear_repaired_rows, segment))
        for seqs in _sections_of(segment.seqs):
            await self._read_section(tenant, seqs, contents, is_new=segment.size is None)
            await pause()
        signed, removed = await self._checkpoints().sign(tenant), as_ranges(contents.without_payloads)
        proof = await self._store.read(lambda tx: prove_segment(tx, tenant, segment, removed, signed))
        content = await asyncio.to_thread(_encode, contents.groups, proof)
        contents.groups.clear()
        await self._upload(segment.path, content, version)
        await confirm_place(self._store, self._place)  # A mount may have gone meanwhile, and left a folder behind.
        await pause()
        spent = await self._ledger.change(
            tenant, partial(_count_as_archived, segment, len(content), contents.summaries)
        )
        for start in spent[::_ROWS_PER_DELETE]:
            seqs = range(start, min(start + _ROWS_PER_DELETE, spent.stop))
            await self._store.write(partial(_delete_rows, tenant, seqs))
            await pause()
        await self._ledger.change(tenant, partial(_finish, segment, contents.without_payloads))

    async def _read_section(self, tenant: Tenant, seqs: range, contents: _Contents, *, is_new: bool) -> None:
        found: list[Record] = []
        while len(found) < len(seqs):
            rest = partial(scan_with_damage, tenant=tenant, first=seqs[len(found)], last=seqs[-1], limit=len(seqs))
            scanned, damaged = await self._store.read(rest)
            if damaged:
                raise LedgerDamagedError(f"The log is damaged at {ranges_text(as_ranges(damaged))}.")
            found += scanned.records
        contents.without_payloads.update(record.seq for record in found if record.payload is None)
        contents.groups.append(await asyncio.to_thread(parquet.as_table, found))
        if is_new:
            fingerprints = await self._store.read(partial(_fingerprints, tenant, seqs))
            contents.summaries.append(await asyncio.to_thread(summarise, tenant, found, fingerprints))

    def _clear_repaired_rows(self, segment: ListedSegment, change: Change) -> None:
        """Rows that were put back from a backup may have payloads that have been removed since."""
        tx, tenant = change.tx, change.tenant
        whole = sa.select(records.c.seq).where(*_rows_of(tenant, segment.seqs), records.c.payload.is_not(None))
        if revived := removed_payloads(tx, tenant, segment.seqs).intersection(tx.scalars(whole)):
            for first, last in as_ranges(revived):
                rows = sa.update(records).where(*_rows_of(tenant, range(first, last + 1)))
                tx.execute(rows.values(salt=None, payload=None, extensions=None))
            self._ledger.note_redaction(tx, tenant.id)

    async def _upload(self, path: str, content: bytes, version: str | None) -> None:
        """It tries again at once, since after a rewrite that went wrong the only good copy is the one in memory."""
        for _ in range(_UPLOADS):
            version = await self._place.write(path, content, replacing=version)
            try:
                if (await self._place.read(path, version=version)).content == content:
                    return
            except FileNotFoundError:
                version = None
        raise PlaceError(f"{self._place.name}: {path} was not read back as it was written.")


def segments_with_rows(tx: Transaction, tenant: Tenant) -> set[ListedSegment]:
    """Those whose records have rows that writing them would delete, as they do after a repair."""
    old = records.c.seq.between(1, _start_of_block(archived_through(tx, tenant)) - 1)
    rows = sa.select(records.c.seq).filter_by(tenant_id=tenant.id).where(old, records.c.type.not_in(KEPT_IN_DATABASE))
    return set(segments_holding(tx, tenant, tx.scalars(rows.limit(_MAX_REPAIRED_ROWS))).values())


def _encode(groups: list[Any], proof: SegmentProof) -> bytes:
    parquet.write_segment(file := BytesIO(), groups, proof)
    content = file.getvalue()
    footer = parquet.SegmentFooter(content)

    def headers() -> Iterator[bytes]:
        for number, group in enumerate(groups):
            if (decoded := footer.read(content, number)).equals(group):
                yield from parquet.headers_in(decoded)

    if not footer.proof().covers(headers()):
        raise LedgerDamagedError(f"Records {proof.first_seq:,} to {proof.last_seq:,} do not lead to the tree's root.")
    return content


def _count_as_archived(segment: ListedSegment, size: int, summaries: list[Summary], change: Change) -> range:
    """Returns the records whose rows can go."""
    tx, tenant = change.tx, change.tenant
    if archived_through(tx, tenant) < segment.last_seq:
        removed = sa.select(records.c.seq).filter_by(payload=None).where(*_rows_of(tenant, segment.seqs))
        add_summaries(tx, tenant, summaries, set(tx.scalars(removed)))
    update_segment(tx, tenant, segment, size=size)
    # A record is proven with the rest of its block. The last block's rows stay, so recent records need no archive.
    first, stop = (_start_of_block(seq) for seq in (max(segment.first_seq - 1, 1), archived_through(tx, tenant)))
    return range(first, min(stop, segment.last_seq + 1))


def _delete_rows(tenant: Tenant, seqs: range, tx: Transaction) -> None:
    read_head(tx, tenant, lock=True)  # or this and a removal could each wait for the other's rows
    tx.execute(sa.delete(records).where(*_rows_of(tenant, seqs), records.c.type.not_in(KEPT_IN_DATABASE)))


def _finish(segment: ListedSegment, without_payloads: set[int], change: Change) -> None:
    removed = removed_payloads(change.tx, change.tenant, segment.seqs)
    update_segment(change.tx, change.tenant, segment, is_pending=not removed <= without_payloads, problem=None)


def _fingerprints(tenant: Tenant, seqs: range, tx: Transaction) -> dict[int, bytes]:
    found: Any = tx.rows(sa.select(records.c.seq, as_stored(records.c.fingerprint)).where(*_rows_of(tenant, seqs)))
    return dict(found)


def _rows_of(tenant: Tenant, seqs: range) -> list[sa.ColumnElement[bool]]:
    return [records.c.tenant_id == tenant.id, records.c.seq.between(seqs[0], seqs[-1])]


def _sections_of(seqs: range) -> Iterator[range]:
    for section in range(section_of(seqs[0]), section_of(seqs[-1]) + 1):
        yield range(max(section * SECTION_SIZE + 1, seqs.start), min((section + 1) * SECTION_SIZE + 1, seqs.stop))


def _start_of_block(seq: int) -> int:
    return ((seq - 1) >> LOWEST_STORED_LEVEL << LOWEST_STORED_LEVEL) + 1
