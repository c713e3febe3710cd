"""The hidden folder in which a backup is put together, and finding it again if the backup was killed."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from shutil import rmtree
from tempfile import TemporaryDirectory

from factbus.store.files import DATABASE_FILE

_PREFIX = ".factbus-"
_LINKS_FOLDER = "backing-up"


@contextmanager
def scratch_folder(beside: Path, data: Path) -> Iterator[Path]:
    """A private folder, locked while it is in use. The data folder links to it, so that a server can find it."""
    delete_abandoned(data, beside)
    with TemporaryDirectory(dir=beside, prefix=_PREFIX) as name, _locked(Path(name)):
        folder = Path(name).absolute()
        link = data / _LINKS_FOLDER / folder.name
        with suppress(OSError):  # a backup needs only to read the data folder
            link.parent.mkdir(mode=0o755, exist_ok=True)
            link.symlink_to(folder)
        yield folder
    delete_abandoned(data)


def delete_abandoned(data: Path, *others: Path) -> None:
    """Delete what killed backups left in these folders, and wherever the data folder links to."""
    links = [link for link in _children(data / _LINKS_FOLDER) if link.is_symlink()]
    for folder in (*(link.readlink() for link in links), *(it for each in (data, *others) for it in _children(each))):
        with suppress(OSError):  # it is in use, or somebody else's
            if folder.name.startswith(_PREFIX) and (folder / DATABASE_FILE).exists():
                with _locked(folder, fcntl.LOCK_NB):
                    rmtree(folder)
    for link in links:
        with suppress(OSError):
            if not link.exists():
                link.unlink()


def _children(folder: Path) -> list[Path]:
    return list(folder.glob(f"{_PREFIX}*"))


@contextmanager
def _locked(folder: Path, flags: int = 0) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)
