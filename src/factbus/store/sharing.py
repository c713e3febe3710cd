"""Sharing threads out among tenants.

- Work belongs to the tenant that its task is working for, or else to the server.
- A tenant's jobs start in order. Among tenants, the one that has had the least time goes next.
- Time not used is not saved up: a tenant that was idle starts level with those that were not.
- The last free thread is kept for a tenant that has no job running.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Condition
from typing import Generic, TypeVar

from factbus.errors import UnavailableError

Item = TypeVar("Item")

SERVER = ""
MAX_WAITING_JOBS = 5000  # of one tenant

current_tenant: ContextVar[str] = ContextVar("current_tenant", default=SERVER)
"""The name of the tenant that this task is working for. It decides who waits, and never who may see what."""


class OverloadedError(UnavailableError):
    code = "overloaded"
    hint = "Send the same request again after the time in Retry-After."


@contextmanager
def working_for(tenant: str) -> Iterator[None]:
    """Count the block's work, and that of the tasks that it starts, as this tenant's."""
    token = current_tenant.set(tenant)
    try:
        yield
    finally:
        current_tenant.reset(token)


class FairQueue(Generic[Item]):
    """The jobs that wait for so many threads. A thread calls `finish` for each job that it takes."""

    def __init__(self, threads: int) -> None:
        self._free = threads
        self._waiting: dict[str, deque[Item]] = {}
        self._running: Counter[str] = Counter()
        self._seconds_used: dict[str, float] = defaultdict(float)
        self._level = 0.0  # the seconds used by the tenant that was served last
        self._closed = False
        self._changed = Condition()

    def __len__(self) -> int:
        with self._changed:
            return sum(map(len, self._waiting.values()))

    def put(self, tenant: str, job: Item) -> None:
        with self._changed:
            jobs = self._waiting.setdefault(tenant, deque())
            if len(jobs) >= MAX_WAITING_JOBS:
                raise OverloadedError("Too much of this tenant's work is waiting.")
            self._seconds_used[tenant] = max(self._seconds_used[tenant], self._level)
            jobs.append(job)
            self._changed.notify()

    def take(self) -> Item | None:
        """Wait for the next job. None once the queue is closed and has no more for this thread."""
        with self._changed:
            while (tenant := self._next_tenant()) is None:
                if self._closed:
                    return None
                self._changed.wait()
            return self._start(tenant)

    def take_if(self, accepts: Callable[[str], bool]) -> Item | None:
        """The next job, if there is one now and its tenant is accepted."""
        with self._changed:
            tenant = self._next_tenant()
            return self._start(tenant) if tenant is not None and accepts(tenant) else None

    def finish(self, tenant: str, seconds: float) -> None:
        with self._changed:
            self._free += 1
            self._running[tenant] -= 1
            self._seconds_used[tenant] += seconds
            if self._waiting:
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _next_tenant(self) -> str | None:
        ready = (tenant for tenant in self._waiting if self._free > 1 or not self._running[tenant])
        return min(ready, key=self._seconds_used.__getitem__, default=None)

    def _start(self, tenant: str) -> Item:
        self._free -= 1
        self._running[tenant] += 1
        self._level = max(self._level, self._seconds_used[tenant])
        job = self._waiting[tenant].popleft()
        if not self._waiting[tenant]:
            del self._waiting[tenant]
        return job
