"""What `factbus witness` cosigns. The order of its checks, and its statuses, are those of c2sp.org/tlog-witness.

- It cosigns a checkpoint only if that begins with the last one that it cosigned, and stores it first.
- It trusts the keys that it was given. One that hands over within its epoch is replaced by its successor, for good.
- It follows no handover into a new epoch, or an operator could escape it by accepting a restore. Its own operator
  must give it the new key, and it then stops cosigning the earlier epochs.
"""

import threading
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from factbus.errors import InvalidError
from factbus.features.witnessing.state import LogState, WitnessFolder
from factbus.proofs.checkpoint import Checkpoint, DivergedError, Origin, read_handover
from factbus.proofs.merkle import EMPTY_ROOT
from factbus.proofs.notes import Note, VerifierKey
from factbus.proofs.witness_protocol import SIZE_MEDIA_TYPE, AddCheckpoint, origin_hash


class Answer(NamedTuple):
    status: int
    body: str
    media_type: str = "text/plain; charset=utf-8"


class Notice(NamedTuple):
    """Something for the witness's operator to read. `event` is `cosigned`, `followed` or `refused`."""

    event: str
    origin: str
    message: str


class Witness:
    def __init__(self, folder: WitnessFolder, log_keys: Sequence[VerifierKey], tell: Callable[[Notice], None]) -> None:
        self._folder = folder
        self._pinned = log_keys
        self._tell = tell
        # Held from reading a log's state until saving it, or a slower request could roll that state back.
        self._lock = threading.Lock()
        origins = {Origin.parse(name) for name in (*(key.name for key in log_keys), *folder.logs)}
        ended = {str(it) for it in origins for later in origins if it.same_log(later) and it.epoch < later.epoch}
        self.origins = {key.name for key in log_keys} - ended

    def add_checkpoint(self, request: AddCheckpoint) -> Answer:
        origin = request.note.text.partition("\n")[0]
        if origin not in self.origins:
            self._tell_of_restore(origin)
            return Answer(404, "This witness does not follow that log.\n")
        with self._lock:
            log = self._folder.logs.get(origin, LogState(origin))
            keys = self._trusted(log)
            try:
                request.note.verify(keys)
            except InvalidError:
                return Answer(403, "No key that this witness trusts has signed the checkpoint.\n")
            ids = {(key.name, key.id) for key in keys}
            lines = tuple(dict.fromkeys(line for line in request.note.signatures if (line.name, line.key_id) in ids))
            checkpoint = Checkpoint.parse(str(Note(request.note.text, lines)))
            if refusal := self._refusal(log, checkpoint, request):
                return refusal
            now = datetime.now(UTC)
            self._folder.save(replace(log, checkpoint=str(checkpoint), cosigned_at=now))
            self._tell(Notice("cosigned", origin, f"Cosigned at size {checkpoint.size:,}."))
            return Answer(200, str(self._folder.cosigner.cosign(checkpoint.note.text, now)))

    def add_handovers(self, handovers: Sequence[str]) -> Answer:
        """Follow those that lead on from a trusted key, oldest first. The rest change nothing."""
        for old, new in map(read_handover, handovers):
            with self._lock:
                log = self._folder.logs.get(old.name, LogState(old.name))
                is_new = new != old and new.name == old.name and str(new) not in log.successors
                if is_new and old.name in self.origins and old in self._trusted(log):
                    self._folder.save(replace(log, successors=log.successors | {str(old): str(new)}))
                    self._tell(Notice("followed", old.name, f"Its key has handed over to {new}"))
        return Answer(200, "")

    def last_cosigned(self, hashed_origin: str) -> Answer:
        for log in list(self._folder.logs.values()):
            if log.checkpoint and log.cosigned_at and origin_hash(log.origin) == hashed_origin:
                line = self._folder.cosigner.cosign(Note.parse(log.checkpoint).text, log.cosigned_at)
                return Answer(200, f"{log.checkpoint}{line}")
        return Answer(404, "This witness has not cosigned that log.\n")

    def _refusal(self, log: LogState, checkpoint: Checkpoint, request: AddCheckpoint) -> Answer | None:
        held = Checkpoint.parse(log.checkpoint) if log.checkpoint else None
        size = held.size if held else 0
        if checkpoint.size < size:
            message = f"It was offered {checkpoint.size:,} records after {size:,}: a rollback, or an old request."
            self._tell(Notice("refused", log.origin, message))
        if request.old_size > checkpoint.size:
            return Answer(400, "The old size is larger than the checkpoint's.\n")
        if request.old_size != size:
            return Answer(409, f"{size}\n", SIZE_MEDIA_TYPE)
        if (size == 0 and request.proof) or (checkpoint.size == 0 and checkpoint.root != EMPTY_ROOT):
            return Answer(422, "An empty tree has one root, and no proof leads from it.\n")
        try:
            if held:
                checkpoint.require_extends(held, request.proof)
        except DivergedError:
            if held and checkpoint.root == held.root:
                return Answer(422, "No proof leads from a tree to itself.\n")
            kept = self._folder.keep_refused(log, size, str(checkpoint))
            message = f"It is not shown to begin with the {size:,} records that were cosigned: a fork. See {kept}"
            self._tell(Notice("refused", log.origin, message))
            if checkpoint.size == size:
                return Answer(409, f"{size}\n", SIZE_MEDIA_TYPE)
            return Answer(422, "The proof does not lead from the checkpoint that was cosigned.\n")
        return None

    def _trusted(self, log: LogState) -> list[VerifierKey]:
        keys = []
        for key in (str(key) for key in self._pinned if key.name == log.origin):
            while key in log.successors:
                key = log.successors[key]
            keys.append(VerifierKey.parse(key))
        return keys

    def _tell_of_restore(self, origin: str) -> None:
        log, _, epoch = origin.rpartition("/")
        for followed in self.origins:
            if followed.rpartition("/")[0] == log and epoch.isascii() and epoch.isdecimal():
                message = (
                    f"It was offered epoch {epoch[:9]}, as after a restore. Ask the log's operator what was lost."
                    " To follow a later epoch, give its key with --log-key."
                )
                self._tell(Notice("refused", followed, message))
