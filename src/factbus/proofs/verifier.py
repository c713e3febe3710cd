"""Verifying an export with no server. It is valid, invalid, diverged from an earlier checkpoint, or unanchored."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from enum import StrEnum
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from factbus.errors import InvalidError
from factbus.proofs import manifest as layout
from factbus.proofs.archive import Archive, BrokenExportError, decode, open_archive
from factbus.proofs.checkpoint import Checkpoint, DivergedError, lineage
from factbus.proofs.manifest import ExportSelection, Manifest
from factbus.proofs.notes import BadSignatureError, Note, UnknownKeyError, VerifierKey
from factbus.proofs.records import Chain, Omissions
from factbus.proofs.witnessed import (
    NO_WITNESSES,
    Quorum,
    Witnessed,
    WitnessPolicy,
    named_witnesses,
    proven_checkpoints,
    reach_quorum,
    read_witnessed,
)

_MAX_MANIFEST_BYTES = 32 * 2**20
_MAX_SCHEMAS_BYTES = 256 * 2**20
_PROGRESS_EVERY = 5_000

ProgressBar = Callable[[int], AbstractContextManager[Callable[[int], None]]]
"""Is entered with how many records the manifest promises. What it yields is called with each amount read."""


class Verdict(StrEnum):
    VALID = "valid"
    INVALID = "invalid"
    DIVERGED = "diverged"
    UNANCHORED = "unanchored"


class Contents(Struct, kw_only=True):
    """What a sound export holds. `complete` means proven to have every record from `first_seq` to `last_seq`."""

    origin: str
    size: int
    selection: ExportSelection
    records: int
    first_seq: int
    last_seq: int
    complete: bool
    withheld: int
    expired: int
    erased: int
    signed_by: str
    restores: int
    witnessed: list[Witnessed] = []
    quorum: Quorum | None = None


class VerificationReport(Struct, omit_defaults=True, kw_only=True):
    """An archive of several tenants has no `contents`, and has in `logs` a report for each one's folder."""

    verdict: Verdict
    code: str
    message: str
    first_bad_seq: int | None = None
    contents: Contents | None = None
    logs: "dict[str, VerificationReport] | None" = None


class ExportCopy:
    """Keeps the very bytes that a verification read, since the file could be changed before a second reading."""

    manifest: Manifest
    checkpoint: Checkpoint

    def __init__(self, most_records: int, most_bytes: int) -> None:
        self.lines: list[bytes] = []
        self.witnessed: list[Witnessed] = []
        self.is_whole = True
        self._most_records = most_records
        self._bytes_left = most_bytes

    def keep(self, line: bytes) -> None:
        self._bytes_left -= len(line)
        self.is_whole &= self._bytes_left >= 0 and len(self.lines) < self._most_records
        if self.is_whole:
            self.lines.append(line)

    def keeping(self, lines: Iterator[bytes]) -> Iterator[bytes]:
        for line in lines:
            self.keep(line)
            yield line


class _FormatVersion(Struct):
    format_version: int


def verify_export(
    path: Path | bytes,
    keys: Collection[VerifierKey] = (),
    *,
    earlier: Checkpoint | None = None,
    witnesses: WitnessPolicy = NO_WITNESSES,
    copy: ExportCopy | None = None,
    progress: ProgressBar = lambda total: nullcontext(lambda amount: None),
) -> VerificationReport:
    """Check a zip or its unpacked folder in one pass, trusting only `keys` and the keys that they handed over to."""
    try:
        with open_archive(path) as archive:
            manifest, checkpoint, signers = read_manifest(archive)
            omissions = Omissions(archive, manifest.omitted, checkpoint)
            chain = Chain(checkpoint, omissions, earlier.size if earlier else None)
            lines = archive.record_lines()
            if copy:
                copy.manifest, copy.checkpoint, lines = manifest, checkpoint, copy.keeping(lines)
            # Records come before checksums, which can tell only that a file changed and not where.
            with progress(manifest.records) as advance:
                chain.walk(archive, _counted(lines, advance))
            consistency = _check_files(archive, manifest, signers[-1])
            _check_extent(manifest, chain, checkpoint)
            omissions.require_totals()
            contents = _contents(manifest, checkpoint, omissions)
            with _errors_in(layout.MANIFEST):
                proven = proven_checkpoints(manifest, checkpoint)
            if earlier:
                require_unchanged(earlier, [*keys, *signers], witnesses)
                _check_earlier(checkpoint, earlier, chain.root_at_earlier, consistency)
                proven += [earlier] if earlier.origin == checkpoint.origin else []
            with _errors_in("A cosigned checkpoint"):
                contents.witnessed = read_witnessed(proven, chain.last_seq, witnesses.keys, named_witnesses(manifest))
            if copy:
                copy.witnessed = contents.witnessed
    except BrokenExportError as error:
        return VerificationReport(
            verdict=Verdict.INVALID, code=error.code, message=error.message, first_bad_seq=error.at
        )
    except DivergedError as error:
        return VerificationReport(verdict=Verdict.DIVERGED, code=error.code, message=error.message, contents=contents)
    return judge_witnesses(judge_signers(signers, keys, contents), witnesses)


