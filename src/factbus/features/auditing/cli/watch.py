"""`factbus ledger watch`: checks from another machine that a log never contradicts the checkpoints it signed."""

import time
from datetime import UTC, datetime
from itertools import dropwhile
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
import platformdirs

from factbus.api.operation import Operation
from factbus.cli import UsageError
from factbus.cli.evidence_files import read_checkpoint, read_keys, replacing
from factbus.cli.operator import operator_target
from factbus.cli.options import Duration, Json
from factbus.cli.output import note, print_json, say
from factbus.client.calling import call_operation
from factbus.client.connection import BlockingConnection
from factbus.client.modes import finish
from factbus.errors import FactbusError, InvalidError, UnavailableError
from factbus.features.auditing import api
from factbus.proofs.checkpoint import Checkpoint, DivergedError, lineage
from factbus.proofs.notes import UnknownKeyError, VerifierKey
from factbus.proofs.ranges import ranges_text
from factbus.text import counted

T = TypeVar("T")

_DEFAULT_SECONDS = 30


class LedgerConnection:
    """One connection for many calls. It keeps its server's address while that server is down."""

    def __init__(self, *, timeout_seconds: float = 30) -> None:
        self._connection = BlockingConnection(operator_target(timeout_seconds=timeout_seconds))
        self.url = self._connection.target.url

    def call(self, operation: Operation[T], **query: Any) -> T:
        return finish(call_operation(self._connection, operation, **query))


def watch(
    *,
    state: Path | None = None,
    key: list[str] | None = None,
    every: Duration = None,
    once: bool = False,
    json: Json = False,
) -> None:
    """Keep the log's checkpoints, and exit 1 as soon as it contradicts them or is damaged. Run it on another machine.

    Args:
        state: The folder for this log's checkpoints. By default, one for this server in your user's state folder.
        key: The verifier key to trust, or a file of them. Without it, the first one seen is trusted.
        every: How often to look. By default, 30s.
        once: Look once, as from cron. A server that does not answer is then a failure.
    """
    seconds = _DEFAULT_SECONDS if every is None else every.total_seconds()
    if not seconds:
        raise UsageError("--every must be above zero.", field="every")
    pinned, server = read_keys(key), LedgerConnection()
    folder = state or platformdirs.user_state_path("factbus") / "watch" / quote(server.url, safe="")
    watcher, shown = Watcher(server, folder, pinned), None
    note(f"Watching {server.url}, and keeping its checkpoints in {folder}")
    while True:
        try:
            checkpoint = watcher.look()
            if problems := damage_in(server.call(api.STATUS)):
                raise FactbusError(" ".join(problems), code="ledger_damaged", hint="Ask the log's operator.")
            if checkpoint != shown:
                _show(shown := checkpoint, json=json)
        except UnavailableError as error:
            if once:
                raise
            note(f"{error.message} Trying again.")
        if once:
            return
        time.sleep(seconds)


def damage_in(status: api.LedgerStatus, *, most: int = 5) -> list[str]:
    """A sentence for each kind of damage in the log."""
    kinds = {"The log is damaged at": status.damaged, "The log's stored tree is damaged over": status.damaged_tree}
    return [f"{start} {ranges_text(ranges, most=most)}." for start, ranges in kinds.items() if ranges]


class Watcher:
    """Its folder has the latest `checkpoint`, the `key` that signed it, and all of them in `history.jsonl`."""

    def __init__(self, server: LedgerConnection, folder: Path, pinned: list[VerifierKey]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._server = server
        self._folder = folder
        self._pinned = pinned
        self._checkpoint_file = folder / "checkpoint"
        self._key_file = folder / "key"

    def look(self) -> Checkpoint:
        """Fetch the present checkpoint and keep it, or raise if it does not follow from the last one kept."""
        kept = read_checkpoint(self._checkpoint_file) if self._checkpoint_file.exists() else None
        checkpoint = self._fetch()
        try:
            if kept:
                self._require_follows(checkpoint, kept)
            signer = self._trusted_signer(checkpoint)
        except (DivergedError, InvalidError) as error:
            self._save(self._folder / "refused-checkpoint", str(checkpoint))
            error.hint = (
                f"The evidence is in {self._folder}. Ask the log's operator."
                " To start afresh, or to watch another log, give a new --state."
            )
            raise
        if checkpoint != kept:
            with (self._folder / "history.jsonl").open("ab") as history:
                history.write(msgspec.json.encode({"seen_at": datetime.now(UTC), "note": str(checkpoint)}) + b"\n")
            self._save(self._key_file, f"{signer}\n")
            self._save(self._checkpoint_file, str(checkpoint))
        return checkpoint

    def _fetch(self) -> Checkpoint:
        try:
            return Checkpoint.parse(self._server.call(api.CHECKPOINT))
        except UnavailableError as error:
            if error.code == "ledger_halted":  # Waiting would not help, and nobody would hear of it.
                raise DivergedError(error.message, code=error.code) from None
            raise

    def _require_follows(self, checkpoint: Checkpoint, kept: Checkpoint) -> None:
        checkpoint.require_could_extend(kept)
        proof = api.Proof([])
        if 0 < kept.size < checkpoint.size:
            sizes = {"from": kept.size, "to": checkpoint.size}
            proof = self._server.call(api.CONSISTENCY, **sizes)
        checkpoint.require_extends(kept, proof.hashes)
        if checkpoint.origin != kept.origin:
            raise DivergedError(
                f"The log was restored from a backup, and is now {checkpoint.origin}."
                f" It still has the {counted(kept.size, 'record')} seen here, but may have lost later ones."
            )

    def _trusted_signer(self, checkpoint: Checkpoint) -> VerifierKey:
        # Fetched after the checkpoint, so that it holds the signer even if the key is rotated in between.
        published = self._server.call(api.KEY)
        keys = lineage(VerifierKey.parse(published.verifier_key), published.handovers)
        last_seen = read_keys([str(self._key_file)]) if self._key_file.exists() else []
        # Both must vouch, so that a key which has handed over cannot sign again.
        vouched = (_from_first_of(trusted, keys) for trusted in (self._pinned, last_seen) if trusted)
        keys = min(vouched, key=len, default=keys)
        signed = {(line.name, line.key_id) for line in checkpoint.note.signatures}
        signer = next(
            (key for key in keys if key.name == str(checkpoint.origin) and (key.name, key.id) in signed), None
        )
        if signer is None:
            raise UnknownKeyError("The checkpoint is signed by an unknown key: no trusted key handed over to it.")
        checkpoint.note.verify([signer])
        if not (self._pinned or last_seen):
            note(f"Trusting {signer} from now on. Compare it with the key that the log's operator gave you.")
        return signer

    def _save(self, path: Path, text: str) -> None:
        with replacing(path) as file:
            file.write(text.encode())


def _from_first_of(trusted: list[VerifierKey], keys: list[VerifierKey]) -> list[VerifierKey]:
    return list(dropwhile(lambda key: key not in trusted, keys))


def _show(checkpoint: Checkpoint, *, json: bool) -> None:
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    if json:
        print_json({"seen_at": now, "origin": str(checkpoint.origin), "size": checkpoint.size}, line=True)
    else:
        say(f"{now} {checkpoint.origin} is consistent at {counted(checkpoint.size, 'record')}.")
