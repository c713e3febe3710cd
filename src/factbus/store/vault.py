"""The master key: it encrypts stored secrets, and other keys are derived from it."""

import hmac
import os
from base64 import b64decode, b64encode
from contextlib import suppress
from pathlib import Path
from typing import Self

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from factbus.errors import FactbusError
from factbus.store.files import write_private
from factbus.text import decode_text

_FORMAT = b"\x01"
_NONCE_BYTES = 12


class MasterKeyError(FactbusError):
    code = "wrong_master_key"
    hint = "Give --key-file the master.key that was made with this database."


class Vault:
    def __init__(self, master_key: bytes) -> None:
        self._master_key = master_key
        self._cipher = AESGCM(self.derive("encryption"))

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            master_key = b64decode(decode_text(path.read_bytes(), path).strip(), validate=True)
        except FileNotFoundError:
            raise MasterKeyError(f"There is no master key at {path}.") from None
        except ValueError:
            master_key = b""
        if len(master_key) != 32:
            raise MasterKeyError(f"{path} is not a master key, which is 32 bytes in base64.")
        return cls(master_key)

    @classmethod
    def load_or_create(cls, path: Path) -> Self:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):  # another server that shares the file made it first
                write_private(path, b64encode(os.urandom(32)) + b"\n", replace=False)
        return cls.load(path)

    def derive(self, label: str) -> bytes:
        """32 bytes that depend on the master key and the label alone."""
        return hmac.digest(self._master_key, f"factbus/{label}".encode(), "sha256")

    def encrypt(self, secret: bytes, *, purpose: str) -> bytes:
        """The purpose names the row and field, so that a ciphertext moved to another will not open."""
        nonce = os.urandom(_NONCE_BYTES)
        return _FORMAT + nonce + self._cipher.encrypt(nonce, secret, purpose.encode())

    def decrypt(self, stored: bytes, *, purpose: str) -> bytes:
        nonce, ciphertext = stored[1 : 1 + _NONCE_BYTES], stored[1 + _NONCE_BYTES :]
        return self._cipher.decrypt(nonce, ciphertext, purpose.encode())
