"""Checkpoints (c2sp.org/tlog-checkpoint): a log's name, size and root, as the text of a signed note.

A handover is the note in which a log's key names its successor, so that a holder of the old key can follow.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from factbus.errors import ConflictError
from factbus.proofs.merkle import EMPTY_ROOT, BadProofError, verify_consistency
from factbus.proofs.notes import BadNoteError, Note, Signer, VerifierKey

_ORIGIN = re.compile(r"factbus/([!-.0-~]+)/([!-.0-~]+)/([1-9][0-9]{0,8})")
_TEXT = re.compile(r"([^\n]+)\n(0|[1-9][0-9]{0,17})\n([A-Za-z0-9+/]{42}[AEIMQUYcgkosw048]=)\n(?:[^\n]+\n)*")

_HANDOVER_TITLE = "factbus key handover v1"


class DivergedError(ConflictError):
    """The log is not a continuation of what it once signed."""

    code = "diverged"


@dataclass(frozen=True)
class Origin:
    """Names one history of one tenant's log. Accepting a restore starts the next epoch."""

    installation: str
    tenant: str
    epoch: int

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _ORIGIN.fullmatch(text)):
            raise BadNoteError("Its origin is not of the form factbus/<installation>/<tenant>/<epoch>.")
        return cls(match[1], match[2], int(match[3]))

    def same_log(self, other: "Origin") -> bool:
        return (self.installation, self.tenant) == (other.installation, other.tenant)

    def __str__(self) -> str:
        return f"factbus/{self.installation}/{self.tenant}/{self.epoch}"


@dataclass(frozen=True)
class Checkpoint:
    origin: Origin
    size: int
    root: bytes
    note: Note

    @classmethod
    def sign(cls, size: int, root: bytes, signer: Signer) -> Self:
        """The key's name is the origin, so a key can sign for no other log."""
        note = Note.sign(f"{signer.key.name}\n{size}\n{b64encode(root).decode()}\n", signer)
        return cls(Origin.parse(signer.key.name), size, root, note)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a checkpoint without checking who signed it: `note.verify` does that."""
        note = Note.parse(text)
        if not (match := _TEXT.fullmatch(note.text)):
            raise BadNoteError("It is not a checkpoint: that is an origin, a size and a root hash, each on a line.")
        return cls(Origin.parse(match[1]), int(match[2]), b64decode(match[3]), note)

    def require_could_extend(self, earlier: "Checkpoint") -> None:
        """Raise if the two checkpoints contradict each other in a way that needs no proof."""
        if not self.origin.same_log(earlier.origin):
            raise DivergedError(f"This is the log {self.origin}, and the earlier checkpoint is of {earlier.origin}.")
        if self.size < earlier.size:
            raise DivergedError(
                f"The log has {self.size:,} records, and had {earlier.size:,} at the earlier checkpoint."
                + self._restored_since(earlier)
            )

    def require_extends(self, earlier: "Checkpoint", proof: Sequence[bytes]) -> None:
        """Raise unless the consistency proof shows that this log begins with all that `earlier` covers."""
        self.require_could_extend(earlier)
        if earlier.size == 0:
            return self.require_began_with(earlier, EMPTY_ROOT)
        try:
            verify_consistency(earlier.size, self.size, proof, earlier.root, self.root)
        except BadProofError:
            raise self._rewritten(earlier) from None

    def require_began_with(self, earlier: "Checkpoint", root_then: bytes) -> None:
        """The same, for a caller who has worked out this log's root at the earlier size."""
        self.require_could_extend(earlier)
        if root_then != earlier.root:
            raise self._rewritten(earlier)

    def _rewritten(self, earlier: "Checkpoint") -> DivergedError:
        return DivergedError(
            f"The log of {self.size:,} records does not begin with the {earlier.size:,} of the earlier checkpoint."
            + self._restored_since(earlier)
        )

    def _restored_since(self, earlier: "Checkpoint") -> str:
        restored = self.origin.epoch > earlier.origin.epoch
        return f" It was restored from a backup, which began epoch {self.origin.epoch}." if restored else ""

    def __str__(self) -> str:
        return str(self.note)


def sign_handover(old: Signer, new: Signer) -> str:
    return str(Note.sign(f"{_HANDOVER_TITLE}\n{old.key}\n{new.key}\n", old, new))


def read_handover(handover: str) -> tuple[VerifierKey, VerifierKey]:
    """The old key and the new one. Raises unless both signed it."""
    note = Note.parse(handover)
    match note.text.split("\n"):
        case [title, old_text, new_text, ""] if title == _HANDOVER_TITLE:
            old, new = VerifierKey.parse(old_text), VerifierKey.parse(new_text)
        case _:
            raise BadNoteError("It is not a key handover.")
    before, after = Origin.parse(old.name), Origin.parse(new.name)
    if not before.same_log(after) or after.epoch < before.epoch:
        raise BadNoteError("A key hands over to the key of another log, or of an earlier epoch.")
    note.verify([old])
    note.verify([new])
    return old, new


def lineage(current: VerifierKey, handovers: Sequence[str]) -> list[VerifierKey]:
    """Every key that has handed over, step by step, to `current`: oldest first, and ending with `current`.

    Whoever trusts one of them has reason to trust those after it, and none to trust those before.
    """
    keys = [current]
    for handover in reversed(handovers):
        old, new = read_handover(handover)
        if new != keys[-1]:
            raise BadNoteError("The key handovers do not lead to the signing key.")
        keys.append(old)
    return keys[::-1]
