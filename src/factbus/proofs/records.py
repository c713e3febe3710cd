"""Verifying an export's records in one pass. The rules:

- Each record is canonical JSON, and its payload and extensions have the hashes that its header seals.
- A missing payload is explained by the manifest, and an expired or erased one also by a proven `ledger.redacted`.
- Each record holds the hash of the one before it.
- The records, with the proofs for the gaps between them, lead to the checkpoint's root.
"""

from base64 import b64encode
from collections import Counter
from collections.abc import Iterator

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from factbus.errors import InvalidError
from factbus.events.canonical import canonical
from factbus.events.record import NO_PREVIOUS_HASH, salted_hash
from factbus.proofs import manifest as layout
from factbus.proofs.archive import Archive, BrokenExportError, decode
from factbus.proofs.checkpoint import Checkpoint
from factbus.proofs.manifest import Omitted, RecordRun, RemovalReason, Removed, WithheldKind, hash_text
from factbus.proofs.merkle import EMPTY_ROOT, BadProofError, Frontier, leaf_hash, verify_inclusion
from factbus.proofs.ranges import Ranges

_SALT_BYTES = 16
_ABSENT = Raw(b"")

REDACTED = "ledger.redacted"


class _Integrity(Struct, gc=False):
    canonicalization: str
    hash_algorithm: str
    payload_hash: str
    previous_event_hash: str
    extensions_hash: str | None = None


class _Source(Struct, gc=False):
    service: str


class ExportedRecord(Struct, gc=False):
    """As much of a record as a verifier needs. Members that it does not know are hashed all the same."""

    sequence: int
    tenant_id: str
    event_type: str
    source: _Source
    integrity: _Integrity
    salt: bytes | UnsetType = UNSET
    payload: Raw = _ABSENT
    extensions: Raw = _ABSENT


_decode_any = msgspec.json.Decoder().decode
_decode_line = msgspec.json.Decoder(ExportedRecord).decode
_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode
_encode = msgspec.json.Encoder().encode


def check_line(text: bytes, seq: int | None = None) -> tuple[ExportedRecord, bytes]:
    """The record and its event hash. `seq` is the position at which the line was found, if it has one."""

    def broken(reason: str) -> BrokenExportError:
        return BrokenExportError(reason, at=seq) if seq else BrokenExportError(f"A record {reason}")

    try:
        line = _decode_line(text)
        # Only then do all parsers read the same thing: it rules out duplicate keys and numbers that they would round.
        is_canonical = canonical(_decode_any(text)) == text
    except (ValueError, RecursionError, InvalidError):
        raise broken("is not well-formed.") from None
    if seq is not None and line.sequence != seq:
        raise broken(f"is missing: in its place is one numbered {line.sequence:,}.")
    if not is_canonical:
        raise broken("is not in canonical form, so it is not as it was sealed.")
    sealed = line.integrity
    if sealed.canonicalization != "jcs-v1" or sealed.hash_algorithm != "sha-256":
        raise broken("names an unknown way of hashing.")
    if line.salt is UNSET:
        if line.payload or line.extensions:
            raise broken("has contents and no salt to check them with.")
        return line, leaf_hash(text)

    members = _decode_members(text)
    if len(line.salt) != _SALT_BYTES or bytes(members.pop("salt")) != b'"%b"' % b64encode(line.salt):
        raise broken("has a malformed salt.")
    if not line.payload or salted_hash(line.salt, bytes(members.pop("payload"))) != sealed.payload_hash:
        raise broken("was changed: its payload does not have the hash that was sealed.")
    extensions_hash = salted_hash(line.salt, bytes(members.pop("extensions"))) if line.extensions else None
    if extensions_hash != sealed.extensions_hash:
        raise broken("was changed: its extensions do not have the hash that was sealed.")
    return line, leaf_hash(_encode(members))


class Omissions:
    """`counts` is of the missing payloads met so far, by reason."""

    def __init__(self, archive: Archive, omitted: Omitted, checkpoint: Checkpoint) -> None:
        self.counts: Counter[str] = Counter()
        self._omitted = omitted
        self._withheld = set(omitted.withheld.kinds)
        removed: dict[RemovalReason, Removed] = {"expired": omitted.expired, "erased": omitted.erased}
        self._claimed = {reason: Ranges(sorted(entry.ranges)) for reason, entry in removed.items()}
        self._unproven = {reason: Ranges(ranges) for reason, ranges in self._claimed.items()}
        for text in archive.lines(layout.REDACTIONS):
            if not (proven := proven_removal(text, checkpoint)):
                raise BrokenExportError(
                    f"{layout.REDACTIONS} holds something other than a {REDACTED} record of this log."
                )
            seq, removal = proven
            for first, last in removal.ranges:
                self._unproven[removal.reason].take(first, min(last, seq - 1))

    def account_for(self, line: ExportedRecord) -> None:
        """Count a record that has no payload, or raise if nothing explains it."""
        seq = line.sequence
        for reason, claimed in self._claimed.items():
            if seq in claimed:
                if seq in self._unproven[reason] or line.event_type == REDACTED:
                    raise BrokenExportError(f"is said to be {reason}, and the log has no record of that.", at=seq)
                self.counts[reason] += 1
                return
        if WithheldKind(line.event_type, line.source.service) not in self._withheld:
            raise BrokenExportError("has lost its payload, and the manifest does not say why.", at=seq)
        self.counts["withheld"] += 1

    def require_totals(self) -> None:
        omitted = self._omitted
        for reason, claimed in (
            ("withheld", {omitted.withheld.count}),
            ("expired", {omitted.expired.count, self._claimed["expired"].count()}),
            ("erased", {omitted.erased.count, self._claimed["erased"].count()}),
        ):
            if claimed != {self.counts[reason]}:
                raise BrokenExportError(
                    f"{self.counts[reason]:,} payloads are {reason}, and the manifest says otherwise."
                )


