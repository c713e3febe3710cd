"""The files that people pass to the ledger's commands, and those that the commands write."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryFile
from typing import IO, TypeVar

from factbus.cli import UsageError
from factbus.errors import InvalidError
from factbus.proofs.checkpoint import Checkpoint
from factbus.proofs.cosignatures import WitnessKey
from factbus.proofs.notes import MAX_NOTE_CHARACTERS, VerifierKey
from factbus.store.files import move_durably
from factbus.text import decode_text

Key = TypeVar("Key")


def read_keys(given: list[str] | None, *, option: str = "key") -> list[VerifierKey]:
    return _read_each(given, VerifierKey.parse, option)


def read_witness_keys(given: list[str] | None) -> list[WitnessKey]:
    return _read_each(given, WitnessKey.parse, "witness")


def _read_each(given: list[str] | None, parse: Callable[[str], Key], option: str) -> list[Key]:
    """Each is a key, or a file with a key a line."""
    keys: list[Key] = []
    for text in given or ():
        is_file = os.path.exists(text)  # noqa: PTH110, as Path.exists raises for a name that is too long
        try:
            keys += map(parse, (_read(Path(text)).split() or [""]) if is_file else [text.strip()])
        except InvalidError as error:
            raise UsageError(f"--{option}: {error.message}", hint=error.hint, field=option) from None
    return keys


def read_checkpoint(path: Path) -> Checkpoint:
    lines = _read(path).strip().splitlines()
    try:
        # A shell's $(...) drops the last line break, and copying from a terminal pads the lines.
        return Checkpoint.parse("".join(f"{line.strip()}\n" for line in lines))
    except InvalidError as error:
        raise InvalidError(
            f"{path}: {error.message}", hint="Save one with: factbus ledger checkpoint > FILE", code=error.code
        ) from None


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A private file that takes the path's place only once the block has ended well, and it is on disk.

    Until then no folder lists it, so a killed command leaves no hidden draft that would outlive an erasure.
    This process can open it again by its `name`.
    """
    if not path.parent.is_dir():
        raise InvalidError(f"There is no folder {path.parent}.", hint="Make it first.")
    if path.exists() and not path.is_file():
        raise InvalidError(f"{path} is not a file.", hint="Name the file to write, such as out.zip.")
    descriptor = _open_unnamed(path.parent)
    draft = path.with_name(f".factbus-{secrets.token_hex(8)}")
    with open(f"/dev/fd/{descriptor}", "r+b", opener=lambda *_: descriptor) as file:
        yield file
        file.flush()
        os.fsync(descriptor)
        try:
            _name(file, draft)  # A link cannot replace a file, so it is made under another name and then moved.
            move_durably(draft, path)
        finally:
            draft.unlink(missing_ok=True)


def _open_unnamed(folder: Path) -> int:
    try:
        return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o600)
    except (AttributeError, OSError):  # Only Linux has O_TMPFILE, and not on every file system.
        with TemporaryFile(dir=folder) as file:
            return os.dup(file.fileno())


def _name(file: IO[bytes], path: Path) -> None:
    try:
        # Without a `dir_fd`, Python calls link(2), which does not follow the link in /dev/fd.
        os.link(file.name, path, src_dir_fd=file.fileno())
    except OSError:  # Only a file from O_TMPFILE can be linked.
        path.touch(0o600, exist_ok=False)
        file.seek(0)
        with path.open("wb") as copy:
            copyfileobj(file, copy)


def _read(path: Path) -> str:
    with path.open("rb") as file:
        return decode_text(file.read(MAX_NOTE_CHARACTERS + 1), path)
