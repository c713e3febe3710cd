"""A bound on the request bodies held in memory, so that overload is a 503 and not a crash."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from factbus.errors import UnavailableError

MAX_BYTES_IN_FLIGHT = 40 * 2**20


class OverloadedError(UnavailableError):
    code = "overloaded"
    hint = "Send the same request again after the time in Retry-After."


class BodyLimiter:
    def __init__(self, size: int = MAX_BYTES_IN_FLIGHT) -> None:
        self._free = size

    @contextmanager
    def borrowing(self) -> Iterator[Callable[[int], None]]:
        """A function that takes so many more bytes, or raises. All are given back when the block ends."""
        borrowed = 0

        def borrow(size: int) -> None:
            nonlocal borrowed
            if size > self._free:
                raise OverloadedError("The server is taking in all that it can.")
            self._free -= size
            borrowed += size

        try:
            yield borrow
        finally:
            self._free += borrowed
