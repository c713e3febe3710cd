"""`factbus keys`."""

import asyncio

from factbus.cli.installation import DEFAULT_INSTALLATION, InstallationOptions
from factbus.cli.options import Json, new_app
from factbus.cli.output import print_json, progress, say
from factbus.errors import FactbusError
from factbus.features.keys.rotating import Rotated, rotate_master_key
from factbus.server.logs import configure_logs
from factbus.store.key_file import KeyFile
from factbus.text import counted

app = new_app("keys")


@app.command
def rotate_master(*, installation: InstallationOptions = DEFAULT_INSTALLATION, json: Json = False) -> None:
    """Replace the master key and every log's signing key. Stop the servers first.

    The new key is left in the key file. Copies of the database in the data folder are deleted. If it is interrupted,
    run it again.
    """
    configure_logs("critical")  # what happened is reported below, in words
    settings = installation.settings()
    with progress("Encrypting") as advance:
        rotated = asyncio.run(rotate_master_key(settings, advance))
    if json:
        print_json(rotated)
    else:
        _describe(rotated, KeyFile(settings.master_key_file))
    if rotated.not_cleaned:
        raise FactbusError(
            f"The key was replaced, but the database's files may still hold old ciphertext. {rotated.not_cleaned}",
            code="files_not_cleaned",
            hint="Put that right, and run this again.",
        )


def _describe(rotated: Rotated, file: KeyFile) -> None:
    secrets = counted(sum(rotated.secrets.values()), "secret")
    say(f"Replaced master key {rotated.old_key_id} with {rotated.key_id}, and encrypted {secrets} again.")
    say("Each log has a new signing key. If the master key leaked, auditors must pin these in place of the old:")
    for key in rotated.verifier_keys.values():
        say(f"  {key}")
    if rotated.deleted_copies:
        say(f"Deleted the copies of the database that the old key opens: {', '.join(rotated.deleted_copies)}.")
    for copy in rotated.kept_copies:
        say(("Warning:", "bold yellow"), f" The old key still opens {copy}, which was kept because a log is halted.")
    for table, count in rotated.unreadable.items():
        say(("Warning:", "bold yellow"), f" Left {counted(count, 'damaged value')} in {table}, which no key opens.")
    say(f"Now keep a copy of {file.path}, give it to any other servers, and take a backup.")
    say(f"Restoring an earlier backup also needs {file.retired_path}.")
