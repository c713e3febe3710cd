"""A witness's folder: its key, and what it has cosigned of each log. Every write is on disk before it returns."""

import os
import secrets
import socket
from datetime import datetime
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from factbus.errors import InvalidError
from factbus.proofs.cosignatures import Cosigner
from factbus.proofs.witness_protocol import origin_hash
from factbus.store.files import make_private_folder, write_private

T = TypeVar("T")

_LOST = "Do not put back an older copy: the witness would forget what it has signed. Start with a new --state."


class LogState(Struct, frozen=True):
    """`checkpoint` is the last that was cosigned. `successors` leads from each key that handed over to the next."""

    origin: str
    checkpoint: str | None = None
    cosigned_at: datetime | None = None
    successors: dict[str, str] = {}


class _PrivateKey(Struct):
    name: str
    seed: bytes


class WitnessFolder:
    """The caller holds the folder's lock."""

    def __init__(self, folder: Path, name: str | None = None) -> None:
        self.key_file = folder / "witness.vkey"
        self._logs, self._refused, private = folder / "logs", folder / "refused", folder / "witness.key"
        if not private.exists():
            key = _PrivateKey(name or f"{socket.gethostname()}/{secrets.token_hex(3)}", os.urandom(32))
            if self.key_file.exists():
                raise InvalidError(f"{private} is missing.", hint="Put it back, or start with a new --state.")
            make_private_folder(self._logs)
            write_private(private, msgspec.json.encode(key))
        if not self._logs.is_dir():
            raise InvalidError(f"{self._logs} is missing.", hint=_LOST)
        key = _read(private, _PrivateKey)
        if name and name != key.name:
            raise InvalidError(f"This witness is already named {key.name}.", field="name", hint="Leave --name out.")
        self.cosigner = Cosigner(key.name, key.seed)
        write_private(self.key_file, f"{self.cosigner.key}\n".encode())
        self.logs = {log.origin: log for log in (_read(path, LogState) for path in self._logs.glob("[!.]*.json"))}

    def save(self, log: LogState) -> None:
        write_private(self._logs / f"{origin_hash(log.origin)}.json", msgspec.json.encode(log))
        self.logs[log.origin] = log

    def keep_refused(self, log: LogState, held_size: int, offered: str) -> Path:
        """Keep the first checkpoint that did not follow from the one held, as `offered`, beside that one, as `held`."""
        folder = self._refused / f"{origin_hash(log.origin)}-{held_size}"
        if not (folder / "offered").exists():
            make_private_folder(folder)
            write_private(folder / "held", (log.checkpoint or "").encode())
            write_private(folder / "offered", offered.encode())
        return folder


def _read(path: Path, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=shape)
    except ValueError:
        raise InvalidError(f"{path} is damaged.", hint=_LOST) from None
