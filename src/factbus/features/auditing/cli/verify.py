"""`factbus verify`."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import msgspec

from factbus.cli import UsageError
from factbus.cli.evidence_files import read_checkpoint, read_keys, read_witness_keys, replacing
from factbus.cli.options import Json, new_app
from factbus.cli.output import note, print_json, progress, say
from factbus.errors import InvalidError
from factbus.features.auditing.reports.case import ReportTooLargeError, new_copy, read_case
from factbus.features.auditing.reports.rendering import render_report
from factbus.proofs.checkpoint import Checkpoint, Origin
from factbus.proofs.segments.folder import is_archive
from factbus.proofs.verifier import Contents, Verdict, VerificationReport, verify_export
from factbus.proofs.witnessed import WitnessPolicy
from factbus.text import counted

app = new_app("verify")

_OUTCOMES = {
    Verdict.VALID: (0, "green", None),
    Verdict.INVALID: (
        1,
        "red",
        "Do not rely on it. Ask for a new export, and check that against a checkpoint you kept.",
    ),
    Verdict.DIVERGED: (
        1,
        "red",
        "Keep this export and that checkpoint: they are the evidence. Ask the log's operator.",
    ),
    Verdict.UNANCHORED: (
        3,
        "yellow",
        "Get the key from the log's operator (`factbus ledger key`), and pin it with --key.",
    ),
}
_ARCHIVE_ADVICE = {
    Verdict.INVALID: "Do not rely on it. If it is a copy, copy it again. Otherwise ask the log's operator.",
    Verdict.DIVERGED: "Keep this archive and that checkpoint: they are the evidence. Ask the log's operator.",
    Verdict.UNANCHORED: (
        "Get each tenant's key from the log's operator (`factbus ledger key`), and pin it with --key."
        " If it was rotated after these records were archived, pin the earlier one."
    ),
}
_WITNESS_ADVICE = {
    "no_cosignatures": (
        "Release 1 made none. Ask for a new export, from a server that runs with `serve --witness`,"
        " once `factbus ledger witnesses` shows that it has been cosigned."
    ),
    "no_quorum": "Ask for a new export, once `factbus ledger witnesses` shows that your witnesses have caught up.",
    "archive": (
        "An archive holds no cosignatures. Verify an export of these records instead,"
        " or give a cosigned checkpoint that ends within them as --after-checkpoint."
    ),
}


@app.default
def verify(
    path: Path,
    /,
    *,
    key: list[str] | None = None,
    after_checkpoint: Path | None = None,
    witness: list[str] | None = None,
    quorum: int | None = None,
    html: Path | None = None,
    json: Json = False,
) -> int:
    """Check an export or an archive, with no server. Exits 0 if valid, 1 if invalid or diverged, and 3 if unanchored.

    Args:
        path: The export's zip or its unpacked folder. Or an archive's folder, or one tenant, day or segment of it.
        key: A verifier key that you trust, or a file of them. Repeatable. A key's successors are trusted too.
        after_checkpoint: A checkpoint that you kept. The log must still begin with everything that it covers.
        witness: The key of a witness that you trust, or a file of them. Repeatable.
        quorum: How many of those must have cosigned. By default, all.
        html: If it is valid, write a readable report of it to this file.
    """
    keys = read_keys(key)
    try:
        witnesses = WitnessPolicy.of(read_witness_keys(witness), quorum)
    except InvalidError as error:
        raise UsageError(error.message, field=error.field, hint=error.hint) from None
    earlier = read_checkpoint(after_checkpoint) if after_checkpoint else None
    what = "archive" if is_archive(path) else "export"
    if what == "archive":
        from factbus.proofs.segments.verifier import verify_archive  # It needs the `archive` extra.
    if html and (html.resolve() == path.resolve() or path.resolve() in html.resolve().parents):
        raise UsageError(
            f"--html would write over the {what}, or into it.", field="html", hint="Name a file beside it."
        )
    copy = new_copy() if html else None
    check = verify_archive if what == "archive" else verify_export
    report = check(
        path,
        keys,
        earlier=earlier,
        witnesses=witnesses,
        copy=copy,
        progress=lambda total: progress("Verifying", total=total),
    )
    status, _, advice = _OUTCOMES[report.verdict]
    if what == "archive":
        advice = _ARCHIVE_ADVICE.get(report.verdict)
    if report.code in _WITNESS_ADVICE:
        advice = _WITNESS_ADVICE["archive" if what == "archive" else report.code]
    if html and copy and report.verdict == Verdict.VALID:
        if report.logs:
            raise UsageError("The archive is valid, but a report is of one tenant.", hint="Give that tenant's folder.")
        if not copy.is_whole:  # Not with status 1, which says that the export is invalid.
            raise UsageError(f"The {what} is valid, but too large. {ReportTooLargeError().message}", field="html")
        with replacing(html) as file:
            file.write(render_report(read_case(copy)))
        advice = f"Wrote the report to {html}."
    elif html:
        note(f"No report was written, since the {what} is not shown to be valid.")
    if json:
        print_json(report)
        return status
    _show(report, earlier, what)
    for folder, log in (report.logs or {}).items():
        say(f"{folder}/")
        _show(log, earlier, what)
    if advice:
        say(advice)
    return status


def _show(report: VerificationReport, earlier: Checkpoint | None, what: str) -> None:
    say((f"{report.verdict.capitalize()}.", f"bold {_OUTCOMES[report.verdict][1]}"), f" {report.message}")
    if not (contents := report.contents):
        return
    for sentence in (*_described(contents), *_witnessing(contents)):
        say(sentence)
    if what == "archive" and contents.last_seq < contents.size:
        say("The later records are still in the database, or missing from this copy: see `factbus archive status`.")
    if earlier and report.verdict != Verdict.DIVERGED and earlier.origin.same_log(Origin.parse(contents.origin)):
        say(f"The log still begins with the {counted(earlier.size, 'record')} of the earlier checkpoint.")


def _described(contents: Contents) -> Iterator[str]:
    yield (
        f"It holds {counted(contents.records, 'record')}, {contents.first_seq:,} to {contents.last_seq:,},"
        f" of the {contents.size:,} in {contents.origin}."
    )
    if contents.complete:
        yield "Completeness is proven: no record of that range is left out."
    else:
        conditions = ", ".join(f"{name} {value}" for name, value in msgspec.to_builtins(contents.selection).items())
        yield "It was selected for a report." if contents.selection.report else f"It was selected by {conditions}."
        yield "Only inclusion is proven: each record is in the log, but a selection may leave out others that match."
    if contents.withheld or contents.expired or contents.erased:
        yield (
            f"Payloads missing: {contents.withheld:,} withheld, {contents.expired:,} expired,"
            f" {contents.erased:,} erased."
        )
    if contents.restores:
        yield f"The log has been through {counted(contents.restores, 'restore')}, in which records may have been lost."


def _witnessing(contents: Contents) -> Iterator[str]:
    for each in contents.witnessed:
        if each.pinned:
            records = counted(each.size, "record")
            yield f"The witness {each.name} had seen the log's first {records} by {_at(each.time)}."
    if others := [each.name for each in contents.witnessed if not each.pinned]:
        yield f"It has cosignatures by keys that you did not pin, which count for nothing: {', '.join(others)}."
    if quorum := contents.quorum:
        yield f"Its records up to {quorum.last_seq:,} had a quorum of {quorum.needed} by {_at(quorum.time)}."
        if quorum.last_seq < contents.last_seq:
            yield f"Those after it, to {contents.last_seq:,}, have none: the operator could have rewritten them."
        if contents.restores:
            yield "The witnesses vouch for this history only since the last restore."


def _at(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"
