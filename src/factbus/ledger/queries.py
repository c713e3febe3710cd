"""Reading records back from the database. Damaged ones are left out, and reported."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa
from msgspec import Struct

from factbus.events.record import Record
from factbus.ledger.checking import ROWS, sound_records
from factbus.ledger.damage import report_damage
from factbus.ledger.id_index import find_sealed
from factbus.ledger.proven_tree import KEYS_PER_QUERY, ProvenTree
from factbus.ledger.tables import records
from factbus.ledger.tenants import Tenant
from factbus.ledger.tree import read_head
from factbus.store.transaction import Transaction

MAX_BATCH_BYTES = 8 * 2**20
MAX_SCAN = 100_000


class Selection(Struct, frozen=True, kw_only=True):
    """Which records are wanted. A type ending in `*` is a prefix, and `until` is exclusive."""

    types: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    since: datetime | None = None
    until: datetime | None = None

    @property
    def is_one_type(self) -> bool:
        return len(self.types) == 1 and self == Selection(types=(self.types[0].removesuffix("*"),))


EVERYTHING = Selection()


class Scan(NamedTuple):
    """What was found, and the last position that was looked at."""

    records: list[Record]
    reached: int


def scan(
    tx: Transaction,
    tenant: Tenant,
    first: int,
    last: int,
    *,
    limit: int,
    selection: Selection = EVERYTHING,
    among: Collection[int] | None = None,
) -> Scan:
    """Read from `first` towards `last` (backwards if that is lower), for a bounded amount of work and memory.

    `among` is for a caller that has already selected the positions, and replaces `selection`.
    """
    return scan_with_damage(tx, tenant, first, last, limit=limit, selection=selection, among=among)[0]


def scan_with_damage(
    tx: Transaction,
    tenant: Tenant,
    first: int,
    last: int,
    *,
    limit: int,
    selection: Selection = EVERYTHING,
    among: Collection[int] | None = None,
) -> tuple[Scan, list[int]]:
    """Like `scan`, with the positions of the damaged records that it passed."""
    backwards, tree = last < first, ProvenTree(tx, tenant)
    if not selection.is_one_type:  # which the index finds at any distance
        last = max(last, first - MAX_SCAN) if backwards else min(last, first + MAX_SCAN)
    passed = range(max(min(first, last), 1), min(max(first, last), tree.size) + 1)
    within = records.c.seq.between(passed.start, passed.stop - 1), *conditions_of(selection)
    query = ROWS.where(records.c.tenant_id == tenant.id, *(within if among is None else [records.c.seq.in_(among)]))
    rows, size = [], 0
    with tx.execute(query.order_by(records.c.seq.desc() if backwards else records.c.seq).limit(limit)) as found:
        for row in found:
            rows.append(row)
            size += _weight(row[1], row[3], row[4])
            if len(rows) == limit or size >= MAX_BATCH_BYTES:
                last = row[0]
                break
    sound = sound_records(tx, tenant, tree, rows)
    passed = range(max(min(first, last), 1), min(max(first, last), tree.size) + 1)
    reads_all = selection == EVERYTHING and among is None
    damaged = [seq for seq in (passed if reads_all else (row[0] for row in rows)) if seq not in sound]
    report_damage(tx, tenant, damaged)
    return Scan(list(sound.values()), last), damaged


def count(tx: Transaction, tenant: Tenant, first: int, last: int, selection: Selection) -> tuple[int, int | None]:
    """How many records of that range are selected, and where the first of them is."""
    within = records.c.tenant_id == tenant.id, records.c.seq.between(first, last), *conditions_of(selection)
    found, earliest = tx.rows(sa.select(sa.func.count(), sa.func.min(records.c.seq)).where(*within))[0]
    return found, earliest


def records_at(tx: Transaction, tenant: Tenant, seqs: Collection[int]) -> dict[int, Record]:
    """Those that are sound, so look them up with `get`."""
    if not seqs:
        return {}
    tree, wanted = ProvenTree(tx, tenant), list(seqs)
    sound: dict[int, Record] = {}
    for start in range(0, len(wanted), KEYS_PER_QUERY):
        part = records.c.seq.in_(wanted[start : start + KEYS_PER_QUERY])
        sound |= sound_records(tx, tenant, tree, tx.rows(ROWS.where(records.c.tenant_id == tenant.id, part)))
    report_damage(tx, tenant, (seq for seq in wanted if seq not in sound and 1 <= seq <= tree.size))
    return sound


def find_record(tx: Transaction, tenant: Tenant, event_id: str) -> Record | None:
    sealed = find_sealed(tx, tenant, [event_id]).get(event_id)
    return records_at(tx, tenant, [sealed.seq]).get(sealed.seq) if sealed else None


def arrival_time(tx: Transaction, tenant: Tenant, seq: int) -> datetime | None:
    """When this record arrived or, if it is damaged, the next sound one. None if there is none."""
    size, limit = read_head(tx, tenant).size, 1
    while seq <= size:
        found, reached = scan(tx, tenant, seq, size, limit=limit)
        if found:
            return found[0].header.observed_at
        seq, limit = reached + 1, min(2 * limit, 1000)
    return None


def weight(record: Record) -> int:
    """Roughly the bytes that the record takes in memory."""
    return _weight(record.header_bytes, record.payload, record.extensions)


def _weight(header: bytes, payload: bytes | None, extensions: bytes | None) -> int:
    return 3 * len(header) + len(payload or b"") + len(extensions or b"")


def conditions_of(selection: Selection) -> list[sa.ColumnElement[bool]]:
    conditions = []
    if selection.types:
        names = [name for name in selection.types if not name.endswith("*")]
        prefixes = [name[:-1] for name in selection.types if name.endswith("*")]
        matches = [records.c.type.startswith(prefix, autoescape=True) for prefix in prefixes]
        conditions.append(sa.or_(records.c.type.in_(names), *matches))
    if selection.sources:
        conditions.append(records.c.source.in_(selection.sources))
    if selection.since:
        conditions.append(records.c.event_time >= selection.since)
    if selection.until:
        conditions.append(records.c.event_time < selection.until)
    return conditions
