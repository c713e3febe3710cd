"""Fetching the archived rows that a transaction has asked for. A read costs one range request for each row group.

A file that is missing or cannot be decoded gives no rows, and the ledger then reports its records as damaged. A place
that cannot be reached raises, so that nothing is taken for damaged or absent because of an outage.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

import structlog

from factbus.errors import TooLargeError
from factbus.features.archive.marker import confirm_place
from factbus.features.archive.places import FileChangedError, Place, PlaceError
from factbus.ledger.archived.rows import RowKey
from factbus.ledger.damage import section_of
from factbus.ledger.tree import LOWEST_STORED_LEVEL
from factbus.proofs.segments.layout import MARKER_FILE, BadSegmentError
from factbus.proofs.segments.parquet import SealedRow, SegmentFooter, sealed_rows
from factbus.store.store import Store

FETCH_SECONDS = 25
PROBE_SECONDS = 1
PROBING_FOR_SECONDS = 30

_GROUPS_AT_ONCE = 6
_MAX_FETCHED_ROWS = 300_000  # for one transaction, which holds them all in memory
_USUAL_FOOTER_BYTES = 64 * 1024
_MAX_FOOTERS = 128
_MAX_SPARE_ROWS = 16_384  # kept beyond those asked for, since work tends to ask next for their neighbours
_MAX_SPARE_GROUP_BYTES = 2**20
_TRIES = 3

log = structlog.get_logger()


class OpenSegment(NamedTuple):
    footer: SegmentFooter
    groups: list[range]
    version: str
    size: int


class SegmentReader:
    def __init__(self, store: Store, place: Place) -> None:
        self._store = store
        self._place = place
        self._open: dict[str, OpenSegment] = {}  # Footers hold no payload, and each read checks the version.
        self._probe_until = 0.0

    async def fetch(self, keys: Collection[RowKey], fetched: dict[Any, Any]) -> None:
        """After a slow failure it first probes the place, or a page would wait as long again for each of its parts."""
        if (began := time.monotonic()) < self._probe_until:
            await self._probe()
        try:
            await self._fetch(keys, fetched)
        except PlaceError:
            if time.monotonic() - began > 3 * PROBE_SECONDS:
                self._probe_until = time.monotonic() + PROBING_FOR_SECONDS
            raise

    async def _probe(self) -> None:
        try:
            await asyncio.wait_for(self._place.version_of(MARKER_FILE), PROBE_SECONDS)
        except TimeoutError:
            raise PlaceError(f"{self._place.name} is still not answering.") from None

    async def _fetch(self, keys: Collection[RowKey], fetched: dict[Any, Any]) -> None:
        wanted: dict[tuple[str, int], set[int]] = defaultdict(set)
        for path, seq in keys:
            wanted[path, section_of(seq)].add(seq)
        waiting = iter(wanted.items())

        async def fetch_some() -> None:
            for (path, _), seqs in waiting:
                rows = await self._read_rows(path, seqs, with_spare=len(fetched) < _MAX_SPARE_ROWS)
                fetched.update({RowKey(path, seq): None for seq in seqs})  # not before: an outage is no damage
                fetched.update({(path, row.seq): row for row in rows})
                if len(fetched) > _MAX_FETCHED_ROWS:
                    raise TooLargeError(
                        "This needs too many archived records at once.", hint="Ask for a shorter period."
                    )

        try:
            async with asyncio.timeout(FETCH_SECONDS), asyncio.TaskGroup() as tasks:
                for _ in range(min(_GROUPS_AT_ONCE, len(wanted))):
                    tasks.create_task(fetch_some())
        except TimeoutError:
            raise _logged(PlaceError(f"{self._place.name}: a read took over {FETCH_SECONDS} seconds.")) from None
        except ExceptionGroup as failures:
            raise _logged(failures.exceptions[0]) from None

    async def open(self, path: str) -> OpenSegment:
        """Raises `FileNotFoundError`, `FileChangedError` or `BadSegmentError`."""
        tail, version, size = await self._place.read(path, slice(-_USUAL_FOOTER_BYTES, None))
        if len(tail) < (length := SegmentFooter.length_of(tail)) <= size:
            tail = (await self._place.read(path, slice(size - length, size), version=version)).content
        footer = SegmentFooter(tail)
        return OpenSegment(footer, list(map(footer.seqs_in, range(footer.group_count))), version, size)

    async def _read_rows(self, path: str, seqs: set[int], *, with_spare: bool) -> list[SealedRow]:
        for _ in range(_TRIES):
            segment = self._open.pop(path, None)
            try:
                segment = segment or await self.open(path)
                self._remember(path, segment)
                groups = [group for group, own in enumerate(segment.groups) if any(seq in own for seq in seqs)]
                return [row for each in groups for row in await self._read_group(path, segment, each, seqs, with_spare)]
            except FileChangedError:
                self._open.pop(path, None)
            except (FileNotFoundError, BadSegmentError):
                self._open.pop(path, None)
                await confirm_place(self._store, self._place)
                return []
        raise PlaceError(f"{self._place.name}: {path} keeps changing.")

    async def _read_group(
        self, path: str, segment: OpenSegment, group: int, seqs: set[int], with_spare: bool
    ) -> list[SealedRow]:
        span = segment.footer.bytes_of(group)
        if not 0 <= span.start < span.stop <= segment.size:
            raise BadSegmentError("Its footer names bytes that it does not have.")
        part = await self._place.read(path, slice(span.start, span.stop), version=segment.version)
        rows = await asyncio.to_thread(lambda: sealed_rows(segment.footer.read_sealed(part.content, group)))
        if with_spare and len(span) <= _MAX_SPARE_GROUP_BYTES:
            return rows
        blocks = {(seq - 1) >> LOWEST_STORED_LEVEL for seq in seqs}  # A record is proven together with its block.
        return [row for row in rows if (row.seq - 1) >> LOWEST_STORED_LEVEL in blocks]

    def _remember(self, path: str, segment: OpenSegment) -> None:
        self._open[path] = segment
        if len(self._open) > _MAX_FOOTERS:
            del self._open[next(iter(self._open))]


def _logged(error: Exception) -> Exception:
    if isinstance(error, PlaceError):
        log.warning("archive_unavailable", reason=error.reason)
    return error
