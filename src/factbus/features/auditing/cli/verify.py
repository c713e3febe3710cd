"""`factbus verify`."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from factbus.cli import UsageError
from factbus.cli.evidence_files import read_checkpoint, read_keys, replacing
from factbus.cli.options import Json, new_app
from factbus.cli.output import note, print_json, progress, say
from factbus.features.auditing.reports.case import ReportTooLargeError, new_copy, read_case
from factbus.features.auditing.reports.rendering import render_report
from factbus.proofs.verifier import Contents, Verdict, verify_export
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


@app.default
def verify(
    path: Path,
    /,
    *,
    key: list[str] | None = None,
    after_checkpoint: Path | None = None,
    html: Path | None = None,
    json: Json = False,
) -> int:
    """Check an export, with no server. Exits 0 if it is valid, 1 if invalid or diverged, and 3 if unanchored.

    Args:
        path: The export's zip, or its unpacked folder.
        key: A verifier key that you trust, or a file of them. Repeatable. A key's successors are trusted too.
        after_checkpoint: A checkpoint that you kept. The log must still begin with everything that it covers.
        html: If the export is valid, write a readable report of it to this file.
    """
    keys = read_keys(key)
    earlier = read_checkpoint(after_checkpoint) if after_checkpoint else None
    if html and (html.resolve() == path.resolve() or path.resolve() in html.resolve().parents):
        raise UsageError("--html would write over the export, or into it.", field="html", hint="Name a file beside it.")
    copy = new_copy() if html else None
    report = verify_export(
        path, keys, earlier=earlier, copy=copy, progress=lambda total: progress("Verifying", total=total)
    )
    status, colour, advice = _OUTCOMES[report.verdict]
    if html and copy and report.verdict == Verdict.VALID:
        if not copy.is_whole:  # Not with status 1, which says that the export is invalid.
            raise UsageError(f"The export is valid, but too large. {ReportTooLargeError().message}", field="html")
        with replacing(html) as file:
            file.write(render_report(read_case(copy)))
        advice = f"Wrote the report to {html}."
    elif html:
        note("No report was written, since the export is not shown to be valid.")
    if json:
        print_json(report)
        return status
    say((f"{report.verdict.capitalize()}.", f"bold {colour}"), f" {report.message}")
    if report.contents:
        for sentence in _described(report.contents):
            say(sentence)
        if earlier and report.verdict != Verdict.DIVERGED:
            say(f"The log still begins with the {counted(earlier.size, 'record')} of the earlier checkpoint.")
    if advice:
        say(advice)
    return status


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
