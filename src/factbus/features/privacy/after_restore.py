"""Repeating the revocations, erasures and holds that a restore has undone."""

import asyncio
from functools import partial
from itertools import groupby

import sqlalchemy as sa
import structlog
from msgspec import Struct

from factbus.access.admin_acts import AdminAct
from factbus.access.tokens import Revoker
from factbus.features.inputs.rows import open_inputs
from factbus.features.privacy.archived import ArchiveCleanup
from factbus.features.privacy.erasure import repeat_erasure
from factbus.features.privacy.fingerprints import NameFinder
from factbus.features.privacy.holds import repeat_hold
from factbus.features.privacy.journal import (
    ERASED,
    HOLD_PLACED,
    HOLD_RELEASED,
    REVOKED,
    JournalWriter,
    fingerprints_of,
    undone_acts,
)
from factbus.features.privacy.removal import clean_files
from factbus.features.privacy.search import BATCH_SIZE, as_json, rows_of
from factbus.ledger.archived.segments import archived_through
from factbus.ledger.rows import stored_rows
from factbus.ledger.tenants import Tenant
from factbus.server.services import Services
from factbus.store.store import LONG_DEADLINE_SECONDS
from factbus.store.tasks import once_writable
from factbus.store.transaction import Transaction

_IN_ORDER = ERASED, HOLD_PLACED, HOLD_RELEASED  # what an erasure removes depends on the holds of its day

log = structlog.get_logger()


class RepeatedActs(Struct):
    revocations: int = 0
    erasures: int = 0
    holds: int = 0  # placed or released


async def repeat_undone(services: Services) -> RepeatedActs:
    """Call before serving, once every feature has added its eraser."""
    ledger, revoker, writer = services.ledger, services[Revoker], services[JournalWriter]
    repeated, journal = RepeatedActs(), writer.journal.read()
    ledger.appends_despite_halt = True  # A restored log is usually halted, and it is still read.
    try:
        await services[ArchiveCleanup].record_removals()
        undone = await services.store.read(partial(undone_acts, journal=journal), seconds=LONG_DEADLINE_SECONDS)
        for name, acts in undone.items():
            tenant = await ledger.tenant(name)
            for act in acts:
                if act.action not in _IN_ORDER:
                    stop = revoker.revoke if act.action == REVOKED else revoker.disable
                    again = partial(stop, id=act.subject_id, repeats=act.id)
                    repeated.revocations += await ledger.change(tenant, again)
            for action, group in groupby((act for act in acts if act.action in _IN_ORDER), lambda act: act.action):
                alike = list(group)
                if action == ERASED:
                    await _erase_again(services, tenant, alike)
                    repeated.erasures += len(alike)
                else:
                    for act in alike:
                        await ledger.change(tenant, partial(repeat_hold, act=act))
                    repeated.holds += len(alike)
    finally:
        ledger.appends_despite_halt = False
    if repeated.erasures:
        await clean_files(services.store, rewrite=True)
    if repeated != RepeatedActs():
        log.info(
            "revocations_repeated", revocations=repeated.revocations, erasures=repeated.erasures, holds=repeated.holds
        )
    await services.exits.enter_async_context(once_writable(writer.catch_up))
    return repeated


async def _erase_again(services: Services, tenant: Tenant, acts: list[AdminAct]) -> None:
    fingerprints = [each for act in acts for each in fingerprints_of(act)]
    finder = NameFinder(tenant.key, fingerprints, [act.subject_id for act in acts if not fingerprints_of(act)])

    def find_names() -> None:
        # Not through the store, whose reads have a deadline.
        with services.store.engines.reading.begin() as connection:
            tx = Transaction(connection, services.clock)
            services.intake.quarantine.naming(tx, tenant, finder)
            for row in rows_of(tx, tenant):
                finder.found_in(row)
            for _, kept in open_inputs(tx, services.store.vault, tenant, sa.true()):
                finder.found_in(kept)

    await asyncio.to_thread(find_names)
    for first in range(1, await services.store.read(partial(archived_through, tenant=tenant)) + 1, BATCH_SIZE):
        rows = await services.store.read(partial(stored_rows, tenant=tenant, seqs=range(first, first + BATCH_SIZE)))
        await asyncio.to_thread(finder.found_in, [list(map(as_json, row)) for row in rows])
    for act in acts:
        name, *stand_ins = map(finder.found.get, fingerprints_of(act) or [act.subject_id])
        await repeat_erasure(services, tenant, act, name, set(filter(None, stand_ins)))
