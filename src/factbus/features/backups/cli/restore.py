"""`factbus restore`."""

import asyncio
import dataclasses
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from factbus.cli.evidence_files import read_checkpoint
from factbus.cli.installation import DEFAULT_INSTALLATION, InstallationOptions
from factbus.cli.options import Json, new_app
from factbus.cli.output import print_json, progress, say
from factbus.features.backups import restoring
from factbus.features.privacy.journal import UNKNOWN_REVOCATIONS
from factbus.server.logs import configure_logs
from factbus.text import counted

app = new_app("restore")


@app.default
def restore(
    path: Path,
    /,
    *,
    replace: bool = False,
    accept: bool = False,
    checkpoint: list[Path] | None = None,
    archive: Annotated[str | None, Parameter(env_var="FACTBUS_ARCHIVE")] = None,
    installation: InstallationOptions = DEFAULT_INSTALLATION,
    json: Json = False,
) -> None:
    """Restore a backup to a data folder, or to PostgreSQL. Stop the servers first.

    Args:
        path: A file that `factbus backup` wrote.
        replace: Replace the database that is there. SQLite's files are set aside; PostgreSQL's rows are deleted.
        accept: Give up what was lost: start a new epoch for each log that contradicts its checkpoint, not halt it.
        checkpoint: A log's latest checkpoint, such as a watcher's, if the data folder's own were lost. Repeatable.
        archive: Where the archive is, if it has moved since the backup. Restoring only reads it.
    """
    configure_logs("critical")  # a halted log is reported below, in words
    settings, checkpoints = (
        dataclasses.replace(installation.settings(), archive=archive),
        [read_checkpoint(file) for file in checkpoint or ()],
    )
    with progress("Restoring") as advance:
        backup, halted, unchecked, accepted, set_aside, reencrypted = restoring.restore(
            path, settings, checkpoints, replace=replace, accept=accept, advance=advance
        )
        repeated, is_known = asyncio.run(restoring.repeat_revocations(settings, backup))
    if json:
        outcomes = {"halted": halted, "unchecked": unchecked, "accepted": accepted, "reencrypted": reencrypted}
        revocations = {"repeated": repeated, "warning": None if is_known else UNKNOWN_REVOCATIONS}
        print_json({"backup": backup, **outcomes, **revocations, "set_aside": set_aside and str(set_aside)})
        return
    say(
        f"Restored {counted(sum(backup.sizes.values()), 'record')} of {counted(len(backup.sizes), 'tenant')},"
        f" as they were at {backup.created_at:%Y-%m-%d %H:%M:%S}Z."
    )
    if set_aside:
        say(f"What it replaced is in {set_aside}. An erasure of anyone whom it names will delete it.")
    if reencrypted:
        say("The backup's master key has been replaced, so it was moved to the current one, with new signing keys.")
    if repeated.revocations or repeated.erasures:
        say(
            f"Repeated what was done since the backup: {counted(repeated.revocations, 'revocation')}"
            f" and {counted(repeated.erasures, 'erasure')}."
        )
    if repeated.holds:
        say("Holds were placed or released since the backup, and have been again. See `factbus holds list`.")
    if not is_known:
        say(("Warning:", "bold yellow"), f" {UNKNOWN_REVOCATIONS}")
    for tenant, reason in halted.items():
        say((f"{tenant}:", "bold yellow"), f" {reason}")
    if unchecked:
        say(
            f"There was no checkpoint to compare with for: {', '.join(unchecked)}. Records may have been lost. If none"
            " were, and you want to stay in the same epoch, restore again with --replace and --checkpoint."
        )
    if accepted:
        say(f"A new epoch begins for: {', '.join(accepted)}. Tell whoever watches or audits them.")
    say("Start `factbus serve` with the same --data, --database and --key-file.")
    if place := archive or backup.archive:
        say(f"It also needs --archive {place}, where no other copy of this database may be serving.")
    say("Tokens made since the backup are gone. For a new owner's token, run `factbus tokens recover`.")
