"""Writes an export as a zip, record by record, to a stream that need not be seekable."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from hashlib import sha256
from tempfile import SpooledTemporaryFile
from typing import IO
from zipfile import ZIP_DEFLATED, ZipFile

import msgspec
from msgspec import Raw

from factbus.events.record import Record, Redaction
from factbus.events.schemas import Schema, protected_fields
from factbus.proofs import manifest as layout
from factbus.proofs.checkpoint import Checkpoint
from factbus.proofs.manifest import ExportSelection, Protected, RemovalReason, Removed, WithheldKind, hash_text
from factbus.proofs.merkle import Subtrees, consistency_proof, gap_proof, inclusion_proof
from factbus.proofs.notes import Note, Signer
from factbus.proofs.ranges import Ranges

_EVENTS_FILE_BYTES = 64 * 2**20
_MAX_PROTECTED_FIELDS = 200  # Field paths hold users' keys, so their number has no bound. Each record has its own.
_SPREAD_PAIR = re.compile(rb"\[\n +(\d+),\n +(\d+)\n +\]")

_encode = msgspec.json.Encoder().encode


class ExportWriter:
    """Call `add` with records in the log's order, `account_for` if any is `unaccounted`, `finish` and `close`."""

    def __init__(self, out: IO[bytes], subtree: Subtrees) -> None:
        self.count = self.first_seq = self.last_seq = 0
        self.unaccounted = Ranges()
        self.types: set[str] = set()
        self._subtree = subtree
        self._zip = ZipFile(out, "w", ZIP_DEFLATED, compresslevel=1)
        self._files: dict[str, str] = {}
        self._file: _File | None = None
        # A zip is written one file at a time, so these wait until the events are done.
        self._runs: IO[bytes] = SpooledTemporaryFile(2**20)  # noqa: SIM115
        self._redactions: IO[bytes] = SpooledTemporaryFile(2**20)  # noqa: SIM115
        self._run: tuple[Record, Record] | None = None
        self._covered = 0
        self._withheld = layout.Withheld(0, [])
        self._withheld_kinds: set[WithheldKind] = set()
        self._removed: dict[RemovalReason, list[tuple[int, int]]] = {"expired": [], "erased": []}
        self._protected: dict[tuple[str, int | None], Protected] = {}

    def close(self) -> None:
        self._end_file()
        for each in (self._zip, self._runs, self._redactions):
            each.close()

    def add(self, record: Record, *, withhold: bool = False) -> None:
        header = record.header
        if self._run and header.sequence != self.last_seq + 1:
            self._end_run()
        self._run = (self._run[0] if self._run else record, record)
        self.count += 1
        self.first_seq = self.first_seq or header.sequence
        self.last_seq = header.sequence
        self.types.add(header.event_type)
        if header.redaction:
            self._note_protected(header.redaction)
        if withhold:
            self._withheld.count += 1
            self._withheld_kinds.add(WithheldKind(record.type, record.source))
        elif record.payload is None:
            self.unaccounted.add(header.sequence, header.sequence)
        file = self._file
        if file is None or file.size >= _EVENTS_FILE_BYTES:
            file = self._begin_file(f"events/{header.sequence:016}.jsonl")
        file.write((record.header_bytes if withhold else record.line()) + b"\n")

    def account_for(self, redaction: Record, size: int) -> None:
        """Include this `ledger.redacted` record, proven in the tree of that size, if it explains a missing payload."""
        removal = msgspec.json.decode(redaction.payload or b"", type=layout.Removal)
        if taken := [part for first, last in removal.ranges for part in self.unaccounted.take(first, last)]:
            self._removed[removal.reason] += taken
            proof = inclusion_proof(redaction.seq - 1, size, self._subtree)
            self._redactions.write(_encode(layout.ProvenRedaction(Raw(redaction.line()), proof)) + b"\n")

    def finish(
        self,
        *,
        selection: ExportSelection,
        checkpoint: Checkpoint,
        signer: Signer,
        handovers: Sequence[str],
        schemas: Mapping[str, Schema],
        earlier_size: int | None,
        now: datetime,
        witnessed: Sequence[layout.CosignedCheckpoint] = (),
    ) -> None:
        self._end_run()
        for name, spooled in ((layout.RUNS, self._runs), (layout.REDACTIONS, self._redactions)):
            spooled.seek(0)
            self._write(name, spooled)
        after = layout.After(gap_proof(self.last_seq, checkpoint.size, self._subtree))
        self._write(layout.AFTER, [_encode(after), b"\n"])
        if earlier_size is not None and earlier_size <= checkpoint.size:
            proof = layout.Consistency(earlier_size, consistency_proof(earlier_size, checkpoint.size, self._subtree))
            self._write(layout.CONSISTENCY, [_encode(proof), b"\n"])
        for name, schema in schemas.items():
            self._write(f"schemas/{name}.json", [_encode(schema), b"\n"])
        self._write(layout.CHECKPOINT, [str(checkpoint).encode()])

        self._withheld.kinds = sorted(self._withheld_kinds)
        manifest = layout.Manifest(
            format_version=layout.FORMAT_VERSION,
            created_at=now,
            origin=str(checkpoint.origin),
            selection=selection,
            records=self.count,
            first_seq=self.first_seq,
            last_seq=self.last_seq,
            omitted=layout.Omitted(self._withheld, self._removed_as("expired"), self._removed_as("erased")),
            protected=list(self._protected.values()),
            field_classes={name: found for name, schema in schemas.items() if (found := protected_fields(schema))},
            verifier_key=str(signer.key),
            handovers=list(handovers),
            witnessed=list(witnessed),
            files=self._files,
        )
        content = _SPREAD_PAIR.sub(rb"[\1, \2]", msgspec.json.format(_encode(manifest))) + b"\n"
        self._write(layout.MANIFEST, [content])
        note = Note.sign(layout.manifest_note_text(manifest.origin, self._files[layout.MANIFEST]), signer)
        self._write(layout.MANIFEST_NOTE, [str(note).encode()])

    def _end_run(self) -> None:
        if self._run:
            first, last = self._run
            before = gap_proof(self._covered, first.seq - 1, self._subtree)
            self._runs.write(_encode(layout.RecordRun(first.seq, last.seq, hash_text(last.hash), before)) + b"\n")
            self._run, self._covered = None, last.seq

    def _note_protected(self, redaction: Redaction) -> None:
        rules = (redaction.policy, redaction.key_version)
        if (entry := self._protected.get(rules)) is None:
            entry = self._protected[rules] = Protected(policy=rules[0], key_version=rules[1], count=0, fields=[])
        entry.count += 1
        if len(entry.fields) < _MAX_PROTECTED_FIELDS:
            entry.fields = sorted({*entry.fields, *redaction.fields})[:_MAX_PROTECTED_FIELDS]

    def _removed_as(self, reason: RemovalReason) -> Removed:
        ranges = Ranges(sorted(self._removed[reason]))
        return Removed(ranges.count(), list(ranges))

    def _write(self, name: str, parts: Iterable[bytes]) -> None:
        file = self._begin_file(name)
        for part in parts:
            file.write(part)
        self._end_file()

    def _begin_file(self, name: str) -> "_File":
        self._end_file()
        self._file = _File(name, self._zip.open(name, "w"))
        return self._file

    def _end_file(self) -> None:
        if file := self._file:
            self._file = None
            self._files[file.name] = file.close()


class _File:
    """One file of the zip. Lines are gathered first, because deflating each alone costs more than making it."""

    def __init__(self, name: str, stream: IO[bytes]) -> None:
        self.name = name
        self.size = 0
        self._stream = stream
        self._digest = sha256()
        self._pending = bytearray()

    def write(self, data: bytes) -> None:
        self.size += len(data)
        self._pending += data
        if len(self._pending) >= 2**18:
            self._flush()

    def close(self) -> str:
        """Returns the file's checksum."""
        self._flush()
        self._stream.close()
        return hash_text(self._digest.digest())

    def _flush(self) -> None:
        self._digest.update(self._pending)
        self._stream.write(self._pending)
        self._pending.clear()
