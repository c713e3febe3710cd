"""Finding an event by its id, through an index that stays cheap to write as the log grows.

Ids are random, so each one dirties another page of a large index, and SQLite writes every dirty page at every commit.
New entries therefore gather in a small, unsettled part of the index, and move to the rest a slice at a time, when
many of them share each page.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from hashlib import blake2b
from typing import NamedTuple

import sqlalchemy as sa

from factbus.events.record import decode_header
from factbus.ledger.archived.summaries import find_fingerprints
from factbus.ledger.tables import event_ids
from factbus.ledger.tenants import Tenant
from factbus.store.transaction import Transaction

SLICES = 16
RECORDS_PER_SETTLING = 2048

_SLICE_WIDTH = 2**64 // SLICES

# Written so as to probe by the whole key. Given `IN` or `ANY`, the planner may read the whole index for each id.
_FIND_ON_POSTGRES = """
    SELECT wanted.id_hash, entry.seq, header, fingerprint
    FROM unnest(%(hashes)b::bigint[]) AS wanted(id_hash), (VALUES (true), (false)) AS part,
    LATERAL (SELECT seq FROM event_ids WHERE tenant_id = %(tenant)s AND settled = part.column1
             AND id_hash = wanted.id_hash OFFSET 0) AS entry
    LEFT JOIN LATERAL (SELECT header, fingerprint FROM records WHERE tenant_id = %(tenant)s AND seq = entry.seq
                       OFFSET 0) AS it ON true"""
_FIND_ON_SQLITE = """
    SELECT id_hash, event_ids.seq, CAST(header AS BLOB), fingerprint FROM json_each(:hashes)
    CROSS JOIN event_ids ON event_ids.tenant_id = :tenant AND settled IN (0, 1) AND id_hash = value
    LEFT JOIN records ON records.tenant_id = :tenant AND records.seq = event_ids.seq"""


class Sealed(NamedTuple):
    seq: int
    fingerprint: bytes


def hash_ids(tenant: Tenant, ids: Iterable[str]) -> dict[str, int]:
    """Eight bytes for each id, keyed so that a producer cannot pile ids onto one value."""
    keyed = blake2b(key=tenant.key, person=b"event id", digest_size=8)
    hashes = {}
    for id in ids:
        digest = keyed.copy()
        digest.update(id.encode())
        hashes[id] = int.from_bytes(digest.digest(), signed=True)
    return hashes


def find_sealed(tx: Transaction, tenant: Tenant, ids: Collection[str]) -> dict[str, Sealed]:
    """Those of the ids that are in the log."""
    return find_hashed(tx, tenant, hash_ids(tenant, ids))


def find_hashed(tx: Transaction, tenant: Tenant, hashes: dict[str, int]) -> dict[str, Sealed]:
    wanted = list(hashes.values())
    if tx.is_postgres:
        rows = tx.connection.exec_driver_sql(_FIND_ON_POSTGRES, {"tenant": tenant.id, "hashes": wanted})
    else:
        rows = tx.connection.exec_driver_sql(_FIND_ON_SQLITE, {"tenant": tenant.id, "hashes": str(wanted)})
    # Hashes can collide, so the header says which event this really is.
    found, without_rows = {}, defaultdict(list)
    for hash, seq, stored, fingerprint in rows.all():
        if stored is None:
            without_rows[hash].append(seq)
            continue
        try:
            header = decode_header(stored)
        except ValueError:  # The row is damaged, so an event that is sent again is sealed again.
            continue
        if header.event_id in hashes:
            found[header.event_id] = Sealed(header.sequence, fingerprint)
    if without_rows:
        candidates = [(seq, id) for id, hash in hashes.items() for seq in without_rows.get(hash, ())]
        found |= {id: Sealed(*entry) for id, entry in find_fingerprints(tx, tenant, candidates).items()}
    return found


def index_ids(tx: Transaction, tenant: Tenant, seqs: dict[str, int], hashes: dict[str, int]) -> None:
    """`seqs` gives the consecutive positions that these ids are about to take."""
    settled = tx.is_postgres  # which writes a page once per checkpoint, and so gains nothing by the detour
    tx.insert_rows(event_ids, [(tenant.id, settled, hashes[id], seq) for id, seq in seqs.items()])
    if not settled:
        last = max(seqs.values())
        for turn in range((last - len(seqs)) // RECORDS_PER_SETTLING, last // RECORDS_PER_SETTLING):
            lowest = turn % SLICES * _SLICE_WIDTH - 2**63
            in_slice = event_ids.c.id_hash.between(lowest, lowest + _SLICE_WIDTH - 1)
            tx.execute(
                sa.update(event_ids).filter_by(tenant_id=tenant.id, settled=False).where(in_slice).values(settled=True)
            )
