"""Comparing a log's files with its list of segments. They differ after a restore, or if someone has changed the files.

- A file that the database does not list was written after its backup. It is set aside, since its records will be
  archived again. It may hold records that the restore lost, so only an erasure or retention deletes it.
- A listed file that was set aside is brought back.
- Payloads that were removed from a file after the backup are recorded as removed, for the same reasons.
- Any other file that is missing or has another size is written again, if its records can still be read. So is
  one whose rows were put back from a backup.
"""

import asyncio
from contextlib import suppress
from functools import partial

import structlog

from factbus.features.archive.places import FileChangedError, Place, PlaceError
from factbus.features.archive.proving import sealed_removals
from factbus.features.archive.reading import SegmentReader
from factbus.features.archive.writing import segments_with_rows
from factbus.features.privacy.archived import PayloadTest
from factbus.features.privacy.removal import BATCH_SIZE, remove_payloads, settle_views
from factbus.ledger.archived.segments import ListedSegment, all_segments, mark_pending
from factbus.ledger.log import Ledger
from factbus.ledger.tenants import Tenant
from factbus.ledger.views import Views
from factbus.proofs.segments.layout import SEGMENT_PATH, SET_ASIDE_FOLDER, BadSegmentError, tenant_folder
from factbus.proofs.segments.parquet import SegmentFooter, sealed_rows

_SET_ASIDE_SUFFIX = ".set-aside"

log = structlog.get_logger()


class Reconciler:
    def __init__(self, ledger: Ledger, views: Views, place: Place, reader: SegmentReader) -> None:
        self._ledger = ledger
        self._store = ledger.store
        self._views = views
        self._place = place
        self._reader = reader

    async def reconcile(self, tenant: Tenant, *, may_move_files: bool = True) -> None:
        # In this order, since a segment is listed before its file exists.
        sizes = await self._place.sizes(tenant_folder(tenant.name))
        segments = await self._store.read(lambda tx: all_segments(tx, tenant))
        if may_move_files:
            for path in filter(SEGMENT_PATH.fullmatch, sizes.keys() - {segment.path for segment in segments}):
                if await self._move(path, _set_aside(path)):
                    log.warning("segment_set_aside", path=path, reason="The database does not list it.")
        for segment in segments:
            if segment.size is not None and segment.size != sizes.get(segment.path):
                if may_move_files and segment.path not in sizes:
                    await self._move(_set_aside(segment.path), segment.path)
                await self._catch_up_with_file(tenant, segment)
        if repaired := await self._store.read(lambda tx: segments_with_rows(tx, tenant)):
            await self._ledger.change(tenant, lambda change: mark_pending(change.tx, tenant, repaired))

    async def delete_set_aside(self, tenant: Tenant, should_go: PayloadTest) -> list[str]:
        """Delete the files that hold a payload which should go, or that cannot be read. Returns their paths."""

        def judge(content: bytes) -> bool:
            try:
                footer = SegmentFooter(content)
                rows = (row for group in range(footer.group_count) for row in sealed_rows(footer.read(content, group)))
                return any(should_go(row.header, row.payload, row.extensions) for row in rows if row.payload)
            except (BadSegmentError, ValueError):
                return True

        deleted = []
        for path in sorted(await self._place.sizes(f"{SET_ASIDE_FOLDER}/{tenant_folder(tenant.name)}")):
            with suppress(FileNotFoundError):
                if await asyncio.to_thread(judge, (await self._place.read(path)).content):
                    await self._place.delete(path)
                    log.info("set_aside_segment_deleted", path=path)
                    deleted.append(path)
        return deleted

    async def _catch_up_with_file(self, tenant: Tenant, segment: ListedSegment) -> None:
        try:
            opened = await self._reader.open(segment.path)
            if opened.size == segment.size:
                return
            removals = sealed_removals(tenant, segment, opened.footer.proof())
        except FileChangedError:
            return
        except (FileNotFoundError, BadSegmentError):
            removals = {}
        for reason, ranges in removals.items():
            await settle_views(self._views, tenant)
            seqs = [seq for first, last in ranges for seq in range(first, last + 1)]
            for start in range(0, len(seqs), BATCH_SIZE):
                remove = partial(remove_payloads, self._ledger, seqs=seqs[start : start + BATCH_SIZE], reason=reason)
                await self._ledger.change(tenant, remove)
        await self._ledger.change(tenant, lambda change: mark_pending(change.tx, tenant, [segment]))

    async def _move(self, source: str, target: str) -> bool:
        try:
            content = (await self._place.read(source)).content
            await self._place.write(target, content, replacing=await self._place.version_of(target))
            if (await self._place.read(target)).content != content:
                raise PlaceError(f"{self._place.name}: {target} was not read back as it was written.")
        except (FileNotFoundError, FileChangedError):  # Another server may be moving it.
            return False
        await self._place.delete(source)
        return True


def _set_aside(path: str) -> str:
    return f"{SET_ASIDE_FOLDER}/{path}{_SET_ASIDE_SUFFIX}"
