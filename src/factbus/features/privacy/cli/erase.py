"""`factbus erase`."""

from collections.abc import Iterator

from factbus.cli.operator import call
from factbus.cli.options import Json, new_app
from factbus.cli.output import progress, show
from factbus.features.privacy import api
from factbus.text import counted

app = new_app("erase")

_TIMEOUT_SECONDS = 6 * 3600


@app.default
def erase(subject: str, *, dry_run: bool = False, skip_vacuum: bool = False, json: Json = False) -> int:
    """Remove every payload that names a person, and the copies made from them. Proofs and totals stay as they are.

    Args:
        subject: The person's name, address or pseudonym, as events give it.
        dry_run: Count what would go, and change nothing.
        skip_vacuum: Do not rewrite the database's files, which pauses writers. For all but the last of many erasures.
    """
    with progress("Searching" if dry_run else "Erasing"):
        report = call(api.ERASE, subject=subject, dry_run=dry_run, vacuum=not skip_vacuum, timeout=_TIMEOUT_SECONDS)
    show(report, *_sentences(report), json=json)
    return int(not (dry_run or skip_vacuum or report.vacuumed))


def _sentences(report: api.Erased) -> Iterator[str]:
    erased, revoked = ("Would erase", "Would revoke") if report.dry_run else ("Erased", "Revoked")
    types = ", ".join(f"{count:,} {type}" for type, count in sorted(report.types.items()))
    if types:
        yield f"{erased} {counted(report.records, 'payload')}: {types}."
    elif not report.held:
        yield "No payload names this subject."
    if report.inputs:
        yield f"{erased} {counted(report.inputs, 'kept input')}."
    for hold in report.holds:
        kept = f"{counted(hold.records, 'payload')} and {counted(hold.inputs, 'input')}"
        yield f"The hold {hold.name} {'would keep' if report.dry_run else 'kept'} back {kept}."
    if report.holds and not report.dry_run:
        yield "The erasure is not complete. Erase again once those holds are released."
    if report.quarantined:
        yield f"{erased} {counted(report.quarantined, 'quarantined event')}."
    if report.tokens_revoked:
        yield f"{revoked} {counted(report.tokens_revoked, 'token')} of theirs."
    if agents := ", ".join(report.agents):
        yield f"These agents {'would stop' if report.dry_run else 'stop'} until they are given new tokens: {agents}."
    if copies := ", ".join(report.copies):
        yield f"{'Would delete' if report.dry_run else 'Deleted'} these copies in the data folder: {copies}."
    if report.headers:
        yield f"The name stays in {counted(report.headers, 'header')}, as an id, a source or a machine actor."
    if report.policies:
        yield f"The name stays in {report.policies:,} of the policies. Edit those, then erase again."
    if report.dry_run:
        yield "Nothing was changed."
        return
    if report.vacuum_error:
        yield report.vacuum_error
    if not report.vacuumed:
        yield "The database's files were not rewritten and may hold stale copies. Erase again to rewrite them."
    yield "Earlier exports, backups and whatever was already delivered are out of reach."
