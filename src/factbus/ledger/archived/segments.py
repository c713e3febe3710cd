"""The list of a log's segments."""

from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from factbus.ledger.archived.tables import archive_places, archive_segments
from factbus.ledger.tenants import Tenant
from factbus.store.transaction import Transaction

_segment = archive_segments.c

_OURS = _segment.tenant_id == sa.bindparam("tenant")
_SEGMENTS = sa.select(*_segment["first_seq", "last_seq", "path", "size"]).where(_OURS).order_by(_segment.last_seq)
_HOLDING = _SEGMENTS.where(_segment.last_seq >= sa.bindparam("seq")).limit(1)
_THROUGH = (
    sa.select(_segment.last_seq).where(_OURS, _segment.size.is_not(None)).order_by(_segment.last_seq.desc()).limit(1)
)


class ListedSegment(NamedTuple):
    """`size` is None until its file has been written. Until then, its records are not archived."""

    first_seq: int
    last_seq: int
    path: str
    size: int | None

    @property
    def seqs(self) -> range:
        return range(self.first_seq, self.last_seq + 1)


def place_in_use(tx: Transaction) -> str | None:
    """Where this database's segments were last seen, if it has any."""
    return last_place(tx) if tx.row(sa.select(archive_segments.c.path).limit(1)) else None


def last_place(tx: Transaction) -> str | None:
    place: str | None = tx.scalar(sa.select(archive_places.c.place))
    return place


def archived_through(tx: Transaction, tenant: Tenant) -> int:
    """The last record that is archived, as are all before it."""
    return tx.scalar(_THROUGH, {"tenant": tenant.id}) or 0


def all_segments(tx: Transaction, tenant: Tenant) -> list[ListedSegment]:
    return [ListedSegment(*row) for row in tx.rows(_SEGMENTS, {"tenant": tenant.id})]


def pending_segments(tx: Transaction, tenant: Tenant) -> list[ListedSegment]:
    return [ListedSegment(*row) for row in tx.rows(_SEGMENTS.filter_by(is_pending=True), {"tenant": tenant.id})]


def pending_segment(tx: Transaction, tenant: Tenant, last_seq: int) -> ListedSegment | None:
    row = tx.row(_SEGMENTS.filter_by(is_pending=True, last_seq=last_seq), {"tenant": tenant.id})
    return ListedSegment(*row) if row else None


def segments_holding(tx: Transaction, tenant: Tenant, seqs: Collection[int]) -> dict[int, ListedSegment]:
    """For those of the records that are archived."""
    found, segment = {}, None
    for seq in sorted(seqs):
        if segment is None or seq > segment.last_seq:
            row = tx.row(_HOLDING, {"tenant": tenant.id, "seq": seq})
            if row is None or row.size is None:
                break
            segment = ListedSegment(*row)
        if seq >= segment.first_seq:
            found[seq] = segment
    return found


def mark_pending(tx: Transaction, tenant: Tenant, segments: Collection[ListedSegment]) -> None:
    """Have their files written again."""
    for segment in segments:
        update_segment(tx, tenant, segment, is_pending=True)


def update_segment(tx: Transaction, tenant: Tenant, segment: ListedSegment, **values: object) -> None:
    tx.execute(sa.update(archive_segments).filter_by(tenant_id=tenant.id, last_seq=segment.last_seq).values(**values))
