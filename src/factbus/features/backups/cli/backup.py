"""`factbus backup`."""

from pathlib import Path

from factbus.cli.installation import DEFAULT_INSTALLATION, InstallationOptions
from factbus.cli.options import Json, new_app
from factbus.cli.output import progress, show
from factbus.features.backups.saving import back_up
from factbus.text import counted

app = new_app("backup")


@app.default
def backup(
    out: Path,
    /,
    *,
    include_key: bool = False,
    installation: InstallationOptions = DEFAULT_INSTALLATION,
    json: Json = False,
) -> None:
    """Copy the whole database, every tenant's, to one file. Servers may go on running.

    Args:
        out: The zip to write.
        include_key: Add the master key. Whoever has the backup can then read every secret and sign as your logs.
    """
    settings = installation.settings()
    with progress("Backing up") as advance:
        made = back_up(out, settings, include_key=include_key, advance=advance)
    show(
        made,
        f"Backed up {counted(sum(made.sizes.values()), 'record')} of {counted(len(made.sizes), 'tenant')} to {out}.",
        "It holds the master key: guard it as you do the server."
        if include_key
        else f"It cannot be restored without {settings.master_key_file}. Keep a copy of that somewhere else.",
        *(
            [f"Older records are not in it: they are in the archive at {made.archive}. Copy that next."]
            if made.archive
            else []
        ),
        json=json,
    )
