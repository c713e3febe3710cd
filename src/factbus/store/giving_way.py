"""A busy tenant's work pauses while another tenant's small write is under way.

All threads share one interpreter. A write hands it over dozens of times, and beside a busy thread it waits each time
to get it back.

- A tenant pauses for no longer than it has lately run, so writes cannot starve it.
- One that keeps threads busy for under a tenth of the time hardly pauses at all.
"""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from factbus.store.sharing import current_tenant

T = TypeVar("T")

_ITEMS_BETWEEN_LOOKS = 16
_PAUSE_SECONDS = 0.001
_MAX_OWED_SECONDS = 0.25
_FREE_SHARE = 0.1

_small_writes: dict[object, str] = {}  # the tenant of each
_owed: dict[str, tuple[float, float]] = {}  # for how long each tenant may be paused, and as of when
_work = threading.local()


@contextmanager
def small_write(tenant: str) -> Iterator[None]:
    _small_writes[key := object()] = tenant
    try:
        yield
    finally:
        del _small_writes[key]


@contextmanager
def pausable_work(tenant: str) -> Iterator[None]:
    """For each piece of work on a thread that holds no lock which a write could need."""
    current_tenant.set(tenant)
    _work.counted_at = time.monotonic()
    give_way()
    try:
        yield
    finally:
        _count(tenant, is_pause=False)


def give_way() -> None:
    """On any other thread, such as a writer's, this never pauses."""
    if _small_writes and hasattr(_work, "counted_at"):
        owed = _count(tenant := current_tenant.get(), is_pause=False)
        while owed > _PAUSE_SECONDS and set(_small_writes.copy().values()) - {tenant}:
            time.sleep(_PAUSE_SECONDS)
            owed = _count(tenant, is_pause=True)


def giving_way(items: Iterable[T]) -> Iterator[T]:
    """The items of a long loop."""
    for number, item in enumerate(items, 1):
        if _small_writes and not number % _ITEMS_BETWEEN_LOOKS:
            give_way()
        yield item


def _count(tenant: str, *, is_pause: bool) -> float:
    """Account for this thread's time since it last did. A race between threads only loses a little of it."""
    now = time.monotonic()
    seconds: float = now - _work.counted_at
    _work.counted_at = now
    owed, as_of = _owed.get(tenant, (0.0, now))
    owed = max(owed - _FREE_SHARE * (now - as_of), 0) + (-seconds if is_pause else seconds)
    _owed[tenant] = min(owed, _MAX_OWED_SECONDS), now
    return owed
