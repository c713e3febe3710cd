"""The master key's file, and the file of retired keys beside it.

- The key file has one key. During a rotation it has two, the old and then the new, so that it opens the database
  whether or not the rotation has committed.
- Each line of the retired file is a key, encrypted under the key that replaced it. Only restoring needs them.
"""

import os
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidTag

from factbus.store.files import move_durably, write_private
from factbus.store.vault import KEY_BYTES, MasterKeyError, Vault
from factbus.text import decode_text

_RETIRED = "retired master key"


class KeyFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.retired_path = path.with_name(f"{path.name}.retired")

    def read(self) -> list[Vault]:
        try:
            lines = decode_text(self.path.read_bytes(), self.path).split()
            keys = [b64decode(line, validate=True) for line in lines]
        except FileNotFoundError:
            raise MasterKeyError(f"There is no master key at {self.path}.") from None
        except ValueError:
            keys = []
        if len(keys) not in (1, 2) or any(len(key) != KEY_BYTES for key in keys):
            raise MasterKeyError(f"{self.path} is not a master key, which is {KEY_BYTES} bytes in base64.")
        return list(map(Vault, keys))

    def read_or_create(self) -> Vault:
        if not self.path.exists():
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):  # another server that shares the file made it first
                write_private(self.path, _line(Vault.generate().master_key), replace=False)
        return self.read()[0]

    def retired(self) -> Iterator[tuple[Vault, Vault]]:
        """Each earlier key, newest first, with the key in the key file that it led to."""
        for current in self.read():
            key: Vault | None = current
            while key and (key := self._replaced_by(key)):
                yield key, current

    def begin_rotation(self, old: Vault, new: Vault) -> None:
        earlier = self.retired_path.read_bytes().rstrip() + b"\n" if self.retired_path.exists() else b""
        self._replace(self.retired_path, earlier + _line(new.encrypt(old.master_key, purpose=_RETIRED)))
        self._replace(self.path, _line(old.master_key) + _line(new.master_key))

    def end_rotation(self, new: Vault) -> None:
        """Call only once the database is known to be under the new key."""
        self._replace(self.path, _line(new.master_key))

    def _replaced_by(self, key: Vault) -> Vault | None:
        for line in self.retired_path.read_bytes().split() if self.retired_path.exists() else ():
            with suppress(InvalidTag, ValueError):  # it is another key's, perhaps of a rotation that never committed
                return Vault(key.decrypt(b64decode(line), purpose=_RETIRED))
        return None

    def _replace(self, path: Path, content: bytes) -> None:
        """With the key file's owner and mode, and through a link, so that the servers can still read it."""
        target, like = path.resolve(), self.path.stat()
        draft = target.with_name(f".{target.name}.draft")  # one name, so that a killed run leaves no key for long
        draft.unlink(missing_ok=True)
        try:
            with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                os.fchown(file.fileno(), like.st_uid, like.st_gid)
                os.fchmod(file.fileno(), like.st_mode & 0o777)
                file.write(content)
            move_durably(draft, target)
        finally:
            draft.unlink(missing_ok=True)


def _line(value: bytes) -> bytes:
    return b64encode(value) + b"\n"
