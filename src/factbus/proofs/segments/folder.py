"""Finding the segments in a copy of an archive that is not trusted.

- The path is a whole archive, one tenant's folder, one day's folder, or one segment.
- Any other file that a warehouse would read is refused. Warehouses skip names that begin with `_` or `.`, except
  that a pattern such as `**/*.parquet` finds those too.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import NamedTuple

from factbus.proofs.archive import BrokenExportError, decode
from factbus.proofs.manifest import MANIFEST
from factbus.proofs.segments.layout import FORMAT_VERSION, MARKER_FILE, SEGMENT_PATH, Marker

_DAY_FOLDER = re.compile(r"date=\d{4}-\d\d-\d\d")
_MAX_MARKER_BYTES = 4096
_MAX_DEPTH = 8


class SegmentFile(NamedTuple):
    """`name` is for messages. `day` is what a warehouse takes from its folder's name."""

    first_seq: int | None
    name: str
    day: str | None
    path: Path


class LogFiles(NamedTuple):
    """One tenant's segments, in order. `folder` and `installation` are None where the path does not say."""

    segments: list[SegmentFile]
    starts_log: bool
    folder: str | None = None
    installation: str | None = None


def is_archive(path: Path) -> bool:
    """As opposed to an export."""
    if not path.is_dir():
        return path.suffix == ".parquet" and path.exists()
    signs = (MARKER_FILE, "*/date=*", "date=*", "*.parquet")
    return not (path / MANIFEST).exists() and any(any(path.glob(sign)) for sign in signs)


def find_logs(path: Path) -> list[LogFiles]:
    if path.is_file():
        return [LogFiles([SegmentFile(None, path.name, None, path)], starts_log=False)]
    is_day = bool(_DAY_FOLDER.fullmatch(own_name := path.resolve().name))
    is_whole = not is_day and not any(path.glob("date=*"))
    above = "" if is_whole else f"tenant/{own_name}/" if is_day else "tenant/"
    by_folder: dict[str, list[SegmentFile]] = defaultdict(list)
    for name in _readable_files(path):
        if not (match := SEGMENT_PATH.fullmatch(above + name)):
            raise BrokenExportError(f"{name[:120]!a} does not belong in an archive, and a warehouse could read it.")
        day = (above + name).split("/")[1].removeprefix("date=")
        by_folder[match["folder"]].append(SegmentFile(int(match["first_seq"]), name, day, path / name))
    if not by_folder:
        raise BrokenExportError("The archive holds no record, so it proves nothing.", code="empty_export")
    installation = _installation(path)
    return [
        LogFiles(sorted(segments), not is_day, folder if is_whole else None, installation)
        for folder, segments in sorted(by_folder.items())
    ]


def _readable_files(folder: Path, prefix: str = "", *, is_hidden: bool = False) -> Iterator[str]:
    for path in sorted(folder.iterdir()):
        name, hidden = prefix + path.name, is_hidden or path.name.startswith(("_", "."))
        if name == "lost+found":  # The archive is a whole file system, and only root may look in there.
            continue
        if hidden and path.suffix != ".parquet" and not path.is_dir():  # A server's draft may be gone by now.
            continue
        mode = path.lstat().st_mode
        if S_ISDIR(mode) and name.count("/") < _MAX_DEPTH:
            yield from _readable_files(path, f"{name}/", is_hidden=hidden)
        elif not S_ISREG(mode):
            raise BrokenExportError(f"{name[:120]!a} is not a plain file of an archive.")
        elif not hidden or _ends_as_parquet(path):
            yield name


def _ends_as_parquet(path: Path) -> bool:
    """The `._NAME.parquet` that macOS puts beside a file does not."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 4, 0))
        return file.read(4) == b"PAR1"


def _installation(folder: Path) -> str | None:
    if not (folder / MARKER_FILE).is_file():
        return None
    with (folder / MARKER_FILE).open("rb") as file:
        marker = decode(file.read(_MAX_MARKER_BYTES), Marker, MARKER_FILE)
    if marker.format_version != FORMAT_VERSION:
        raise BrokenExportError(
            f"The archive is in format {marker.format_version}, which this version of factbus cannot read.",
            code="unknown_format",
        )
    return marker.installation
