"""Reporting on the archive, and moving what is due at once."""

from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING

import sqlalchemy as sa

from factbus.access.principal import Principal
from factbus.errors import ConflictError
from factbus.features.archive import api
from factbus.features.archive.marker import confirm_place
from factbus.features.archive.places import PlaceError
from factbus.features.archive.planning import last_due
from factbus.ledger.archived.segments import archived_through
from factbus.ledger.archived.tables import archive_segments
from factbus.ledger.tenants import Tenant, find_tenant, tenant_names
from factbus.ledger.tree import read_head
from factbus.operations.handlers import serves
from factbus.server.services import Services
from factbus.store.fetching import ArchiveUnavailableError
from factbus.store.transaction import Transaction

if TYPE_CHECKING:
    from factbus.features.archive.archiver import Archiver

RUN_SECONDS = 15  # in one request

_MAX_PROBLEMS = 10


@serves(api.STATUS)
async def get_archive_status(services: Services, principal: Principal) -> api.ArchiveStatus:
    """How much of each log is archived, how much is due, and what stands in the way."""
    settings, place, problem = services.settings, None, None
    if settings.archive:
        archiver = _archiver(services)
        place = archiver.place.name
        try:
            await confirm_place(services.store, archiver.place)
        except PlaceError as error:
            problem = error.reason
    logs = await read_logs(services)
    return api.ArchiveStatus(place=place, hot=settings.hot, problem=problem, logs=logs)


@serves(api.RUN)
async def run_archive(services: Services, principal: Principal, query: api.ArchiveRunQuery) -> api.ArchiveRun:
    """Move the records that are due now, for some seconds, and write again the segments that need it."""
    if not services.settings.archive:
        raise ConflictError("This server has no archive.", code="no_archive", hint="Start it with --archive.")
    archiver = _archiver(services)
    until = min(filter(None, (query.until, services.clock.now() - archiver.hot)))
    before = await read_logs(services)
    try:
        for tenant in () if query.until else await archiver.tenants():
            await archiver.reconcile(tenant)
        is_done = await archiver.move_due(until, seconds=RUN_SECONDS)
    except PlaceError as error:
        raise ArchiveUnavailableError(f"The archive cannot be used. {error.reason}", hint="Nothing is lost.") from None
    moved = sum(log.archived for log in await read_logs(services)) - sum(log.archived for log in before)
    return api.ArchiveRun(moved=moved, until=until, has_more=not is_done)


async def read_logs(services: Services) -> list[api.ArchivedLog]:
    settings, store = services.settings, services.store
    cutoff = services.clock.now() - settings.hot_age if settings.archive else None
    tenants = await store.read(lambda tx: [find_tenant(tx, store.vault, name) for name in tenant_names(tx)])
    return [await store.read(partial(_read_log, tenant=tenant, cutoff=cutoff)) for tenant in tenants]


def _read_log(tx: Transaction, tenant: Tenant, cutoff: datetime | None) -> api.ArchivedLog:
    segment, archived = archive_segments.c, archived_through(tx, tenant)
    ours = segment.tenant_id == tenant.id
    [(segments, size)] = tx.rows(sa.select(sa.func.count(segment.size), sa.func.sum(segment.size)).where(ours))
    pending = tx.scalars(sa.select(segment.problem).where(ours, segment.is_pending).order_by(segment.last_seq))
    return api.ArchivedLog(
        tenant=tenant.name,
        records=read_head(tx, tenant).size,
        archived=archived,
        due=last_due(tx, tenant, archived, cutoff) - archived if cutoff else 0,
        segments=segments,
        bytes=int(size or 0),
        pending=len(pending),
        problems=list(filter(None, pending))[:_MAX_PROBLEMS],
    )


def _archiver(services: Services) -> "Archiver":
    from factbus.features.archive.archiver import Archiver  # here, since it imports the Parquet library

    return services[Archiver]
