"""Verifying an archive with no server. Each tenant's log gets a verdict, as an export does, and the worst one counts.

A log is anchored when a pinned key, or its successor, signed its last segment. That checkpoint covers the records of
all the others, so those may be signed by the keys that came before the pinned one. Such a key is trusted for nothing
else: a removal that rests on its word alone leaves the log unanchored.

Segments carry no cosignatures. Only those on the earlier checkpoint can meet a quorum of witnesses.
"""

from collections.abc import Callable, Collection
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path

from factbus.proofs import manifest as layout
from factbus.proofs.archive import BrokenExportError
from factbus.proofs.checkpoint import Checkpoint, DivergedError, Origin
from factbus.proofs.notes import BadNoteError, VerifierKey
from factbus.proofs.segments.chain import SegmentChain
from factbus.proofs.segments.folder import LogFiles, find_logs
from factbus.proofs.segments.layout import tenant_folder
from factbus.proofs.verifier import (
    Contents,
    ExportCopy,
    ProgressBar,
    Verdict,
    VerificationReport,
    judge_signers,
    judge_witnesses,
    require_unchanged,
)
from factbus.proofs.witnessed import NO_WITNESSES, WitnessPolicy, read_witnessed
from factbus.text import counted

_WORST_FIRST = [Verdict.INVALID, Verdict.DIVERGED, Verdict.UNANCHORED, Verdict.VALID]


def verify_archive(
    path: Path,
    keys: Collection[VerifierKey] = (),
    *,
    earlier: Checkpoint | None = None,
    witnesses: WitnessPolicy = NO_WITNESSES,
    copy: ExportCopy | None = None,
    progress: ProgressBar = lambda total: nullcontext(lambda amount: None),
) -> VerificationReport:
    """`earlier` is held against its own tenant's log. `copy` is filled only if there is one log."""
    try:
        logs = find_logs(path)
    except BrokenExportError as error:
        return _invalid(error)
    with progress(sum(len(log.segments) for log in logs)) as advance:
        if len(logs) == 1:
            return _naming_absent(_verify_log(logs[0], keys, earlier, witnesses, copy, advance), logs, keys)
        own = earlier and tenant_folder(earlier.origin.tenant)
        reports = {
            str(log.folder): _verify_log(log, keys, earlier if log.folder == own else None, witnesses, None, advance)
            for log in logs
        }
    if earlier and own not in reports:
        reports[str(own)] = _invalid(_no_proof(earlier, "The archive holds no record of this tenant"))
    folder, worst = min(reports.items(), key=lambda each: _WORST_FIRST.index(each[1].verdict))
    all_valid = f"The logs of {len(reports):,} tenants are intact, and signed by pinned keys or their successors."
    report = VerificationReport(
        verdict=worst.verdict,
        code=worst.code,
        message=all_valid if worst.verdict == Verdict.VALID else f"{folder}: {worst.message}",
        first_bad_seq=worst.first_bad_seq,
        logs=reports,
    )
    return _naming_absent(report, logs, keys)


def _naming_absent(
    report: VerificationReport, logs: list[LogFiles], keys: Collection[VerifierKey]
) -> VerificationReport:
    """The files cannot show whether a tenant's folder was lost or nothing of it is old enough, so it only says so."""
    if report.verdict != Verdict.VALID or logs[0].folder is None:
        return report
    pinned = set()
    for key in keys:
        with suppress(BadNoteError):  # It is no key of a log.
            pinned.add(tenant_folder(Origin.parse(key.name).tenant))
    if absent := pinned - {log.folder for log in logs}:
        report.message += f" But you pinned a key of {', '.join(sorted(absent))}, of which it holds no record."
    return report


