"""The messages of c2sp.org/tlog-witness, which the server sends and `factbus witness` answers."""

import re
from base64 import b64decode, b64encode
from dataclasses import dataclass
from hashlib import sha256
from typing import Self

from factbus.proofs.notes import BadNoteError, Note

ADD_CHECKPOINT = "/add-checkpoint"
ADD_HANDOVERS = "/add-handovers"  # Our own: the standard has no way to change a log's key.
SIZE_MEDIA_TYPE = "text/x.tlog.size"

_SIZE = r"(0|[1-9][0-9]{0,18})\n"
_REQUEST = re.compile(rf"old {_SIZE}((?:[A-Za-z0-9+/]{{43}}=\n){{0,63}})\n(.+)", re.DOTALL)


@dataclass(frozen=True)
class AddCheckpoint:
    """`proof` leads from the tree of `old_size`, which the witness last cosigned, to the checkpoint in `note`."""

    old_size: int
    proof: list[bytes]
    note: Note

    @classmethod
    def parse(cls, body: bytes) -> Self:
        if not (match := _REQUEST.fullmatch(body.decode(errors="surrogateescape"))):
            raise BadNoteError("A request is `old SIZE`, at most 63 hashes, an empty line and a checkpoint.")
        return cls(int(match[1]), [b64decode(line) for line in match[2].split()], Note.parse(match[3]))

    def __bytes__(self) -> bytes:
        hashes = "".join(f"{b64encode(each).decode()}\n" for each in self.proof)
        return f"old {self.old_size}\n{hashes}\n{self.note}".encode()


def read_size(body: bytes) -> int | None:
    """The size that a witness gives with status 409."""
    match = re.fullmatch(_SIZE, body.decode(errors="replace"))
    return int(match[1]) if match else None


def origin_hash(origin: str) -> str:
    return sha256(origin.encode()).hexdigest()
