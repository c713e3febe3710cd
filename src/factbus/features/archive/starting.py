"""Connecting a server to its archive. It starts while the archive is away, but not with a place that is wrong."""

from contextlib import suppress
from functools import partial

import structlog
from prometheus_client import Gauge

from factbus.errors import UnavailableError
from factbus.features.archive.archiver import Archiver
from factbus.features.archive.marker import ForeignPlaceError, WrongArchiveError, confirm_place
from factbus.features.archive.places import PlaceError, open_place
from factbus.features.archive.service import read_logs
from factbus.features.archive.shrinking import allow_shrinking
from factbus.features.privacy.archived import ArchiveCleanup
from factbus.ledger.archived.segments import last_place
from factbus.server.services import Services

_FIRST_HINT = "Give a folder that this user may write, or a bucket and the AWS_* variables that reach it."

log = structlog.get_logger()


async def start_archive(services: Services, name: str, known_place: str | None) -> None:
    store, place = services.store, open_place(name)
    archiver = services.provide(Archiver(services, place, services.settings.hot_age))
    store.fetch = archiver.reader.fetch
    is_away = False
    try:
        await confirm_place(store, place)
    except PlaceError as error:
        if isinstance(error, ForeignPlaceError) or place.name != await store.read(last_place):
            hint = f"This database's segments were last seen at {known_place}." if known_place else _FIRST_HINT
            raise WrongArchiveError(f"--archive cannot be used. {error.reason}", field="archive", hint=hint) from None
        log.warning("archive_unavailable", reason=error.reason)
        is_away = True

    async def record_removals() -> None:
        with suppress(PlaceError, UnavailableError):  # Then it is done once the archive is back, or the disk has room.
            for tenant in () if is_away else await archiver.tenants():
                await archiver.reconciler.reconcile(tenant, may_move_files=False)

    services.provide(
        ArchiveCleanup(
            compare_files=archiver.reconcile,
            rewrite_files=archiver.rewrite_pending,
            delete_set_aside=archiver.reconciler.delete_set_aside,
            record_removals=record_removals,
        )
    )
    services.before_serving.append(partial(allow_shrinking, store))
    services.tasks.add("archive", archiver.keep_moving)
    _add_gauges(services)


def _add_gauges(services: Services) -> None:
    gauge = partial(Gauge, labelnames=["tenant"], registry=services.metrics)
    due = gauge("factbus_archive_due", "Records that are old enough to be archived, and are not yet.")
    pending = gauge("factbus_archive_pending", "Segments that have yet to be written, or written again.")

    async def refresh() -> None:
        for each in await read_logs(services):
            due.labels(each.tenant).set(each.due)
            pending.labels(each.tenant).set(each.pending)

    services.before_scrape.append(refresh)
