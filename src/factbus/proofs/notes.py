"""Signed notes (c2sp.org/signed-note) with Ed25519 keys: a text, an empty line, and a line for each signature."""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from factbus.errors import InvalidError

MAX_NOTE_CHARACTERS = 65_536
KEY_NAME = r"[^\s+\x00-\x1f\ud800-\udfff]+"

_ED25519 = b"\x01"
_BASE64 = r"(?:[A-Za-z0-9+/]{4})+(?:[A-Za-z0-9+/][AQgw]==|[A-Za-z0-9+/]{2}[AEIMQUYcgkosw048]=)?"
_VERIFIER_KEY = re.compile(rf"({KEY_NAME})\+([0-9a-f]{{8}})\+([A-Za-z0-9+/]{{44}})")
_SIGNATURE_LINE = re.compile(rf"— ({KEY_NAME}) ({_BASE64})")
_FORBIDDEN = re.compile(r"[\x00-\x09\x0b-\x1f\ud800-\udfff]")


class BadNoteError(InvalidError):
    code = "bad_note"


class BadSignatureError(InvalidError):
    code = "bad_signature"


class UnknownKeyError(InvalidError):
    """Nothing is known to be wrong with what was signed, and nothing vouches for it."""

    code = "unknown_key"


@dataclass(frozen=True)
class VerifierKey:
    """The public half of a signing key. As text it is `<name>+<id>+<key>`."""

    name: str
    public_key: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        if match := _VERIFIER_KEY.fullmatch(text):
            key = cls(match[1], b64decode(match[3])[1:])
            if str(key) == text:
                return key
        raise InvalidError(
            "That is not an Ed25519 verifier key of the form <name>+<id>+<key>.",
            field="key",
            hint="Give the whole line that `factbus ledger key` prints.",
            code="bad_key",
        )

    @cached_property
    def id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + _ED25519 + self.public_key).digest()[:4]

    def verify(self, message: bytes, signature: bytes) -> None:
        try:
            Ed25519PublicKey.from_public_bytes(self.public_key).verify(signature, message)
        except InvalidSignature:
            raise BadSignatureError(f"The signature by key {self.id.hex()} does not match what it signs.") from None

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{b64encode(_ED25519 + self.public_key).decode()}"


class Signer:
    """A private key under a name. Any 32 random bytes are a seed."""

    def __init__(self, name: str, seed: bytes) -> None:
        if not re.fullmatch(KEY_NAME, name):
            raise ValueError("a key's name must not be empty or hold a space or a plus sign")
        self._private_key = Ed25519PrivateKey.from_private_bytes(seed)
        self.key = VerifierKey(name, self._private_key.public_key().public_bytes_raw())

    def __reduce__(self) -> tuple[type["Signer"], tuple[str, bytes]]:
        return Signer, (self.key.name, self._private_key.private_bytes_raw())

    def sign(self, message: bytes) -> bytes:
        return self._private_key.sign(message)


@dataclass(frozen=True)
class Signature:
    name: str
    key_id: bytes
    value: bytes

    def __str__(self) -> str:
        return f"— {self.name} {b64encode(self.key_id + self.value).decode()}\n"


@dataclass(frozen=True)
class Note:
    text: str
    signatures: tuple[Signature, ...]

    @classmethod
    def sign(cls, text: str, *signers: Signer) -> Self:
        return cls(text, tuple(Signature(each.key.name, each.key.id, each.sign(text.encode())) for each in signers))

    @classmethod
    def parse(cls, note: str) -> Self:
        """Take a note apart. Nothing in it is to be trusted until `verify` has returned."""
        if len(note) > MAX_NOTE_CHARACTERS or _FORBIDDEN.search(note):
            raise BadNoteError("It is not a signed note: it is too long or holds control characters.")
        text, separator, block = note.rpartition("\n\n")
        if not separator or not block.endswith("\n"):
            raise BadNoteError("It is not a signed note: that is a text, an empty line, and whole signature lines.")
        signatures = []
        for line in block[:-1].split("\n"):
            match = _SIGNATURE_LINE.fullmatch(line)
            if not match or len(signed := b64decode(match[2])) <= 4:
                raise BadNoteError("It is not a signed note: a signature line is malformed.")
            signatures.append(Signature(match[1], signed[:4], signed[4:]))
        return cls(text + "\n", tuple(signatures))

    def verify(self, keys: Iterable[VerifierKey]) -> None:
        """Raise unless one of the keys signed this. Other keys' lines are ignored, so anyone may add their own."""
        known = [
            (key, line) for key in keys for line in self.signatures if (line.name, line.key_id) == (key.name, key.id)
        ]
        if not known:
            raise UnknownKeyError(f"It is signed by an unknown key ({self.signatures[0].key_id.hex()}).")
        for key, line in known:
            key.verify(self.text.encode(), line.value)

    def __str__(self) -> str:
        return self.text + "\n" + "".join(map(str, self.signatures))
