"""Verifying one tenant's segments in one pass. The rules:

- Each record is checked as in an export, and each segment's records lead to the root of its own signed checkpoint.
- The segments are of one log, and each begins where the one before it ends.
- A missing payload is explained by a later `ledger.redacted` record, proven under the segment's checkpoint.
- A checkpoint that lies within the records read has their root, unless a restore has since ended its epoch.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC
from typing import NamedTuple

import msgspec

from factbus.errors import InvalidError
from factbus.events.record import NO_PREVIOUS_HASH, Record, decode_header
from factbus.proofs.archive import BrokenExportError
from factbus.proofs.checkpoint import Checkpoint, lineage
from factbus.proofs.manifest import RemovalReason, hash_text
from factbus.proofs.merkle import EMPTY_ROOT, Frontier, leaf_hash
from factbus.proofs.notes import UnknownKeyError, VerifierKey
from factbus.proofs.ranges import Ranges
from factbus.proofs.records import REDACTED, broken_link, check_line, proven_removal
from factbus.proofs.segments.folder import LogFiles, SegmentFile
from factbus.proofs.segments.layout import MARKER_FILE, BadSegmentError, SegmentProof, tenant_folder
from factbus.proofs.segments.parquet import SealedRow
from factbus.proofs.segments.rows import UntrustedSegment
from factbus.proofs.verifier import ExportCopy


class SignedSegment(NamedTuple):
    """A segment's checkpoint, and the keys that lead to its signer."""

    name: str
    checkpoint: Checkpoint
    signers: tuple[VerifierKey, ...]
    has_removals: bool


