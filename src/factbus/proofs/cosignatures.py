"""Cosignatures (c2sp.org/tlog-cosignature) with Ed25519 keys.

One says that, at its time, the checkpoint was the largest that the witness had seen of that origin, and began with
every checkpoint that the witness had cosigned before.
"""

import re
from base64 import b64decode, b64encode
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from hashlib import sha256
from typing import Self

from factbus.errors import InvalidError
from factbus.proofs.notes import KEY_NAME, BadSignatureError, Note, Signature, Signer, VerifierKey

_LOG_KEY, _ED25519, _ML_DSA = b"\x01", b"\x04", b"\x06"
_KEY = re.compile(rf"({KEY_NAME})\+[0-9a-f]{{8}}\+((?:[A-Za-z0-9+/]{{4}})+(?:[A-Za-z0-9+/]{{3}}=)?)")
_OTHER_KINDS = {
    _LOG_KEY: "That is a log's key (type 0x01), and a witness's is of type 0x04.",
    _ML_DSA: "That is an ML-DSA key, and only Ed25519 cosignatures can be checked.",
}
_YEAR_10000 = 253_402_300_800


@dataclass(frozen=True)
class WitnessKey:
    """The public half of a witness's key. As text it is `<name>+<id>+<key>`."""

    name: str
    public_key: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        problem = "That is not a witness's key of the form <name>+<id>+<key>."
        if match := _KEY.fullmatch(text):
            material = b64decode(match[2])
            if len(material) == 33 and str(key := cls(match[1], material[1:])) == text:
                return key
            problem = _OTHER_KINDS.get(material[:1], problem)
        hint = "Give the witness's Ed25519 verifier key. `factbus witness` writes it to witness.vkey."
        raise InvalidError(problem, field="witness", hint=hint, code="bad_key")

    @cached_property
    def id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + _ED25519 + self.public_key).digest()[:4]

    def cosignature_in(self, note: Note) -> "Cosignature | None":
        """This witness's earliest cosignature, if it has one. Raises if a line in its name is wrong."""
        lines = (line for line in note.signatures if (line.name, line.key_id) == (self.name, self.id))
        return min((self._verified(note.text, line) for line in lines), key=lambda each: each.time, default=None)

    def _verified(self, text: str, line: Signature) -> "Cosignature":
        seconds = int.from_bytes(line.value[:8])
        try:
            VerifierKey(self.name, self.public_key).verify(_message(text, seconds), line.value[8:])
        except BadSignatureError:
            raise BadSignatureError(f"The cosignature by key {self.id.hex()} does not match what it signs.") from None
        if seconds >= _YEAR_10000:
            raise BadSignatureError(f"The cosignature by key {self.id.hex()} has an impossible time.")
        return Cosignature(line, datetime.fromtimestamp(seconds, UTC))

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{b64encode(_ED25519 + self.public_key).decode()}"


@dataclass(frozen=True)
class Cosignature:
    line: Signature
    time: datetime


class Cosigner:
    """A witness's private key."""

    def __init__(self, name: str, seed: bytes) -> None:
        self._signer = Signer(name, seed)
        self.key = WitnessKey(name, self._signer.key.public_key)

    def cosign(self, text: str, time: datetime) -> Signature:
        seconds = int(time.timestamp())
        return Signature(self.key.name, self.key.id, seconds.to_bytes(8) + self._signer.sign(_message(text, seconds)))


def _message(text: str, seconds: int) -> bytes:
    return f"cosignature/v1\ntime {seconds}\n{text}".encode()