def proven_removal(text: bytes, checkpoint: Checkpoint) -> tuple[int, layout.Removal] | None:
    """The position and content of a `ledger.redacted` record, if the text proves one under the checkpoint."""
    try:
        proven = msgspec.json.decode(text, type=layout.ProvenRedaction)
        line, leaf = check_line(bytes(proven.record))
        verify_inclusion(leaf, line.sequence - 1, checkpoint.size, proven.inclusion, checkpoint.root)
        if line.event_type == REDACTED:
            return line.sequence, msgspec.json.decode(line.payload, type=layout.Removal)
    except (ValueError, RecursionError, BrokenExportError, BadProofError):
        pass
    return None


class Chain:
    """`root_at_earlier` is the log's root at `earlier_size`, if the walk passed through that size."""

    def __init__(self, checkpoint: Checkpoint, omissions: Omissions, earlier_size: int | None) -> None:
        self.count = self.first_seq = self.last_seq = 0
        self.root_at_earlier = EMPTY_ROOT if earlier_size == 0 else None
        self._checkpoint = checkpoint
        self._omissions = omissions
        self._earlier_size = earlier_size
        self._tree = Frontier(0, [])

    def walk(self, archive: Archive, records: Iterator[bytes]) -> None:
        for text in archive.lines(layout.RUNS):
            run = decode(text, RecordRun, layout.RUNS)
            gap = run.first_seq - self.last_seq - 1
            if gap < (1 if self.count else 0) or not run.first_seq <= run.last_seq <= self._checkpoint.size:
                raise BrokenExportError(f"{layout.RUNS} is out of order, or reaches past the checkpoint.")
            self._skip_to(run.first_seq - 1, run.before)
            self._walk_run(run, records)
        if next(records, None) is not None:
            raise BrokenExportError("was added: nothing that was signed covers it.", at=self.last_seq + 1)
        if not self.count:
            raise BrokenExportError("The export holds no record, so it proves nothing.", code="empty_export")
        self._skip_to(self._checkpoint.size, decode(archive.read(layout.AFTER), layout.After, layout.AFTER).hashes)
        if self._tree.root() != self._checkpoint.root:
            raise BrokenExportError("The records and proofs do not lead to the checkpoint's root: they were rewritten.")

    def _walk_run(self, run: RecordRun, records: Iterator[bytes]) -> None:
        tenant, tree = self._checkpoint.origin.tenant, self._tree
        previous = hash_text(NO_PREVIOUS_HASH) if run.first_seq == 1 else None
        for seq in range(run.first_seq, run.last_seq + 1):
            if (text := next(records, None)) is None:
                raise BrokenExportError(
                    f"is missing: the records stop at {seq - 1:,} and should go on to {run.last_seq:,}.", at=seq
                )
            line, leaf = check_line(text, seq)
            if line.tenant_id != tenant:
                raise BrokenExportError("belongs to another tenant.", at=seq)
            if previous is not None and line.integrity.previous_event_hash != previous:
                raise broken_link(seq, hash_text(leaf), records, run.last_hash if seq == run.last_seq else None)
            if line.salt is UNSET:
                self._omissions.account_for(line)
            previous = hash_text(leaf)
            tree.append(leaf)
            if seq == self._earlier_size:
                self.root_at_earlier = tree.root()
        if previous != run.last_hash:
            relinked = "" if run.first_seq == run.last_seq else ", or an earlier one was and the chain recomputed"
            raise BrokenExportError(f"was changed{relinked}: its hash is not the one signed.", at=run.last_seq)
        self.count += run.last_seq - run.first_seq + 1
        self.first_seq = self.first_seq or run.first_seq
        self.last_seq = run.last_seq

    def _skip_to(self, size: int, gap: list[bytes]) -> None:
        try:
            self._tree.skip_to(size, gap)
        except BadProofError:
            raise BrokenExportError(
                f"The proofs do not cover the log between {self._tree.size:,} records and {size:,}."
            ) from None
        if size == self._earlier_size:
            self.root_at_earlier = self._tree.root()


def broken_link(seq: int, own_hash: str, later: Iterator[bytes], signed_hash: str | None = None) -> BrokenExportError:
    """Name the record that changed. If `signed_hash` or the next record confirms this one, it is the one before."""
    try:
        confirmed = signed_hash or check_line(next(later))[0].integrity.previous_event_hash
    except (BrokenExportError, StopIteration):
        confirmed = own_hash
    if seq > 1 and confirmed == own_hash:
        return BrokenExportError(f"was changed: its hash is not the one that record {seq:,} follows.", at=seq - 1)
    before = f"record {seq - 1:,}" if seq > 1 else "the start of the log"
    return BrokenExportError(f"was changed: it does not follow {before}.", at=seq)
