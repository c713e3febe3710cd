"""A bound on the request bodies held in memory, so that overload is a 503 and not a crash.

A tenant may hold its share, less half of what the others hold. So however much one takes, the next has room for the
largest body, and all together never hold more than two shares.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from factbus.store.sharing import OverloadedError, current_tenant

MAX_BYTES_IN_FLIGHT = 40 * 2**20


class BodyLimiter:
    def __init__(self, share: int = MAX_BYTES_IN_FLIGHT) -> None:
        self.share = share  # the most that one tenant may hold
        self._held: Counter[str] = Counter()
        self._total = 0

    @contextmanager
    def borrowing(self) -> Iterator[Callable[[int], None]]:
        """A function that takes so many more bytes, or raises. All are given back when the block ends."""
        tenant, borrowed = current_tenant.get(), 0

        def borrow(size: int) -> None:
            nonlocal borrowed
            held = self._held[tenant]
            if held + size > self.share - (self._total - held) // 2:
                raise OverloadedError("The server is taking in all that it can from this tenant.")
            self._held[tenant] += size
            self._total += size
            borrowed += size

        try:
            yield borrow
        finally:
            self._held[tenant] -= borrowed
            self._total -= borrowed
