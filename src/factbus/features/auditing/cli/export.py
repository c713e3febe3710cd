"""`factbus export`."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from factbus.cli.evidence_files import read_checkpoint, replacing
from factbus.cli.operator import connect
from factbus.cli.options import Json, SinceOption, UntilOption, new_app
from factbus.cli.output import note, progress, show
from factbus.features.auditing import api
from factbus.proofs.archive import open_archive
from factbus.proofs.checkpoint import DivergedError
from factbus.proofs.manifest import Manifest
from factbus.proofs.verifier import read_manifest
from factbus.text import counted

app = new_app("export")

_SEARCH_SECONDS = 600  # Nothing is sent while the server passes over records that do not match.


@app.default
def export(
    out: Path,
    /,
    *,
    from_seq: int | None = None,
    to_seq: int | None = None,
    since: SinceOption = None,
    until: UntilOption = None,
    execution: str | None = None,
    actor: str | None = None,
    after_checkpoint: Path | None = None,
    json: Json = False,
) -> None:
    """Write the ledger, or the part that matches every option given, to a zip that verifies offline.

    Args:
        out: The zip to write.
        from_seq: The first record.
        to_seq: The last record.
        execution: One run, with the runs that it started.
        actor: One actor's id. For a person, their pseudonym, or their own id if you may resolve pseudonyms.
        after_checkpoint: An earlier checkpoint. The export then proves that the log still begins with it.
    """
    earlier = read_checkpoint(after_checkpoint) if after_checkpoint else None
    with replacing(out) as file, progress("Exporting", unit="bytes") as advance:
        for chunk in connect(timeout_seconds=_SEARCH_SECONDS).download(
            api.EXPORT.path,
            from_seq=from_seq,
            to_seq=to_seq,
            since=since,
            until=until,
            execution=execution,
            actor=actor,
            after_size=earlier.size if earlier else None,
        ):
            advance(file.write(chunk))
        file.flush()
        with open_archive(Path(file.name)) as archive:
            manifest, checkpoint, _ = read_manifest(archive)
    answer = {
        "path": str(out),
        "origin": manifest.origin,
        "size": checkpoint.size,
        "records": manifest.records,
        "first_seq": manifest.first_seq,
        "last_seq": manifest.last_seq,
        **_missing(manifest),
        "verifier_key": manifest.verifier_key,
    }
    show(answer, *_described(manifest, out), json=json)
    if earlier:
        try:
            checkpoint.require_could_extend(earlier)
        except DivergedError as error:
            note(f"It will not verify after {after_checkpoint}. {error.message}")


def _missing(manifest: Manifest) -> dict[str, int]:
    omitted = manifest.omitted
    return {"withheld": omitted.withheld.count, "expired": omitted.expired.count, "erased": omitted.erased.count}


def _described(manifest: Manifest, out: Path) -> Iterator[str]:
    yield f"Wrote {counted(manifest.records, 'record')}, {manifest.first_seq:,} to {manifest.last_seq:,}, to {out}."
    if missing := [f"{count:,} {reason}" for reason, count in _missing(manifest).items() if count]:
        yield f"Payloads missing: {', '.join(missing)}."
    yield f"Check it with: {shlex.join(['factbus', 'verify', str(out), '--key', manifest.verifier_key])}"