def _verify_log(
    log: LogFiles,
    keys: Collection[VerifierKey],
    earlier: Checkpoint | None,
    witnesses: WitnessPolicy,
    copy: ExportCopy | None,
    advance: Callable[[int], None],
) -> VerificationReport:
    chain = SegmentChain(log, earlier.size if earlier else None, copy)
    try:
        for file in log.segments:
            chain.add(file)
            advance(1)
        chain.require_one_history()
        contents = _contents(chain)
        if earlier:
            require_unchanged(earlier, [*keys, *(key for signers in chain.lineages for key in signers)], witnesses)
            _check_earlier(chain, earlier)
            if str(earlier.origin) == contents.origin:
                contents.witnessed = read_witnessed([earlier], chain.last_seq, witnesses.keys)
    except BrokenExportError as error:
        return _invalid(error)
    except DivergedError as error:
        return VerificationReport(verdict=Verdict.DIVERGED, code=error.code, message=error.message, contents=contents)
    if copy:
        copy.manifest, copy.checkpoint = _as_manifest(chain, contents), chain.newest.checkpoint
        copy.witnessed = contents.witnessed
    report = judge_signers(chain.last.signers, keys, contents)
    if report.verdict == Verdict.VALID and (name := _first_unanchored(chain, keys)):
        message = f"It is consistent in itself, but {name} rests on a key that is not pinned."
        return VerificationReport(verdict=Verdict.UNANCHORED, code="unknown_key", message=message, contents=contents)
    return judge_witnesses(report, witnesses)


def _check_earlier(chain: SegmentChain, earlier: Checkpoint) -> None:
    """An archive stops short of its log, so a checkpoint that is later than its records is no sign of a divergence."""
    checkpoint = chain.last.checkpoint
    if not checkpoint.origin.same_log(earlier.origin):
        checkpoint.require_could_extend(earlier)
    elif chain.root_at_earlier is not None:
        chain.newest.checkpoint.require_began_with(earlier, chain.root_at_earlier)
    elif earlier.size == checkpoint.size:
        checkpoint.require_began_with(earlier, checkpoint.root)
    elif earlier.size < chain.first_seq:
        raise _no_proof(earlier, f"These segments begin at record {chain.first_seq:,}")
    else:
        doubt = " Either the copy was cut short, or the rest are not archived yet and it needs an older checkpoint."
        raise _no_proof(earlier, f"The archive stops at record {chain.last_seq:,}", doubt)


def _no_proof(earlier: Checkpoint, fact: str, advice: str = "") -> BrokenExportError:
    message = f"{fact}, and the checkpoint is of {counted(earlier.size, 'record')}.{advice}"
    return BrokenExportError(message, code="no_consistency_proof")


def _first_unanchored(chain: SegmentChain, keys: Collection[VerifierKey]) -> str | None:
    trusted = [signers for signers in chain.lineages if any(key in keys for key in signers)]
    known = {key for signers in trusted for key in signers}
    strangers = (name for signers, name in chain.lineages.items() if signers[-1] not in known)
    unproven = (
        signed.name
        for segments in chain.unconfirmed.values()
        for signed in segments
        if signed.has_removals and signed.signers not in trusted
    )
    return next(strangers, None) or next(unproven, None)


def _contents(chain: SegmentChain) -> Contents:
    newest = chain.newest.checkpoint
    return Contents(
        origin=str(newest.origin),
        size=newest.size,
        selection=layout.ExportSelection(from_seq=chain.first_seq, to_seq=chain.last_seq),
        records=chain.last_seq - chain.first_seq + 1,
        first_seq=chain.first_seq,
        last_seq=chain.last_seq,
        complete=True,
        withheld=0,
        expired=chain.removed["expired"],
        erased=chain.removed["erased"],
        signed_by=str(chain.last.signers[-1]),
        restores=newest.origin.epoch - 1,
    )


def _as_manifest(chain: SegmentChain, contents: Contents) -> layout.Manifest:
    """What an export of the same records would say, for a readable report. It lists no files."""
    return layout.Manifest(
        format_version=layout.FORMAT_VERSION,
        created_at=datetime.now(UTC),
        origin=contents.origin,
        selection=contents.selection,
        records=contents.records,
        first_seq=contents.first_seq,
        last_seq=contents.last_seq,
        omitted=layout.Omitted(
            withheld=layout.Withheld(0, []),
            expired=layout.Removed(contents.expired, list(chain.removed_in_copy["expired"])),
            erased=layout.Removed(contents.erased, list(chain.removed_in_copy["erased"])),
        ),
        protected=[],
        field_classes={},
        verifier_key=contents.signed_by,
        handovers=[],
        files={},
    )


def _invalid(error: BrokenExportError) -> VerificationReport:
    return VerificationReport(verdict=Verdict.INVALID, code=error.code, message=error.message, first_bad_seq=error.at)
