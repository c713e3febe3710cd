"""The memory and processor time of a process together with all that it started. Linux only."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

_SECONDS_BETWEEN_SAMPLES = 0.5  # each costs the cores that the server is using


def family(pid: int) -> list[int]:
    """The process and its descendants."""
    children: dict[int, list[int]] = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # It has ended.
            children.setdefault(int(_status(int(folder.name))[1]), []).append(int(folder.name))
    found = [pid]
    for each in found:
        found += children.get(each, [])
    return found


def pss_megabytes(pid: int) -> float:
    """Proportional set size: a page that several processes share is divided between them."""
    kibibytes = 0
    for each in family(pid):
        with suppress(OSError, IndexError):
            kibibytes += int(Path(f"/proc/{each}/smaps_rollup").read_text().partition("\nPss:")[2].split()[0])
    return kibibytes * 1024 / 1e6


def resident_megabytes(pid: int) -> float:
    """Of that one process, with all of each page that it shares."""
    return int(_status(pid)[21]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def cpu_seconds(pid: int) -> float:
    return sum(int(ticks) for each in family(pid) for ticks in _status(each)[11:13]) / os.sysconf("SC_CLK_TCK")


@contextmanager
def sampling_memory(pid: int) -> Iterator[list[float]]:
    """A list that fills with `pss_megabytes` until the block ends."""
    samples: list[float] = []
    ended = Event()

    def sample() -> None:
        while not ended.wait(_SECONDS_BETWEEN_SAMPLES):
            samples.append(pss_megabytes(pid))
        samples.append(pss_megabytes(pid))

    sampler = Thread(target=sample)
    sampler.start()
    try:
        yield samples
    finally:
        ended.set()
        sampler.join()


def _status(pid: int) -> list[str]:
    """The fields after the name, which may hold spaces."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
