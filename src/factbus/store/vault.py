"""The master key: it encrypts stored secrets, and other keys are derived from it."""

import hmac
import os
from typing import Self

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from factbus.errors import FactbusError

KEY_BYTES = 32

_FORMAT = b"\x01"
_NONCE_BYTES = 12


class MasterKeyError(FactbusError):
    code = "wrong_master_key"
    hint = "Give --key-file the master.key that was made with this database."


def key_id(check: bytes) -> str:
    """A master key's name in messages and in the log. It is no secret."""
    return check[:4].hex()


class Vault:
    def __init__(self, master_key: bytes) -> None:
        self.master_key = master_key
        self.check = self.derive("check")  # stored in the database, to recognise its key by
        self.id = key_id(self.check)
        self._cipher = AESGCM(self.derive("encryption"))

    @classmethod
    def generate(cls) -> Self:
        return cls(os.urandom(KEY_BYTES))

    def matches(self, check: bytes) -> bool:
        return hmac.compare_digest(check, self.check)

    def derive(self, label: str) -> bytes:
        """32 bytes that depend on the master key and the label alone."""
        return hmac.digest(self.master_key, f"factbus/{label}".encode(), "sha256")

    def encrypt(self, secret: bytes, *, purpose: str) -> bytes:
        """The purpose names the row and field, so that a ciphertext moved to another will not open.

        A column that stores the result belongs in `features.keys.reencrypting.ENCRYPTED_COLUMNS`.
        """
        nonce = os.urandom(_NONCE_BYTES)
        return _FORMAT + nonce + self._cipher.encrypt(nonce, secret, purpose.encode())

    def decrypt(self, stored: bytes, *, purpose: str) -> bytes:
        nonce, ciphertext = stored[1 : 1 + _NONCE_BYTES], stored[1 + _NONCE_BYTES :]
        return self._cipher.decrypt(nonce, ciphertext, purpose.encode())
