"""Finding log files and reading them piece by piece, through growth, rotation and truncation."""

import codecs
import gzip
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from functools import lru_cache
from io import BufferedIOBase
from os.path import commonprefix
from pathlib import Path
from typing import Any, cast

from factbus.connectors.importers.framing import JsonObjects
from factbus.errors import InvalidError

STDIN = Path("-")
_PIECE_BYTES = 2**18
_HEAD_BYTES = 1024

NameIn = Callable[[dict[str, Any]], str | None]


def find_files(paths: Iterable[Path], patterns: Iterable[str]) -> Iterator[Path]:
    """Each path that is not a folder, and the files under each folder whose names match."""
    for path in paths:
        if path.is_dir():
            yield from sorted({file for pattern in patterns for file in path.rglob(pattern) if file.is_file()})
        else:
            yield path


class GrowingFile:
    """One file's text from its start. The file stays open, so that its last lines are read even once it is renamed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: BufferedIOBase | None = None
        self._offset = 0
        self._head = b""
        # Bytes that are not UTF-8 stay recognisable, so that only the records that hold them are refused.
        self._decode = codecs.getincrementaldecoder("utf-8-sig")("surrogateescape").decode

    @property
    def is_compressed(self) -> bool:
        return self.path.suffix.lower() == ".gz"

    @property
    def is_open(self) -> bool:
        return self._file is not None

    def read(self) -> Iterator[str]:
        """What has been written since the last call."""
        try:
            file = self._open()
            while piece := file.read1(_PIECE_BYTES):
                self._offset += len(piece)
                self._head += piece[: _HEAD_BYTES - len(self._head)]
                yield self._decode(piece)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise InvalidError("The gzip data is damaged or cut short here.") from None
        except OSError as error:
            raise InvalidError(f"The file cannot be read: {error.strerror}.") from None

    def read_last(self) -> str:
        """The bytes at the very end that were held back as the start of a character."""
        return self._decode(b"", final=True)

    def was_rewritten(self) -> bool:
        """Whether the file was emptied in place (`copytruncate`), even if it has since grown past where we were."""
        try:
            file = self._open()
            size = file.seek(0, 2)
            file.seek(0)
            head = file.read(len(self._head))
            file.seek(self._offset)
        except OSError:
            return False  # the next read says why
        return size < self._offset or head != self._head

    def close(self) -> None:
        """Give up the file descriptor. A later read goes on from the same place."""
        if self._file and self.path != STDIN:
            self._file.close()
        self._file = None

    def _open(self) -> BufferedIOBase:
        if self._file is None:
            if self.path == STDIN:
                self._file = cast("BufferedIOBase", sys.stdin.buffer)
            else:
                self._file = gzip.GzipFile(self.path) if self.is_compressed else self.path.open("rb")
            if self._offset:
                self._file.seek(self._offset)
        return self._file


def name_beside(path: Path, candidates: Iterable[Path], name_in: NameIn) -> str | None:
    """A server's name from another file than its replies, such as an agent card or a handshake.

    The candidate whose path is most like this one wins. None if there is none, or if two with different names tie.
    """
    names: dict[int, set[str]] = {}
    for other in candidates:
        belongs_elsewhere = _server_prefix(path) and _server_prefix(other) not in ("", _server_prefix(path))
        if other not in (path, STDIN) and not belongs_elsewhere and (name := _first_name(other, name_in)):
            likeness = len(commonprefix([str(path.absolute()), str(other.absolute())]))  # noqa: RUF071
            names.setdefault(likeness, set()).add(name)
    closest = names[max(names)] if names else set()
    return closest.pop() if len(closest) == 1 else None


def _server_prefix(path: Path) -> str:
    """`git`, for `git.initialize.json`."""
    parts = path.name.removesuffix(".gz").split(".")
    return parts[0] if len(parts) > 2 else ""


@lru_cache(maxsize=2**16)
def _first_name(path: Path, name_in: NameIn) -> str | None:
    if not path.is_file():  # reading a pipe here would use it up
        return None
    with suppress(InvalidError), closing(GrowingFile(path)) as tail:
        for _, record in JsonObjects().feed(next(tail.read(), ""), last=True):
            if isinstance(record, dict) and (name := name_in(record)):
                return name
    return None
