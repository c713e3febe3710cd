"""Checking rows as they are read back. A row is sound when:

- its header is the one that the tree proves for its position;
- its payload and extensions have the salted hashes that the header seals, or are gone and a `ledger.redacted` says so;
- the columns that repeat the header for queries agree with it.
"""

from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
import sqlalchemy as sa

from factbus.events.payloads.built_in import LedgerRedacted
from factbus.events.record import Record, decode_header, salted_hash
from factbus.ledger.damage import report_damage
from factbus.ledger.proven_tree import ProvenTree
from factbus.ledger.rows import ROWS
from factbus.ledger.tables import records
from factbus.ledger.tenants import Tenant
from factbus.proofs.ranges import Ranges
from factbus.store.columns import to_micros
from factbus.store.transaction import Transaction

_REDACTED = "ledger.redacted"
_SALT_BYTES = 16


@dataclass
class _Removals:
    """The payloads that `ledger.redacted` records account for, up to the one at `reached`."""

    ranges: Ranges = field(default_factory=Ranges)
    reached: int = 0
    lock: Lock = field(default_factory=Lock)


# A log under retention gains such records all the time, and reading them all for each query would be slow.
_removals: WeakKeyDictionary[sa.Engine, dict[int, _Removals]] = WeakKeyDictionary()


def sound_records(
    tx: Transaction, tenant: Tenant, tree: ProvenTree, rows: Sequence[Sequence[Any]]
) -> dict[int, Record]:
    """The records of those `ROWS` that are sound, in the same order. The others are reported."""
    headers = {row[0]: row[1] for row in rows if 1 <= row[0] <= tree.size}
    wrong = tree.wrong_headers(headers)
    proven = headers.keys() - wrong
    sound = {row[0]: record for row in rows if row[0] in proven and (record := _intact(row))}
    for seq in _unexplained(tx, tenant, [seq for seq, record in sound.items() if record.payload is None]):
        del sound[seq]
    if wrong or len(sound) < len(rows):
        report_damage(tx, tenant, wrong.union(row[0] for row in rows if row[0] not in sound))
    return sound


def _intact(row: Sequence[Any]) -> Record | None:
    """The record, if the row agrees with its own header."""
    seq, header_bytes, salt, payload, extensions, type, source, micros = row
    try:
        header = decode_header(header_bytes)
    except (msgspec.DecodeError, ValueError):
        return None
    repeated = header.sequence, header.event_type, header.source.service, to_micros(header.event_time)
    if repeated != (seq, type, source, micros):
        return None
    if payload is None:
        is_intact = salt is None and extensions is None and type != _REDACTED
    else:
        sealed = header.integrity
        is_intact = (
            len(salt or b"") == _SALT_BYTES  # or bytes could move between it and the payload
            and salted_hash(salt, payload) == sealed.payload_hash
            and (None if extensions is None else salted_hash(salt, extensions)) == sealed.extensions_hash
        )
    return Record(header, header_bytes, salt, payload, extensions) if is_intact else None


def _unexplained(tx: Transaction, tenant: Tenant, seqs: list[int]) -> list[int]:
    """Those of these records without payloads that no `ledger.redacted` accounts for."""
    if not seqs:
        return []
    known = _removals.setdefault(tx.connection.engine, {}).setdefault(tenant.id, _Removals())
    with known.lock:
        if any(seq not in known.ranges for seq in seqs):
            _read_removals(tx, tenant, known)
        seqs = [seq for seq in seqs if seq not in known.ranges]
    if not seqs:
        return []
    afresh = _Removals(reached=min(seqs))  # The record that explains them may have been repaired since it was passed.
    _read_removals(tx, tenant, afresh)
    return [seq for seq in seqs if seq not in afresh.ranges]


def _read_removals(tx: Transaction, tenant: Tenant, removals: _Removals) -> None:
    for record, notice in redactions_after(tx, tenant, removals.reached):
        for first, last in notice.ranges:
            removals.ranges.add(first, min(last, record.seq - 1))
        removals.reached = record.seq


def redactions_after(tx: Transaction, tenant: Tenant, seq: int) -> Generator[tuple[Record, LedgerRedacted]]:
    """The intact `ledger.redacted` records, whose rows stay in the database when they are archived."""
    later = records.c.tenant_id == tenant.id, records.c.type == _REDACTED, records.c.seq > seq
    with tx.execute(ROWS.where(*later).order_by(records.c.seq)) as rows:
        for record in filter(None, map(_intact, rows)):
            with suppress(msgspec.DecodeError):
                yield record, msgspec.json.decode(record.payload or b"", type=LedgerRedacted)
