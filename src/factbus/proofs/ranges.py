"""A set of sequence numbers kept as ranges, so that a million expired records cost no more than one."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence


class Ranges:
    """Every range that goes in or comes out is `(first, last)`, both included."""

    def __init__(self, ranges: Iterable[tuple[int, int]] = ()) -> None:
        self._edges = array("q")  # Ascending; a range starts at each even position and stops before the next edge.
        for first, last in ranges:
            self.add(first, last)

    def add(self, first: int, last: int) -> None:
        if first <= last:
            self._set(first, last, inside=True)

    def take(self, first: int, last: int) -> list[tuple[int, int]]:
        """Remove these numbers, and return those of them that were there."""
        if first > last:
            return []
        low, high = bisect_right(self._edges, first), bisect_right(self._edges, last)
        edges = [first] * (low % 2) + self._edges[low:high].tolist() + [last + 1] * (high % 2)
        self._set(first, last, inside=False)
        return [(start, stop - 1) for start, stop in zip(edges[::2], edges[1::2], strict=True) if start < stop]

    def _set(self, first: int, last: int, *, inside: bool) -> None:
        low, high = bisect_left(self._edges, first), bisect_right(self._edges, last + 1)
        self._edges[low:high] = array("q", [first] * (low % 2 != inside) + [last + 1] * (high % 2 != inside))

    def count(self) -> int:
        return sum(self._edges[1::2]) - sum(self._edges[::2])

    def __contains__(self, seq: int) -> bool:
        return bisect_right(self._edges, seq) % 2 == 1

    def __bool__(self) -> bool:
        return bool(self._edges)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return ((start, stop - 1) for start, stop in zip(self._edges[::2], self._edges[1::2], strict=True))


def ranges_text(ranges: Sequence[Sequence[int]], *, most: int = 5) -> str:
    """Such as `record 4` or `records 4, 10-12 and 3 more`."""
    parts = [str(first) if first == last else f"{first}-{last}" for first, last in ranges[:most]]
    noun = "record" if len(ranges) == 1 and ranges[0][0] == ranges[0][1] else "records"
    return f"{noun} {', '.join(parts)}" + (f" and {len(ranges) - most:,} more" if ranges[most:] else "")
