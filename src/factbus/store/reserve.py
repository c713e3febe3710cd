"""A little disk space that the data folder holds back, so that a server can start on a full disk and be read.

Even reading takes room: SQLite needs its shared-memory file, and commands find the server through `server.url`.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

RESERVE_FILE = "reserve"
RESERVE_BYTES = 256 * 1024


@contextmanager
def using_reserve(folder: Path) -> Iterator[None]:
    """Free the reserve for the length of the block, then take back what is left of it."""
    (folder / RESERVE_FILE).unlink(missing_ok=True)
    try:
        yield
    finally:
        fill_reserve(folder)


def fill_reserve(folder: Path) -> None:
    """As far as there is room. The bytes are random, or a file system that compresses would hold nothing back."""
    with suppress(OSError), (folder / RESERVE_FILE).open("ab", buffering=0) as file:
        file.write(os.urandom(max(RESERVE_BYTES - file.tell(), 0)))
