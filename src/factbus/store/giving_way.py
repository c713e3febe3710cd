"""Long work on a thread pauses while another tenant's small write is under way.

All threads share one interpreter. A write hands it over dozens of times, and beside a busy thread it waits each time
to get it back. Work pauses for no longer than it has run, so writes cannot starve it.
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

_small_writes: dict[object, str] = {}  # the tenant of each
_work = threading.local()


@contextmanager
def small_write(tenant: str) -> Iterator[None]:
    _small_writes[key := object()] = tenant
    try:
        yield
    finally:
        del _small_writes[key]


def start_pausable_work(tenant: str) -> None:
    """Call on a thread that holds no lock which a write could need, before each piece of work."""
    current_tenant.set(tenant)
    _work.started_at, _work.paused = time.monotonic(), 0.0


def giving_way(items: Iterable[T]) -> Iterator[T]:
    """The items of a long loop. On any other thread, such as a writer's, this never pauses."""
    for number, item in enumerate(items, 1):
        if _small_writes and not number % _ITEMS_BETWEEN_LOOKS and hasattr(_work, "started_at"):
            _pause()
        yield item


def _pause() -> None:
    own = {current_tenant.get()}
    while set(_small_writes.copy().values()) - own and 2 * _work.paused < (now := time.monotonic()) - _work.started_at:
        time.sleep(_PAUSE_SECONDS)
        _work.paused += time.monotonic() - now
