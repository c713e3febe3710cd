"""Where an archive's files are kept. A place replaces a file in one step, and only if nobody else has meanwhile."""

import asyncio
import fcntl
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from factbus.store.fetching import ArchiveUnavailableError
from factbus.store.files import move_durably, sync

T = TypeVar("T")

READ_SECONDS = 10
TRANSFER_SECONDS = 120  # for a whole file, or a listing

_THREADS = 8
_DRAFT = ".draft"


class FileChangedError(Exception):
    """The file is not the version that was named."""


class PlaceError(ArchiveUnavailableError):
    """`reason` is for the operator, and may name paths and hosts."""

    def __init__(self, reason: str) -> None:
        super().__init__("The archive cannot be used just now.")
        self.reason = reason


class FilePart(NamedTuple):
    """`version` and `size` are the whole file's."""

    content: bytes
    version: str
    size: int


class Place(Protocol):
    """Each method may raise `PlaceError`."""

    name: str

    async def read(self, path: str, part: slice = slice(None), *, version: str | None = None) -> FilePart:
        """All of it, a range, or its last bytes. Raises `FileNotFoundError` or `FileChangedError`."""

    async def version_of(self, path: str) -> str | None: ...

    async def write(self, path: str, content: bytes, *, replacing: str | None) -> str:
        """Durably, and returns its version. Raises `FileChangedError` unless it had that one. None means no file."""

    async def sizes(self, folder: str) -> dict[str, int]:
        """Of every file beneath it, by path."""

    async def delete(self, path: str) -> None: ...


def open_place(name: str) -> Place:
    if name.startswith("s3://"):
        from factbus.features.archive.s3 import Bucket

        return Bucket(name)
    return Folder(Path(name))


def seconds_for(part: slice) -> int:
    return TRANSFER_SECONDS if part == slice(None) else READ_SECONDS


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root.expanduser().absolute()
        self.name = str(self._root)
        # Its own, since a network mount that hangs keeps every thread that touches it.
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="factbus-archive")

    async def read(self, path: str, part: slice = slice(None), *, version: str | None = None) -> FilePart:
        def read() -> FilePart:
            with (self._root / path).open("rb") as file:
                stat = os.fstat(file.fileno())
                if version not in {None, _version(stat)}:
                    raise FileChangedError
                start, stop, _ = part.indices(stat.st_size)
                file.seek(start)
                return FilePart(file.read(stop - start), _version(stat), stat.st_size)

        return await self._run(read, seconds_for(part), may_be_missing=True)

    async def version_of(self, path: str) -> str | None:
        return await self._run(lambda: self._version_of(path), READ_SECONDS)

    async def write(self, path: str, content: bytes, *, replacing: str | None) -> str:
        target = self._root / path
        draft = target.with_name(f".{target.stem}{_DRAFT}")

        def write() -> str:
            if target.parent == self._root:  # Only then, or a mount that has gone would be filled in from beneath.
                self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._locked():
                if self._version_of(path) != replacing:
                    raise FileChangedError
                self._make_folder(target.parent)
                try:
                    draft.write_bytes(content)
                    move_durably(draft, target)
                finally:
                    draft.unlink(missing_ok=True)
                return _version(target.stat())

        return await self._run(write, TRANSFER_SECONDS)

    async def sizes(self, folder: str) -> dict[str, int]:
        def walk(parent: Path) -> Iterator[tuple[str, int]]:
            for path in parent.iterdir():
                if path.is_dir():
                    yield from walk(path)
                elif path.suffix == _DRAFT:  # A crash left it, and no erasure would reach its payloads.
                    path.unlink()
                else:
                    yield str(path.relative_to(self._root)), path.stat().st_size

        def sizes() -> dict[str, int]:
            with self._locked():
                return dict(walk(self._root / folder)) if (self._root / folder).exists() else {}

        return await self._run(sizes, TRANSFER_SECONDS)

    async def delete(self, path: str) -> None:
        await self._run(lambda: (self._root / path).unlink(missing_ok=True), READ_SECONDS)

    def _version_of(self, path: str) -> str | None:
        try:
            return _version((self._root / path).stat())
        except FileNotFoundError:
            return None

    def _make_folder(self, folder: Path) -> None:
        if not folder.exists():
            self._make_folder(folder.parent)
            folder.mkdir()
            sync(folder.parent)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with (self._root / ".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    async def _run(self, work: Callable[[], T], seconds: float, *, may_be_missing: bool = False) -> T:
        try:
            async with asyncio.timeout(seconds):
                return await asyncio.get_running_loop().run_in_executor(self._threads, work)
        except OSError as error:
            if may_be_missing and isinstance(error, FileNotFoundError):
                raise
            raise PlaceError(f"{self.name}: {error.strerror or f'no answer in {seconds} seconds'}.") from None


def _version(stat: os.stat_result) -> str:
    return f"{stat.st_ino}-{stat.st_mtime_ns}-{stat.st_size}"
