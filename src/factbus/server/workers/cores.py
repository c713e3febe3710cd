"""How many processes a server uses when it is not told."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

# One worker prepares about as much as the main process can commit, and another sends it. More would only take memory.
MAX_DEFAULT_PROCESSES = 3


def default_processes() -> int:
    return min(usable_cores(), MAX_DEFAULT_PROCESSES)


def usable_cores(root: Path = Path("/")) -> int:
    """Those that this process may run on, or fewer if a control group limits its time, as a container's does."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *map(math.ceil, _quotas(root))])


def _quotas(root: Path) -> Iterator[float]:
    """In cores, for our group and each one above it. A container sees its own group at the top."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, name = line.split(":", 2)
        is_version_1, group = "cpu" in controllers.split(","), PurePosixPath(name.lstrip("/"))
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if is_version_1 else ("cpu.max",)
        for each in (group, *group.parents) if is_version_1 or not controllers else ():
            folder = root / "sys/fs/cgroup" / ("cpu" if is_version_1 else "") / each
            with suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = map(int, " ".join((folder / file).read_text() for file in files).split())
                if quota > 0:
                    yield quota / period
