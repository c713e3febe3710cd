"""`factbus witness`."""

import re
import signal
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from factbus.cli import UsageError
from factbus.cli.evidence_files import read_keys
from factbus.cli.options import Json, new_app
from factbus.cli.output import print_json, say
from factbus.features.witnessing.serving import WitnessServer
from factbus.features.witnessing.state import WitnessFolder
from factbus.features.witnessing.witness import Notice, Witness
from factbus.proofs.checkpoint import Origin
from factbus.proofs.notes import KEY_NAME, BadNoteError
from factbus.store.files import FolderInUseError, lock_folder, make_private_folder

_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):([0-9]{1,5})")

app = new_app("witness")


@app.default
def witness(
    *, state: Path, log_key: list[str], listen: str = "127.0.0.1:4319", name: str | None = None, json: Json = False
) -> None:
    """Cosign logs' checkpoints, and refuse a fork or a rollback. Run it where the log's operator has no access.

    Args:
        state: The folder for its key and what it has cosigned. Its verifier key is in `witness.vkey` there.
        log_key: The verifier key of a log to witness, or a file of them. Repeatable.
        listen: HOST:PORT, at which the log's server can reach it.
        name: What exports call this witness, such as `audit.example.com/w1`. It is set at the first start.
    """
    keys = read_keys(log_key, option="log-key")
    try:
        for key in keys:
            Origin.parse(key.name)
    except BadNoteError:
        hint = "Give the line that `factbus ledger key` prints."
        raise UsageError("--log-key is not the key of a factbus log.", field="log-key", hint=hint) from None
    if not (address := _ADDRESS.fullmatch(listen)) or int(address[3]) >= 2**16:
        raise UsageError("--listen is not HOST:PORT.", field="listen", hint="Write, say, 0.0.0.0:4319 or [::1]:4319.")
    if name is not None and not re.fullmatch(KEY_NAME, name):
        raise UsageError("--name must not be empty, or hold a space or a plus sign.", field="name")
    if (state := state.expanduser()).is_file():
        raise UsageError(f"{state} is a file, not a folder.", field="state", hint="Name a folder with --state.")
    make_private_folder(state)
    try:
        with lock_folder(state):
            folder = WitnessFolder(state, name)
            rules = Witness(folder, keys, lambda notice: _show(notice, json=json))
            with WitnessServer(address[1] or address[2], int(address[3]), rules) as server:
                signal.signal(signal.SIGTERM, signal.default_int_handler)
                with suppress(KeyboardInterrupt):
                    _greet(f"http://{listen.rpartition(':')[0]}:{server.server_port}", folder, rules, json=json)
                    server.serve_forever()
    except FolderInUseError as error:
        error.hint = "Stop it, or choose another folder with --state."
        raise


def _greet(url: str, folder: WitnessFolder, rules: Witness, *, json: bool) -> None:
    key = str(folder.cosigner.key)
    if json:
        print_json({"url": url, "verifier_key": key, "origins": sorted(rules.origins)}, line=True)
    else:
        say(f"Witnessing {', '.join(sorted(rules.origins)) or 'nothing: each key is of an epoch that has ended'}.")
        say(f"Its verifier key is in {folder.key_file}. Have the log's server started with: --witness '{url}={key}'")
    sys.stdout.flush()


def _show(notice: Notice, *, json: bool) -> None:
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    with suppress(OSError):  # It goes on witnessing when nobody reads its output.
        if json:
            print_json({"time": now, **notice._asdict()}, line=True)
        else:
            say(f"{now} {notice.origin}: ", ("Refused. " if notice.event == "refused" else "", "red"), notice.message)
        sys.stdout.flush()
