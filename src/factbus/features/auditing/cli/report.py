"""`factbus report`."""

import io
import shlex
from pathlib import Path
from zipfile import ZipFile

from factbus.cli import UsageError
from factbus.cli.evidence_files import replacing
from factbus.cli.operator import connect
from factbus.cli.options import Duration, Json, SinceOption, UntilOption, new_app, seconds
from factbus.cli.output import show
from factbus.errors import InvalidError
from factbus.features.auditing import api
from factbus.proofs.verifier import verify_export
from factbus.text import counted

app = new_app("report")

_MAKING_SECONDS = 600


@app.default
def report(
    folder: Path,
    /,
    *,
    effect: str | None = None,
    execution: str | None = None,
    actor: str | None = None,
    around: Duration = None,
    since: SinceOption = None,
    until: UntilOption = None,
    json: Json = False,
) -> None:
    """Write a case file: report.html, in plain sentences, and evidence.zip, the export that proves it.

    Args:
        folder: Where to write the two files. It is made if need be, and an earlier report in it is replaced.
        effect: A thing in another system, as SYSTEM:ID. The report covers the runs that made or changed it.
        execution: One run, with the runs that it started.
        actor: An agent or a person. The report covers their runs between `--since` and `--until`.
        around: How far before and after the effect or run to look for what else the agent touched. 1h by default.
    """
    if sum(map(bool, (effect, execution, actor))) != 1:
        raise UsageError(
            "Give exactly one of --effect, --execution and --actor.", hint="Write, say, --effect erp:CN-7."
        )
    if actor and around is not None:
        raise UsageError("--around needs an effect or a run.", field="around", hint="Give --since and --until instead.")
    if folder.exists() and not folder.is_dir():
        raise InvalidError(f"{folder} is not a folder.", hint="Name a folder for the two files, such as case-17.")
    chunks = connect(timeout_seconds=_MAKING_SECONDS).download(
        api.REPORT.path,
        effect=effect,
        execution=execution,
        actor=actor,
        around_seconds=seconds(around),
        since=since,
        until=until,
    )
    with ZipFile(io.BytesIO(b"".join(chunks))) as zipped:
        page, evidence = zipped.read(api.REPORT_PAGE), zipped.read(api.REPORT_EVIDENCE)
    verified = verify_export(evidence)
    if not (contents := verified.contents):
        raise InvalidError(f"The export that the server sent does not verify. {verified.message}")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    page_path, evidence_path = folder / api.REPORT_PAGE, folder / api.REPORT_EVIDENCE
    with replacing(page_path) as page_file, replacing(evidence_path) as evidence_file:
        page_file.write(page)
        evidence_file.write(evidence)
    answer = {
        "report": str(page_path),
        "evidence": str(evidence_path),
        "records": contents.records,
        "verifier_key": contents.signed_by,
    }
    check = shlex.join(["factbus", "verify", str(evidence_path), "--key", contents.signed_by])
    wrote = f"Wrote {page_path}, and {evidence_path} with the {counted(contents.records, 'record')} that it rests on."
    show(answer, wrote, f"Check it with: {check}", json=json)
