"""The proof in a segment's footer."""

import hmac
from collections import defaultdict
from contextlib import closing
from hashlib import blake2b

import msgspec
from msgspec import Raw

from factbus.events.record import Record
from factbus.ledger.archived.segments import ListedSegment
from factbus.ledger.checking import redactions_after
from factbus.ledger.damage import LedgerDamagedError, SeqRange
from factbus.ledger.proven_tree import ProvenTree
from factbus.ledger.signing.checkpoints import Signed
from factbus.ledger.tenants import Tenant
from factbus.proofs.manifest import ProvenRedaction, RemovalReason
from factbus.proofs.merkle import gap_proof, inclusion_proof
from factbus.proofs.ranges import Ranges, ranges_text
from factbus.proofs.segments.layout import SegmentProof
from factbus.store.transaction import Transaction

Removals = dict[RemovalReason, list[SeqRange]]


def prove_segment(
    tx: Transaction, tenant: Tenant, segment: ListedSegment, without_payloads: list[SeqRange], signed: Signed
) -> SegmentProof:
    """Sign after reading the records, so that the checkpoint covers the notices of what they have lost."""
    tree, size = ProvenTree(tx, tenant), signed.checkpoint.size
    removed, notices = _account_for(tx, tenant, without_payloads)
    tree.subtrees(0, [notice.seq - 1 for notice in notices])  # so that those that are archived are fetched at once
    return SegmentProof(
        first_seq=segment.first_seq,
        last_seq=segment.last_seq,
        checkpoint=str(signed.checkpoint),
        verifier_key=str(signed.keyring.signer.key),
        handovers=signed.keyring.handovers,
        before=gap_proof(0, segment.first_seq - 1, tree.subtree),
        after=gap_proof(segment.last_seq, size, tree.subtree),
        removed=removed,
        redactions=[
            ProvenRedaction(Raw(each.line()), inclusion_proof(each.seq - 1, size, tree.subtree)) for each in notices
        ],
        seal=_seal(tenant, segment, removed),
    )


def sealed_removals(tenant: Tenant, segment: ListedSegment, proof: SegmentProof) -> Removals:
    """What a file says was removed from it, if it was this installation that said so."""
    return proof.removed if hmac.compare_digest(proof.seal, _seal(tenant, segment, proof.removed)) else {}


def _account_for(tx: Transaction, tenant: Tenant, ranges: list[SeqRange]) -> tuple[Removals, list[Record]]:
    if not ranges:
        return {}, []
    unexplained, notices = Ranges(ranges), []
    removed: dict[RemovalReason, Ranges] = defaultdict(Ranges)
    with closing(redactions_after(tx, tenant, ranges[0][0])) as later:
        for record, notice in later:
            if taken := [each for first, last in notice.ranges for each in unexplained.take(first, last)]:
                notices.append(record)
                for first, last in taken:
                    removed[notice.reason].add(first, last)
            if not unexplained:
                return {reason: list(own) for reason, own in removed.items()}, notices
    raise LedgerDamagedError(f"No record explains the missing payloads of {ranges_text(list(unexplained))}.")


def _seal(tenant: Tenant, segment: ListedSegment, removed: Removals) -> bytes:
    said = msgspec.json.encode((segment.path, removed), order="sorted")
    return blake2b(said, key=tenant.key, person=b"segment", digest_size=16).digest()