def judge_signers(
    signers: Sequence[VerifierKey], keys: Collection[VerifierKey], contents: Contents
) -> VerificationReport:
    """The verdict on records that are intact, given the keys that lead to their signer and those that are pinned."""
    if pinned := [key for key in signers if key in keys]:
        signer = "a pinned key" if pinned[-1] == signers[-1] else "the successor of a pinned key"
        return VerificationReport(
            verdict=Verdict.VALID, code="valid", message=f"It is intact and signed by {signer}.", contents=contents
        )
    code, doubt = ("unknown_key", "signed by an unknown key") if keys else ("no_key", "no key was pinned")
    message = f"It is consistent in itself, but {doubt}, so anyone could have made it."
    return VerificationReport(verdict=Verdict.UNANCHORED, code=code, message=message, contents=contents)


def judge_witnesses(report: VerificationReport, witnesses: WitnessPolicy) -> VerificationReport:
    """A valid verdict stands only if a quorum of the pinned witnesses has cosigned at least the first record."""
    if not (witnesses.quorum and report.verdict == Verdict.VALID and (contents := report.contents)):
        return report
    quorum = contents.quorum = reach_quorum(contents.witnessed, witnesses.quorum, contents.first_seq, contents.last_seq)
    if quorum:
        is_whole = quorum.last_seq == contents.last_seq
        extent = "All its records are" if is_whole else f"Only records up to {quorum.last_seq:,} are"
        return replace(report, message=f"{report.message} {extent} witnessed.")
    count = sum(each.pinned and each.size >= contents.first_seq for each in contents.witnessed)
    code, lack = "no_quorum", f"{count} of the {witnesses.quorum} witnesses needed cosigned any of its records"
    if not contents.witnessed:
        code, lack = "no_cosignatures", "it carries no cosignature"
    message = f"{report.message.removesuffix('.')}, but {lack}, so the log's operator could have rewritten it."
    return replace(report, verdict=Verdict.UNANCHORED, code=code, message=message)


def read_manifest(archive: Archive) -> tuple[Manifest, Checkpoint, list[VerifierKey]]:
    """The manifest, the checkpoint, and the keys that lead to their signer. No record has been checked yet."""
    content = archive.read(layout.MANIFEST, _MAX_MANIFEST_BYTES)
    if (version := decode(content, _FormatVersion, layout.MANIFEST).format_version) != layout.FORMAT_VERSION:
        raise BrokenExportError(
            f"The export is in format {version}, which this version of factbus cannot read.", code="unknown_format"
        )
    manifest = decode(content, Manifest, layout.MANIFEST)
    with _errors_in(layout.MANIFEST):
        signers = lineage(VerifierKey.parse(manifest.verifier_key), manifest.handovers)
    with _errors_in(layout.CHECKPOINT):
        checkpoint = Checkpoint.parse(archive.read(layout.CHECKPOINT).decode())
        checkpoint.note.verify(signers[-1:])
    if not manifest.origin == signers[-1].name == str(checkpoint.origin):
        raise BrokenExportError("The manifest, its key and the checkpoint are not all of one log.")
    return manifest, checkpoint, signers


