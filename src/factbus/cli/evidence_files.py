"""The files that people pass to the ledger's commands, and those that the commands write."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

from factbus.cli import UsageError
from factbus.errors import InvalidError
from factbus.proofs.checkpoint import Checkpoint
from factbus.proofs.notes import MAX_NOTE_CHARACTERS, VerifierKey
from factbus.text import decode_text


def read_keys(given: list[str] | None) -> list[VerifierKey]:
    """Each is a key, or a file with a key a line."""
    keys: list[VerifierKey] = []
    for text in given or ():
        is_file = os.path.exists(text)  # noqa: PTH110, as Path.exists raises for a name that is too long
        try:
            keys += map(VerifierKey.parse, (_read(Path(text)).split() or [""]) if is_file else [text.strip()])
        except InvalidError as error:
            raise UsageError(f"--key: {error.message}", hint=error.hint, field="key") from None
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
    """A private file that takes the path's place only once the block has ended well, and it is on disk."""
    if not path.parent.is_dir():
        raise InvalidError(f"There is no folder {path.parent}.", hint="Make it first.")
    if path.exists() and not path.is_file():
        raise InvalidError(f"{path} is not a file.", hint="Name the file to write, such as out.zip.")
    with NamedTemporaryFile(dir=path.parent, prefix=".factbus-", delete=False) as file:
        try:
            yield file
            file.flush()
            os.fsync(file.fileno())
            Path(file.name).replace(path)
        finally:
            Path(file.name).unlink(missing_ok=True)


def _read(path: Path) -> str:
    with path.open("rb") as file:
        return decode_text(file.read(MAX_NOTE_CHARACTERS + 1), path)
