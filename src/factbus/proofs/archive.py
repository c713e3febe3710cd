"""An export's files, from a zip or a folder that is not trusted. Nothing is unpacked, and every read is bounded."""

import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import IO, TypeVar
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import msgspec

from factbus.errors import InvalidError, NotFoundError
from factbus.proofs.manifest import MANIFEST, hash_text

MAX_LINE_BYTES = 2**20
MAX_FILES = 100_000
_MAX_DIRECTORY_BYTES = 16 * 2**20

_FOLDERS = ("", "events/", "proofs/", "schemas/")
_SAFE_FOLDER = re.compile(r"(?!\.\./)[^/\\:]+/")
# The macOS Finder adds these unasked, to a folder that it shows and to a zip that it makes.
_FINDERS_OWN = re.compile(
    rf"(?:{_SAFE_FOLDER.pattern})*\.DS_Store|__MACOSX/(?:{_SAFE_FOLDER.pattern})*(?:\._[^/\\:]*)?"
)
_FILE = re.compile(
    r"manifest\.json|manifest\.note|checkpoint|events/[0-9]{16}\.jsonl|schemas/[A-Za-z0-9][A-Za-z0-9_.@%-]{0,240}\.json"
    r"|proofs/(?:runs\.jsonl|redactions\.jsonl|after\.json|consistency\.json)"
)
_DAMAGE = (BadZipFile, zlib.error, EOFError, OSError, ValueError, OverflowError, RuntimeError)

T = TypeVar("T")


class BrokenExportError(InvalidError):
    """`at` is the first record that is wrong, where one can be named."""

    code = "broken_export"

    def __init__(self, message: str, *, at: int | None = None, code: str | None = None) -> None:
        super().__init__(message if at is None else f"Record {at:,} {message}", code=code)
        self.at = at


class Archive:
    """`checksums` gains each file that has been read to its end, so that what was checked is what was hashed."""

    def __init__(self, sizes: dict[str, int], open_file: Callable[[str], IO[bytes]]) -> None:
        self.sizes = sizes
        self.checksums: dict[str, str] = {}
        self._open_file = open_file

    def read(self, name: str, limit: int = MAX_LINE_BYTES) -> bytes:
        with self._opened(name) as file:
            content = file.read(limit + 1)
        if len(content) > limit:
            raise BrokenExportError(f"{name} is larger than {limit:,} bytes.")
        self.checksums[name] = hash_text(sha256(content).digest())
        return content

    def lines(self, name: str) -> Iterator[bytes]:
        digest, rest = sha256(), b""
        with self._opened(name) as file:
            while block := file.read(MAX_LINE_BYTES):
                digest.update(block)
                *whole, rest = (rest + block).split(b"\n")
                if len(whole[0] if whole else rest) > MAX_LINE_BYTES:
                    raise BrokenExportError(f"{name} has a line of more than {MAX_LINE_BYTES:,} bytes.")
                yield from whole
        if rest:
            yield rest
        self.checksums[name] = hash_text(digest.digest())

    def record_lines(self) -> Iterator[bytes]:
        """Each record, in the log's order and not yet verified."""
        for name in self.names("events/"):
            yield from self.lines(name)

    def names(self, folder: str) -> list[str]:
        return sorted(name for name in self.sizes if name.startswith(folder))

    @contextmanager
    def _opened(self, name: str) -> Iterator[IO[bytes]]:
        if name not in self.sizes:
            raise BrokenExportError(f"The export is incomplete: it has no {name}.")
        try:
            with self._open_file(name) as file:
                yield file
        except _DAMAGE:
            raise BrokenExportError(f"{name} cannot be read: it is damaged or encrypted.") from None


def decode(content: bytes, shape: type[T], name: str) -> T:
    try:
        return msgspec.json.decode(content, type=shape)
    except (ValueError, RecursionError):
        raise BrokenExportError(f"{name} is malformed.") from None


@contextmanager
def open_archive(path: Path | bytes) -> Iterator[Archive]:
    """Takes a zip's path, a folder's path, or a zip's content."""
    if isinstance(path, bytes):
        with _open_zip(io.BytesIO(path)) as zipped:
            yield Archive(_checked(_zip_files(zipped, "")), zipped.open)
    elif path.is_dir():
        if not (path / MANIFEST).exists():
            raise BrokenExportError(f"The folder has no {MANIFEST}: it is incomplete, or is not the export's own.")
        yield Archive(_checked(_folder_files(path)), lambda name: (path / name).open("rb"))
    elif path.is_file():
        with _BoundedReads(io.FileIO(path)) as file, _open_zip(file) as zipped:
            top = _top_folder(zipped)
            yield Archive(_checked(_zip_files(zipped, top)), lambda name: zipped.open(top + name))
    else:
        raise NotFoundError(
            f"There is no file or folder {path}.",
            hint="Give an export's zip or its unpacked folder, or an archive's folder. Copy one from S3 first.",
        )


class _BoundedReads(io.BufferedReader):
    """`ZipFile` loads the zip's directory with a single read, of whatever size the zip claims."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > _MAX_DIRECTORY_BYTES:
            raise BrokenExportError(f"The zip's directory is larger than {_MAX_DIRECTORY_BYTES:,} bytes.")
        return super().read(size)


def _open_zip(file: IO[bytes]) -> ZipFile:
    try:
        return ZipFile(file)
    except _DAMAGE:
        raise BrokenExportError("The file is not a zip, or is cut short.") from None


def _top_folder(zipped: ZipFile) -> str:
    """Zipping an unpacked export puts its files in one folder. Empty if they are at the top, as we write them."""
    tops = [name.removesuffix(MANIFEST) for name in zipped.namelist() if name.endswith(MANIFEST)]
    return "" if "" in tops else next(filter(_SAFE_FOLDER.fullmatch, tops), "")


def _zip_files(zipped: ZipFile, top: str) -> Iterator[tuple[str, int]]:
    for entry in zipped.infolist():
        if (name := entry.orig_filename) != entry.filename:  # It could stand in for another entry when that is read.
            raise BrokenExportError(f"{name[:80]!a} goes by two names.")
        if _FINDERS_OWN.fullmatch(name):
            continue
        if not name.startswith(top):
            raise BrokenExportError(f"{name[:80]!a} lies outside the export's folder.")
        if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # The other methods inflate without a bound.
            raise BrokenExportError(f"{name[:80]!a} is neither stored nor deflated.")
        if name.removeprefix(top) not in _FOLDERS:
            yield name.removeprefix(top), entry.file_size


def _folder_files(folder: Path, prefix: str = "") -> Iterator[tuple[str, int]]:
    for path in folder.iterdir():
        name, status = prefix + path.name, path.lstat()
        if S_ISDIR(status.st_mode) and f"{name}/" in _FOLDERS:
            yield from _folder_files(path, f"{name}/")
        elif not S_ISREG(status.st_mode):
            raise BrokenExportError(f"{name[:80]!a} is not a plain file of an export.")
        elif not _FINDERS_OWN.fullmatch(name):
            yield name, status.st_size


def _checked(files: Iterator[tuple[str, int]]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for name, size in files:
        if not _FILE.fullmatch(name):
            raise BrokenExportError(f"{name[:80]!a} does not belong in an export.")
        if name in sizes:  # Tools differ on which of the two they unpack.
            raise BrokenExportError(f"{name} is in the export twice.")
        if len(sizes) == MAX_FILES:
            raise BrokenExportError(f"The export has more than {MAX_FILES:,} files.")
        sizes[name] = size
    return sizes