class SegmentChain:
    """What the segments so far have shown.

    Attributes:
        last: The latest segment, whose checkpoint covers every record so far.
        newest: The segment with the latest checkpoint. An erasure can make that any of them.
        lineages: For each line of keys, the first segment that it signed.
        unconfirmed: By size, the segments whose checkpoints are not known to be of the records so far.
        root_at_earlier: The log's root at `earlier_size`, if the walk passed through that size.
    """

    last: SignedSegment
    newest: SignedSegment

    def __init__(self, log: LogFiles, earlier_size: int | None, copy: ExportCopy | None) -> None:
        self.first_seq = 0
        self.removed: Counter[RemovalReason] = Counter()
        self.removed_in_copy: dict[RemovalReason, Ranges] = defaultdict(Ranges)
        self.lineages: dict[tuple[VerifierKey, ...], str] = {}
        self.unconfirmed: dict[int, list[SignedSegment]] = {}
        self.root_at_earlier = EMPTY_ROOT if earlier_size == 0 else None
        self._log = log
        self._earlier_size = earlier_size
        self._copy = copy
        self._tree = Frontier(0, [])
        self._previous: str | None = hash_text(NO_PREVIOUS_HASH)

    @property
    def last_seq(self) -> int:
        return self._tree.size

    def add(self, file: SegmentFile) -> None:
        try:
            segment = UntrustedSegment(file.path)
            self._begin(file, segment.proof)
            self._walk(file, segment)
        except BrokenExportError as error:
            if error.at and file.name not in error.message and error.code != "missing_segment":
                error.message += f" It is in {file.name}."
            raise
        except UnknownKeyError:
            raise BrokenExportError(f"{file.name} is not signed by the key that it names.") from None
        except InvalidError as error:
            raise BrokenExportError(f"{file.name}: {error.message}") from None

    def _begin(self, file: SegmentFile, proof: SegmentProof) -> None:
        signers = tuple(lineage(VerifierKey.parse(proof.verifier_key), proof.handovers))
        checkpoint = Checkpoint.parse(proof.checkpoint)
        checkpoint.note.verify(signers[-1:])
        origin, log = checkpoint.origin, self._log
        if signers[-1].name != str(origin):
            raise BadSegmentError("Its key and its checkpoint are not of one log.")
        if log.installation not in (None, origin.installation):
            reason = f"{file.name} is of the log {origin}, and {MARKER_FILE} names another installation."
            raise BrokenExportError(reason, code="foreign_segment")
        if log.folder not in (None, tenant_folder(origin.tenant)) or (
            self.first_seq and not origin.same_log(self.last.checkpoint.origin)
        ):
            raise BrokenExportError(f"{file.name} belongs to another log, {origin}.", code="foreign_segment")
        if file.first_seq not in (None, proof.first_seq):
            raise BadSegmentError(f"It was renamed: it begins with record {proof.first_seq:,}.")
        if not self.first_seq and not log.starts_log and proof.first_seq > 1:
            self._tree, self._previous = Frontier(proof.first_seq - 1, proof.before), None
            self._note_root()
        self._require_next(file, proof)
        self.last = signed = SignedSegment(file.name, checkpoint, signers, bool(proof.removed))
        if not self.first_seq or _age(signed) >= _age(self.newest):
            self.newest = signed
        self.first_seq = self.first_seq or proof.first_seq
        self.lineages.setdefault(signers, file.name)
        self.unconfirmed.setdefault(checkpoint.size, []).append(signed)

    def _require_next(self, file: SegmentFile, proof: SegmentProof) -> None:
        wanted = self.last_seq + 1
        if proof.first_seq > wanted:
            reason = f"is missing: no segment holds records {wanted:,} to {proof.first_seq - 1:,}."
            raise BrokenExportError(reason, at=wanted, code="missing_segment")
        if proof.first_seq < wanted:
            reason = f"is there twice, in {self.last.name} and in {file.name}."
            raise BrokenExportError(reason, at=proof.first_seq, code="repeated_segment")
        if proof.before != self._tree.hashes:
            reason = f"{file.name} does not continue the records before it: it is of another history of the log."
            raise BrokenExportError(reason, code="foreign_segment")

    def _walk(self, file: SegmentFile, segment: UntrustedSegment) -> None:
        proof, checkpoint = segment.proof, self.last.checkpoint
        explained, removed_before = _explained(proof, checkpoint), self.removed.total()
        for group in segment.groups():
            rows = iter(group.rows)
            records = [self._check(row, rows, explained) for row in rows]
            group.require_columns_of(records)
            if records and records[0].seq == proof.first_seq:
                day = records[0].header.observed_at.astimezone(UTC).date().isoformat()
                if file.day not in (None, day):
                    raise BadSegmentError(f"It was moved: its records arrived on {day}.")
        if self.last_seq != proof.last_seq:
            reason = f"is missing: the records stop at {self.last_seq:,} and should go on to {proof.last_seq:,}."
            if self.last_seq < proof.last_seq:
                raise BrokenExportError(reason, at=self.last_seq + 1)
            raise BrokenExportError("was added: the segment's proof does not cover it.", at=proof.last_seq + 1)
        whole = Frontier(self._tree.size, self._tree.hashes)
        whole.skip_to(checkpoint.size, proof.after)
        if whole.root() != checkpoint.root:
            raise BadSegmentError("Its records and proofs do not lead to the checkpoint's root: they were rewritten.")
        if self.removed.total() - removed_before != sum(last - first + 1 for first, last in proof.removed_ranges()):
            raise BadSegmentError("Its footer says that payloads were removed which are there.")

    def _check(self, row: SealedRow, later: Iterator[SealedRow], explained: dict[RemovalReason, Ranges]) -> Record:
        seq = self.last_seq + 1
        record, text = _as_record(row, seq)
        line, leaf = check_line(text, seq)
        if leaf != leaf_hash(row.header):
            raise BrokenExportError("is not in canonical form, so it is not as it was sealed.", at=seq)
        if line.tenant_id != self.last.checkpoint.origin.tenant:
            raise BrokenExportError("belongs to another tenant.", at=seq)
        if self._previous not in (None, line.integrity.previous_event_hash):
            raise broken_link(seq, hash_text(leaf), (_as_record(each, seq)[1] for each in later))
        if row.payload is None:
            reason = next((reason for reason, ranges in explained.items() if seq in ranges), None)
            if reason is None or record.type == REDACTED:
                raise BrokenExportError("has lost its payload, and no erasure or expiry of it is on record.", at=seq)
            self.removed[reason] += 1
            if self._copy and self._copy.is_whole:
                self.removed_in_copy[reason].add(seq, seq)
        if self._copy:
            self._copy.keep(text)
        self._previous = hash_text(leaf)
        self._tree.append(leaf)
        self._note_root()
        return record

    def _note_root(self) -> None:
        size = self._tree.size
        if size == self._earlier_size:
            self.root_at_earlier = self._tree.root()
        if size in self.unconfirmed:
            root = self._tree.root()
            self.unconfirmed[size] = [each for each in self.unconfirmed[size] if each.checkpoint.root != root]
            if not self.unconfirmed[size]:
                del self.unconfirmed[size]

    def require_one_history(self) -> None:
        """Call at the end, when it is known which epochs are over."""
        for size, segments in self.unconfirmed.items():
            for signed in segments:
                if size <= self.last_seq and signed.checkpoint.origin == self.newest.checkpoint.origin:
                    reason = f"{signed.name} is of another history of the log than the segments after it."
                    raise BrokenExportError(reason, code="foreign_segment")


def _age(signed: SignedSegment) -> tuple[int, int, int]:
    return signed.checkpoint.origin.epoch, signed.checkpoint.size, len(signed.signers)


def _as_record(row: SealedRow, seq: int) -> tuple[Record, bytes]:
    """And its line, as an export would hold it."""
    if (row.salt is None) != (row.payload is None) or (row.payload is None and row.extensions is not None):
        raise BrokenExportError("was changed: it has lost only a part of its payload, extensions and salt.", at=seq)
    try:
        record = Record(decode_header(row.header), row.header, row.salt, row.payload, row.extensions)
        return record, record.line()
    except (ValueError, TypeError, RecursionError):
        raise BrokenExportError("is not well-formed.", at=seq) from None


def _explained(proof: SegmentProof, checkpoint: Checkpoint) -> dict[RemovalReason, Ranges]:
    """The removals that the footer claims and that a proven record also names."""
    claimed = {reason: Ranges(sorted(ranges)) for reason, ranges in proof.removed.items()}
    explained: dict[RemovalReason, Ranges] = defaultdict(Ranges)
    for redaction in proof.redactions:
        if not (proven := proven_removal(msgspec.json.encode(redaction), checkpoint)):
            raise BadSegmentError(f"Its footer holds something other than a {REDACTED} record of this log.")
        seq, removal = proven
        for first, last in removal.ranges:
            for taken in claimed.get(removal.reason, Ranges()).take(first, min(last, seq - 1)):
                explained[removal.reason].add(*taken)
    return explained
