"""What an export's files hold, as docs/reference/ledger-format.md says. Old exports must always decode."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

FORMAT_VERSION = 1
MAX_WITNESSES = 64

MANIFEST = "manifest.json"
MANIFEST_NOTE = "manifest.note"
CHECKPOINT = "checkpoint"
RUNS = "proofs/runs.jsonl"
AFTER = "proofs/after.json"
REDACTIONS = "proofs/redactions.jsonl"
CONSISTENCY = "proofs/consistency.json"

RecordSeq = Annotated[int, Meta(ge=1, lt=2**53)]
RemovalReason = Literal["expired", "erased"]


class ReportScope(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What a report's export is about, and what the server knew to be left out of it.

    `effects` are records, so that a reference that is later erased survives nowhere else. `left_out` counts the
    surrounding records that were past the limit, and `damaged` is the whole log's damage.
    """

    runs: tuple[str, ...] = ()
    effects: tuple[RecordSeq, ...] = ()
    left_out: int = 0
    damaged: tuple[tuple[RecordSeq, RecordSeq], ...] = ()


class ExportSelection(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """Which records were asked for. All the conditions hold at once, and none means the whole log.

    With `report`, it is the records of that report, and the period is that of what surrounds its runs.
    """

    from_seq: RecordSeq | None = None
    to_seq: RecordSeq | None = None
    since: datetime | None = None
    until: datetime | None = None
    execution: str | None = None
    actor: str | None = None
    report: ReportScope | None = None

    @property
    def is_range(self) -> bool:
        """Only then can an export prove that it leaves no record out."""
        return self == ExportSelection(from_seq=self.from_seq, to_seq=self.to_seq)


class WithheldKind(Struct, frozen=True, order=True):
    type: str
    source: str


class Withheld(Struct):
    """Payloads that the log has and the exporter may not read. Access is decided by type and source."""

    count: int
    kinds: list[WithheldKind]


class Removed(Struct):
    count: int
    ranges: list[tuple[RecordSeq, RecordSeq]]


class Omitted(Struct):
    withheld: Withheld
    expired: Removed
    erased: Removed


class Protected(Struct, omit_defaults=True, kw_only=True):
    """Records in which fields were masked, hashed or tokenised before sealing."""

    policy: str
    key_version: int | None = None
    count: int
    fields: list[str]


class CosignedCheckpoint(Struct):
    """A checkpoint that the witness with this key cosigned, and the consistency proof from it to the export's."""

    witness: str
    checkpoint: str
    hashes: list[bytes]


class Manifest(Struct, omit_defaults=True, kw_only=True):
    format_version: int
    created_at: datetime
    origin: str
    selection: ExportSelection
    records: Annotated[int, Meta(ge=0, lt=2**53)]
    first_seq: RecordSeq
    last_seq: RecordSeq
    omitted: Omitted
    protected: list[Protected]
    field_classes: dict[str, dict[str, str]]
    verifier_key: str
    handovers: list[str]
    witnessed: Annotated[list[CosignedCheckpoint], Meta(max_length=MAX_WITNESSES)] = []
    files: dict[str, str]


class RecordRun(Struct, gc=False):
    """Consecutive records of the export, and the subtrees that cover whatever was left out before them."""

    first_seq: RecordSeq
    last_seq: RecordSeq
    last_hash: str
    before: list[bytes]


class After(Struct):
    """The subtrees that cover the log from the export's last record to the checkpoint."""

    hashes: list[bytes]


class Consistency(Struct):
    from_size: int
    hashes: list[bytes]


class ProvenRedaction(Struct):
    """A `ledger.redacted` record with its own inclusion proof, as it may lie outside the selection."""

    record: Raw
    inclusion: list[bytes]


class Removal(Struct):
    """As much of a `ledger.redacted` payload as a verifier needs."""

    reason: RemovalReason
    ranges: list[tuple[RecordSeq, RecordSeq]]


def hash_text(digest: bytes) -> str:
    return "sha256:" + digest.hex()


def manifest_note_text(origin: str, manifest_checksum: str) -> str:
    return f"factbus export manifest v1\n{origin}\n{manifest_checksum}\n"
