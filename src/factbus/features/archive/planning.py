"""Which records are due to be archived, and where the next segment ends."""

import secrets
from bisect import bisect_left
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import reduce
from operator import add

import sqlalchemy as sa

from factbus.events.record import decode_header
from factbus.ledger.archived.segments import ListedSegment
from factbus.ledger.archived.tables import archive_segments
from factbus.ledger.damage import SECTION_SIZE, LedgerDamagedError, section_of
from factbus.ledger.rows import stored_headers
from factbus.ledger.tables import records
from factbus.ledger.tenants import Tenant
from factbus.ledger.tree import read_head
from factbus.proofs.segments.layout import segment_path
from factbus.store.transaction import Transaction

MAX_SECTIONS = 32
MAX_BYTES = 32 * 2**20  # before compression. A segment is written in memory.

_CLOCK_ERROR = timedelta(hours=1)
_LENGTH = reduce(
    add, (sa.func.coalesce(sa.func.length(column), 0) for column in records.c["header", "payload", "extensions"])
)


def last_due(tx: Transaction, tenant: Tenant, after: int, cutoff: datetime) -> int:
    """The last record that arrived by the cutoff. Those up to `after` are known to have."""
    size = read_head(tx, tenant).size
    # A record that a wrong clock stamped with a time still to come must not hold back all those after it.
    return _last_with(
        tx, tenant, range(after + 1, size + 1), lambda time: time <= cutoff or time > tx.now + _CLOCK_ERROR
    )


def next_segment(tx: Transaction, tenant: Tenant, cutoff: datetime, *, patience: timedelta) -> ListedSegment | None:
    """One that could still grow is put off until its first record has been due for as long as `patience`."""
    first = planned_through(tx, tenant) + 1
    if (due := last_due(tx, tenant, first - 1, cutoff)) < first:
        return None
    if not (began := _arrival(tx, tenant, first)):  # which names the segment's folder
        raise LedgerDamagedError(f"The log of {tenant.name} is damaged at record {first:,}.")
    most = range(first, min(due, (section_of(first) + MAX_SECTIONS) * SECTION_SIZE) + 1)
    last = _last_that_fits(tx, tenant, first, _last_with(tx, tenant, most, lambda time: time.date() == began.date()))
    if last == due and cutoff - patience < began <= cutoff:
        return None
    return ListedSegment(first, last, segment_path(tenant.name, began.date(), first, secrets.token_hex(4)), None)


def add_segment(tx: Transaction, tenant: Tenant, segment: ListedSegment) -> None:
    """Call under the head's lock. It does nothing if another server has planned these records meanwhile."""
    if planned_through(tx, tenant) + 1 == segment.first_seq:
        tx.execute(sa.insert(archive_segments).values(tenant_id=tenant.id, is_pending=True, **segment._asdict()))


def planned_through(tx: Transaction, tenant: Tenant) -> int:
    return tx.scalar(sa.select(sa.func.max(archive_segments.c.last_seq)).filter_by(tenant_id=tenant.id)) or 0


def _last_with(tx: Transaction, tenant: Tenant, seqs: range, test: Callable[[datetime], bool]) -> int:
    """Arrival times rise, so it bisects. A damaged record passes, and is met when its segment is written."""

    def fails(seq: int) -> bool:
        time = _arrival(tx, tenant, seq)
        return time is not None and not test(time)

    return seqs.start - 1 + (0 if not seqs or fails(seqs[0]) else bisect_left(seqs, True, lo=1, key=fails))


def _last_that_fits(tx: Transaction, tenant: Tenant, first: int, last: int) -> int:
    ours, size = records.c.tenant_id == tenant.id, 0
    for start in range(first, last + 1, SECTION_SIZE):
        some = records.c.seq.between(start, min(start + SECTION_SIZE - 1, last))
        if size + (more := tx.scalar(sa.select(sa.func.sum(_LENGTH)).where(ours, some)) or 0) > MAX_BYTES:
            for seq, length in tx.rows(sa.select(records.c.seq, _LENGTH).where(ours, some).order_by(records.c.seq)):
                if (size := size + length) > MAX_BYTES:
                    return max(int(seq) - 1, first)
        size += more
    return last


def _arrival(tx: Transaction, tenant: Tenant, seq: int) -> datetime | None:
    try:
        return decode_header(stored_headers(tx, tenant, [seq]).get(seq, b"")).observed_at.astimezone(UTC)
    except ValueError:
        return None
