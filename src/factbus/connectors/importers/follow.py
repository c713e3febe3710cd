"""Following files and folders as they grow and rotate. A file is known by its inode, since its name may change."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from factbus.connectors.importers.files import find_files
from factbus.connectors.importers.run import FileImport, ImportRun

MAX_OPEN_FILES = 128
# A writer goes on using a renamed file until it is told to open the new one.
POLLS_AFTER_ROTATION = 60


@dataclass
class _Followed:
    file: FileImport
    version: tuple[int, int] | None = None  # size and time of change, when last read
    polls_gone: int = 0


class Follower:
    def __init__(self, run: ImportRun, paths: Sequence[Path]) -> None:
        self._run = run
        self._paths = paths
        self._files: dict[tuple[int, int], _Followed] = {}  # least recently changed first

    def poll(self) -> None:
        """Import whatever has been written since the last poll."""
        present = self._list()
        for inode in self._files.keys() - present.keys():
            self._drain(inode)
        for inode, (path, version) in present.items():
            followed = self._files.get(inode) or _Followed(FileImport(self._run, path))
            followed.file.tail.path, followed.polls_gone = path, 0
            if followed.version != version:
                self._files.pop(inode, None)
                self._files[inode] = followed
                self._read(followed, version)
        self._run.flush()

    def stop(self) -> None:
        for followed in self._files.values():
            followed.file.end(whole=False)
        self._files.clear()
        self._run.flush()

    def _list(self) -> dict[tuple[int, int], tuple[Path, tuple[int, int]]]:
        present = {}
        for path in find_files(self._paths, self._run.importer.file_patterns):
            try:
                stat = path.stat()
            except OSError:  # between a rotation's rename and its create
                continue
            present[stat.st_dev, stat.st_ino] = (path, (stat.st_size, stat.st_mtime_ns))
        return present

    def _read(self, followed: _Followed, version: tuple[int, int]) -> None:
        file = followed.file
        # A gzip file that has changed was still being written, so its earlier failure is no news.
        if followed.version and (file.tail.is_compressed or file.tail.was_rewritten()):
            file.failure = None
            file.end(whole=False)
            file = followed.file = FileImport(self._run, file.tail.path)
        followed.version = version
        file.advance()
        if file.tail.is_compressed:
            file.tail.close()
        else:
            file.report_failure()
        for idle in islice(reversed(self._files.values()), MAX_OPEN_FILES, MAX_OPEN_FILES + 1):
            idle.file.tail.close()

    def _drain(self, inode: tuple[int, int]) -> None:
        followed = self._files[inode]
        followed.polls_gone += 1
        if is_open := followed.file.tail.is_open:
            followed.file.advance()
        if not is_open or followed.polls_gone >= POLLS_AFTER_ROTATION:
            self._files.pop(inode).file.end()
