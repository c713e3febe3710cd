"""Folding the log into the index.

The index says only what the log's payloads still say. When one expires or is erased its rows go, and a name stays
only if another record gives it.
"""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from functools import cache, partial
from itertools import groupby

import sqlalchemy as sa

from factbus.events.catalog import read_permission
from factbus.events.record import Record
from factbus.events.subjects import EventSubject, subjects_of
from factbus.ledger.index.lookups import latest_of_each_sort
from factbus.ledger.index.tables import (
    BLOCK_SIZE,
    DAY_MICROS,
    MAX_TERM_LENGTH,
    SEGMENT_SIZE,
    VIEW_NAME,
    block_times,
    search_term,
    subject_hash,
    subject_names,
    subject_records,
)
from factbus.ledger.queries import records_at
from factbus.ledger.tenants import Tenant
from factbus.ledger.view_retention import removed_by
from factbus.store.columns import to_micros
from factbus.store.transaction import Transaction

_WIDEN = "(tenant_id, day, block) DO UPDATE SET " + ", ".join(
    f"{name} = CASE WHEN excluded.{name} {beats} block_times.{name} THEN excluded.{name} ELSE block_times.{name} END"
    for name, beats in (("earliest", "<"), ("latest", ">"))
)


class _EveryType:
    def __contains__(self, type: object) -> bool:
        return True


class SearchIndex:
    name = VIEW_NAME
    types = _EveryType()

    def apply(self, tx: Transaction, tenant: Tenant, records: list[Record]) -> None:
        _add_subjects(tx, tenant, records)
        tx.insert_rows(block_times, list(_block_rows(tenant, records)), on_conflict=_WIDEN)
        for seqs in removed_by(records):
            _remove(tx, tenant, seqs)

    def reset(self, tx: Transaction, tenant: Tenant) -> None:
        for table in (subject_records, subject_names, block_times):
            tx.execute(sa.delete(table).filter_by(tenant_id=tenant.id))


def _add_subjects(tx: Transaction, tenant: Tenant, records: list[Record]) -> None:
    seqs_of: defaultdict[tuple[EventSubject, str], list[int]] = defaultdict(list)
    for record in records:
        seq, permission = record.header.sequence, read_permission(record.header.event_type)
        for subject in subjects_of(record):
            seqs_of[subject, permission].append(seq)
    hash_of = cache(partial(subject_hash, tenant))
    by_hash: defaultdict[int, set[int]] = defaultdict(set)
    names = []
    for (subject, permission), seqs in seqs_of.items():
        hash = hash_of(subject.kind, subject.id)
        by_hash[hash].update(seqs)
        for term in filter(None, map(search_term, subject.names)):
            names.append((tenant.id, term[:MAX_TERM_LENGTH], hash, permission, seqs[-1]))
    # In the order of the table's key, in which a database inserts fastest.
    rows = [(tenant.id, seq // SEGMENT_SIZE, hash, seq) for hash in sorted(by_hash) for seq in sorted(by_hash[hash])]
    tx.insert_rows(subject_records, rows, on_conflict="DO NOTHING")
    # A known name is left alone, so that meeting it again writes nothing.
    tx.insert_rows(subject_names, names, on_conflict="DO NOTHING")


def _block_rows(tenant: Tenant, records: list[Record]) -> Iterator[tuple[int, ...]]:
    for block, own in groupby(records, lambda record: record.header.sequence // BLOCK_SIZE):
        for _, same_day in groupby(sorted([record.header.event_time for record in own]), datetime.toordinal):
            times = list(same_day)
            earliest, latest = to_micros(times[0]), to_micros(times[-1])
            yield tenant.id, earliest // DAY_MICROS, block, earliest, latest


def _remove(tx: Transaction, tenant: Tenant, seqs: list[int]) -> None:
    for segment, own in groupby(seqs, lambda seq: seq // SEGMENT_SIZE):
        rows = sa.delete(subject_records).filter_by(tenant_id=tenant.id, segment=segment)
        tx.execute(rows.where(subject_records.c.seq.in_(list(own))))
    names = sa.delete(subject_names).filter_by(tenant_id=tenant.id).where(subject_names.c.seq.in_(seqs))
    if unnamed := set(tx.scalars(names.returning(subject_names.c.subject))):
        # From the latest records, which will be the last to expire.
        _add_subjects(tx, tenant, list(records_at(tx, tenant, latest_of_each_sort(tx, tenant, unnamed)).values()))
