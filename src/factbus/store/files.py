"""The data folder: what is in it, its lock, and files that survive a crash whole."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

from factbus.errors import ConflictError, InvalidError

DATABASE_FILE = "factbus.db"
MASTER_KEY_FILE = "master.key"
OWNER_TOKEN_FILE = "owner.token"
SERVER_URL_FILE = "server.url"


class FolderInUseError(ConflictError):
    code = "data_folder_in_use"
    hint = "Stop that server, or choose another folder with --data."


def make_private_folder(folder: Path) -> None:
    if folder.is_file():
        raise InvalidError(f"{folder} is a file, not a folder.", field="data", hint="Name a folder with --data.")
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    with (folder / "lock").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FolderInUseError(f"Another factbus is using {folder}.") from None
        yield


def write_private(path: Path, content: bytes, *, replace: bool = True) -> None:
    """Write a file that only its owner can read, and that a crash leaves either whole or as it was."""
    with NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as file:
        draft = Path(file.name)
        try:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
            if replace:
                draft.replace(path)
            else:
                path.hardlink_to(draft)
        finally:
            draft.unlink(missing_ok=True)
    sync(path.parent)


def move_durably(source: Path, target: Path) -> None:
    sync(source)
    source.replace(target)
    sync(target.parent)


def sync(path: Path) -> None:
    """Put a file's contents, or a folder's list of names, on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
