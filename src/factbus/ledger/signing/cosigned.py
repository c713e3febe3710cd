"""The checkpoints that witnesses have cosigned. Of each witness's, the last of every ten minutes is kept."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from factbus.errors import InvalidError
from factbus.ledger.damage import LedgerDamagedError
from factbus.ledger.proven_tree import ProvenTree
from factbus.ledger.signing.keys import read_keyring
from factbus.ledger.tenants import Tenant
from factbus.proofs.checkpoint import Checkpoint, DivergedError
from factbus.proofs.cosignatures import WitnessKey
from factbus.proofs.manifest import MAX_WITNESSES, CosignedCheckpoint
from factbus.proofs.merkle import consistency_proof
from factbus.proofs.notes import Note
from factbus.store.columns import Instant, Number, Text, key, metadata, required
from factbus.store.store import Store
from factbus.store.transaction import Transaction

KEEP_EVERY_SECONDS = 600

cosigned_checkpoints = sa.Table(
    "cosigned_checkpoints",
    metadata,
    key("tenant_id", Number),
    key("epoch", Number),
    key("witness", Text),
    key("size", Number),
    required("note", Text),
    required("received_at", Instant),
)
_columns = cosigned_checkpoints.c


class Cosigned(NamedTuple):
    """The checkpoint's note has the log's signature and this witness's."""

    witness: WitnessKey
    checkpoint: Checkpoint
    time: datetime


def save_cosigned(tx: Transaction, tenant: Tenant, witness: WitnessKey, checkpoint: Checkpoint) -> None:
    mine = {"tenant_id": tenant.id, "epoch": checkpoint.origin.epoch, "witness": str(witness)}
    last = tx.row(sa.select(cosigned_checkpoints).filter_by(**mine).order_by(_columns.size.desc()).limit(1))
    if last and (last.size == checkpoint.size or _period(last.received_at) == _period(tx.now)):
        tx.execute(sa.delete(cosigned_checkpoints).filter_by(**mine, size=last.size))
    row = mine | {"size": checkpoint.size, "note": str(checkpoint), "received_at": tx.now}
    tx.execute(sa.insert(cosigned_checkpoints), row)


def latest_cosigned(tx: Transaction, tenant: Tenant, epoch: int) -> list[Cosigned]:
    """One for each witness that has cosigned in this epoch, even if the server no longer asks it."""
    # A step through the index for each witness, where GROUP BY would read years of rows.
    step = _in_epoch(tenant, epoch).order_by(_columns.witness.desc(), _columns.size.desc()).limit(1)
    rows = [tx.row(step)]
    while last := rows[-1]:
        rows.append(tx.row(step.where(_columns.witness < last.witness)))
    return [found for row in reversed(rows) if row and (found := _verified(row.witness, row.note))]


def read_cosigned(tx: Transaction, store: Store, tenant: Tenant) -> list[Cosigned]:
    """The latest of each witness in the log's present epoch."""
    return latest_cosigned(tx, tenant, read_keyring(tx, store, tenant).origin.epoch)


def prove_cosigned(
    tx: Transaction, tenant: Tenant, latest: Iterable[Cosigned], checkpoint: Checkpoint, seq: int
) -> list[CosignedCheckpoint]:
    """For an export that ends at `seq`: each witness's first cosignature to cover it, or else its latest."""
    tree, proven = ProvenTree(tx, tenant), []
    for each in sorted(latest, key=lambda each: -each.checkpoint.size)[:MAX_WITNESSES]:
        witness, cosigned, _ = _earliest_covering(tx, tenant, each, seq)
        # One that cannot be proven is left out, so that the records can still be exported, as not witnessed.
        with suppress(LedgerDamagedError, DivergedError):
            checkpoint.require_could_extend(cosigned)
            hashes = consistency_proof(cosigned.size, checkpoint.size, tree.subtree)
            checkpoint.require_extends(cosigned, hashes)
            if cosigned.origin == checkpoint.origin:
                proven.append(CosignedCheckpoint(str(witness), str(cosigned), hashes))
    return proven


def with_cosignatures(checkpoint: Checkpoint, cosigned: Iterable[Cosigned]) -> Checkpoint:
    """Add the lines of the witnesses that cosigned this very checkpoint."""
    text = checkpoint.note.text
    notes = [checkpoint.note, *(each.checkpoint.note for each in cosigned if each.checkpoint.note.text == text)]
    return replace(checkpoint, note=Note(text, tuple(dict.fromkeys(line for it in notes for line in it.signatures))))


def _earliest_covering(tx: Transaction, tenant: Tenant, latest: Cosigned, seq: int) -> Cosigned:
    covering = _in_epoch(tenant, latest.checkpoint.origin.epoch).filter_by(witness=str(latest.witness))
    row = tx.row(covering.where(_columns.size.between(seq, latest.checkpoint.size)).order_by(_columns.size).limit(1))
    return (_verified(row.witness, row.note) if row else None) or latest


def _in_epoch(tenant: Tenant, epoch: int) -> sa.Select[str, str]:
    return sa.select(_columns.witness, _columns.note).filter_by(tenant_id=tenant.id, epoch=epoch)


def _verified(witness: str, note: str) -> Cosigned | None:
    """None for a damaged row, which would otherwise make every export invalid."""
    try:
        key, checkpoint = WitnessKey.parse(witness), Checkpoint.parse(note)
        cosignature = key.cosignature_in(checkpoint.note)
    except InvalidError:
        return None
    return Cosigned(key, checkpoint, cosignature.time) if cosignature else None


def _period(time: datetime) -> int:
    return int(time.timestamp()) // KEEP_EVERY_SECONDS