def _check_files(archive: Archive, manifest: Manifest, signer: VerifierKey) -> layout.Consistency | None:
    """Check that the files are exactly those that were signed, and return the consistency proof if there is one."""
    with _errors_in(layout.MANIFEST_NOTE):
        note = Note.parse(archive.read(layout.MANIFEST_NOTE).decode())
        note.verify([signer])
    if note.text != layout.manifest_note_text(manifest.origin, archive.checksums[layout.MANIFEST]):
        raise BrokenExportError(f"{layout.MANIFEST} was changed after it was signed.")
    present = archive.sizes.keys() - {layout.MANIFEST, layout.MANIFEST_NOTE}
    if lost := manifest.files.keys() - present:
        raise BrokenExportError(f"The export is incomplete: it has no {min(lost)[:80]!a}.")
    if extra := present - manifest.files.keys():
        raise BrokenExportError(f"{min(extra)} was added: the manifest does not list it.")
    schemas = archive.names("schemas/")
    if sum(archive.sizes[name] for name in schemas) > _MAX_SCHEMAS_BYTES:
        raise BrokenExportError(f"The schemas are larger than {_MAX_SCHEMAS_BYTES:,} bytes together.")
    for name in schemas:
        archive.read(name)
    proof = archive.read(layout.CONSISTENCY) if layout.CONSISTENCY in present else None
    for name, checksum in manifest.files.items():
        if archive.checksums[name] != checksum:
            raise BrokenExportError(f"{name} was changed: it does not have the checksum that was signed.")
    return None if proof is None else decode(proof, layout.Consistency, layout.CONSISTENCY)


def _check_extent(manifest: Manifest, chain: Chain, checkpoint: Checkpoint) -> None:
    """Check the manifest's claim to be complete, so that not even the key's holder can leave some out."""
    if (manifest.records, manifest.first_seq, manifest.last_seq) != (chain.count, chain.first_seq, chain.last_seq):
        raise BrokenExportError("The records are not those that the manifest counts.")
    selection = manifest.selection
    first, last = selection.from_seq or 1, min(selection.to_seq or checkpoint.size, checkpoint.size)
    if selection.is_range and (chain.first_seq, chain.last_seq, chain.count) != (first, last, last - first + 1):
        raise BrokenExportError(
            f"The export is incomplete: it claims records {first:,} to {last:,},"
            f" and holds {chain.count:,}, from {chain.first_seq:,} to {chain.last_seq:,}."
        )


def require_unchanged(earlier: Checkpoint, keys: list[VerifierKey], witnesses: WitnessPolicy) -> None:
    try:
        for witness in witnesses.keys:
            witness.cosignature_in(earlier.note)
        with suppress(UnknownKeyError):  # The caller vouches for it, and a lost key must not hide a divergence.
            earlier.note.verify(keys)
    except BadSignatureError:  # A damaged file is no evidence against the log.
        raise InvalidError(
            "The earlier checkpoint was changed after it was signed.", field="after_checkpoint"
        ) from None


def _check_earlier(
    checkpoint: Checkpoint, earlier: Checkpoint, root_then: bytes | None, proof: layout.Consistency | None
) -> None:
    checkpoint.require_could_extend(earlier)
    if root_then is not None:
        checkpoint.require_began_with(earlier, root_then)
    elif proof and proof.from_size == earlier.size:
        checkpoint.require_extends(earlier, proof.hashes)
    else:
        raise BrokenExportError(
            f"The export has no proof that it extends the checkpoint of {earlier.size:,} records."
            " Ask for one that was made with that --after-checkpoint.",
            code="no_consistency_proof",
        )


def _contents(manifest: Manifest, checkpoint: Checkpoint, omissions: Omissions) -> Contents:
    return Contents(
        origin=manifest.origin,
        size=checkpoint.size,
        selection=manifest.selection,
        records=manifest.records,
        first_seq=manifest.first_seq,
        last_seq=manifest.last_seq,
        complete=manifest.selection.is_range,
        withheld=omissions.counts["withheld"],
        expired=omissions.counts["expired"],
        erased=omissions.counts["erased"],
        signed_by=manifest.verifier_key,
        restores=checkpoint.origin.epoch - 1,
    )


def _counted(records: Iterator[bytes], advance: Callable[[int], None]) -> Iterator[bytes]:
    for done, record in enumerate(records, 1):
        if done % _PROGRESS_EVERY == 0:
            advance(_PROGRESS_EVERY)
        yield record


@contextmanager
def _errors_in(name: str) -> Iterator[None]:
    try:
        yield
    except BrokenExportError:
        raise
    except UnicodeDecodeError:
        raise BrokenExportError(f"{name} is not UTF-8.") from None
    except UnknownKeyError:
        raise BrokenExportError(f"{name} is not signed by the key that the manifest names.") from None
    except InvalidError as error:
        raise BrokenExportError(f"{name}: {error.message}") from None
