"""Archived records in the shape of the `records` table's rows, so that they are checked as those are."""

from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from factbus.ledger.archived.segments import segments_holding
from factbus.ledger.archived.summaries import bits_by_section, describe, select_kinds
from factbus.ledger.damage import SECTION_SIZE, section_of
from factbus.ledger.selection import Selection
from factbus.ledger.tenants import Tenant
from factbus.store.columns import to_micros
from factbus.store.fetching import NotFetchedError
from factbus.store.transaction import Transaction

# What one scan may fetch.
_MAX_SECTIONS = 128
_MAX_BYTES = 8 * 2**20

UNREADABLE = b""
"""In place of the header of a record that its file does not give."""


class RowKey(NamedTuple):
    """In `tx.fetched`, its value is the record's position, header, salt, payload and extensions, or None."""

    path: str
    seq: int


class _Timed(msgspec.Struct, gc=False):
    event_time: datetime


_decode_time = msgspec.json.Decoder(_Timed).decode


def fetch_ahead(tx: Transaction, tenant: Tenant, seqs: Collection[int]) -> None:
    """For work that will read these a few at a time. It is then run again once, and not once for each."""
    _fetched(tx, tenant, seqs)


def archived_headers(tx: Transaction, tenant: Tenant, seqs: Collection[int]) -> dict[int, bytes]:
    return {seq: row[1] for seq, row in _fetched(tx, tenant, seqs).items() if row}


def archived_rows(tx: Transaction, tenant: Tenant, seqs: Collection[int]) -> dict[int, tuple[Any, ...]]:
    """Those of the records that are archived."""
    if not (fetched := _fetched(tx, tenant, seqs)):
        return {}
    described, rows = describe(tx, tenant, fetched), {}
    for seq, row in fetched.items():
        type, source, has_payload = described.get(seq) or ("", "", True)
        _, header, *content = row or (seq, UNREADABLE, None, None, None)
        rows[seq] = seq, header, *(content if has_payload else (None, None, None)), type, source, _time_in(header)
    return rows


def select_archived(
    tx: Transaction,
    tenant: Tenant,
    first: int,
    last: int,
    *,
    limit: int,
    selection: Selection,
    among: Collection[int] | None = None,
) -> tuple[list[int], int]:
    """The positions from `first` towards `last` that may be selected, and the last that was looked at.

    Summaries give only bounds for times, so the caller checks those.
    """
    low, high = sorted((first, last))
    wanted = None if among is None else bits_by_section(seq for seq in among if low <= seq <= high)
    if wanted == {}:
        return [], last
    ends = (min(wanted), max(wanted)) if wanted else (section_of(low), section_of(high))
    start, end = (section * SECTION_SIZE + 1 for section in sorted(ends, reverse=last < first))
    found: list[int] = []
    certain = size = sections = 0
    for kinds in select_kinds(tx, tenant, start, end, selection):
        own = {
            seq: (is_within, kind.record_bytes)
            for kind in kinds
            for is_within in [kind.is_within(selection)]
            for seq in kind.seqs(wanted.get(kind.section, 0) if wanted else -1)
            if low <= seq <= high
        }
        for seq in sorted(own, reverse=last < first):
            found.append(seq)
            certain, size = certain + own[seq][0], size + own[seq][1]
            if certain == limit or size >= _MAX_BYTES:
                return found, seq
        if (sections := sections + bool(own)) == _MAX_SECTIONS:
            return found, found[-1]
    return found, last


def _fetched(tx: Transaction, tenant: Tenant, seqs: Collection[int]) -> dict[int, Any]:
    keys = [RowKey(segment.path, seq) for seq, segment in segments_holding(tx, tenant, seqs).items()]
    if missing := [key for key in keys if key not in tx.fetched]:
        raise NotFetchedError(missing)
    return {key.seq: tx.fetched[key] for key in keys}


def _time_in(header: bytes) -> int | None:
    try:
        return to_micros(_decode_time(header).event_time)
    except (ValueError, TypeError):
        return None
