"""Events that a module gave up on. Each is kept as a dead letter, raises a finding, and can be fed to it again.

A dead letter is stored before the bus moves past its event, and removed once the module has handled it.
"""

from contextlib import suppress
from functools import partial

import sqlalchemy as sa

from factbus.access.principal import Principal
from factbus.api.queries import MAX_LIMIT, Page, PageRequest
from factbus.bus.subscriber import GivenUp
from factbus.errors import NotFoundError, UnavailableError
from factbus.events.event import event_of
from factbus.events.payloads import FindingReport
from factbus.events.record import Context
from factbus.features.modules import api
from factbus.features.modules.api import BusDeadLetter, BusRedeliver, BusRedelivery
from factbus.features.modules.tables import bus_dead_letters as letters
from factbus.ledger.append import LogHaltedError
from factbus.ledger.change import Change
from factbus.ledger.log import Ledger
from factbus.ledger.queries import find_record, records_at
from factbus.ledger.tenants import Tenant
from factbus.operations.handlers import reads, serves
from factbus.server.services import Services
from factbus.store.paging import from_row, read_page
from factbus.store.store import Store
from factbus.store.transaction import Transaction

SOURCE = "factbus.bus"
MAX_FINDINGS = 100  # for one module's unhandled dead letters, or a broken module would double the log


@reads(api.LIST)
def list_bus_dead_letters(tx: Transaction, principal: Principal, query: api.BusDeadLetterQuery) -> Page[BusDeadLetter]:
    """The events that a module gave up on, in the log's order."""
    return _page(principal.tenant, BusRedeliver(module=query.module), query, tx)


@serves(api.REDELIVER)
async def redeliver_bus_dead_letters(services: Services, principal: Principal, wanted: BusRedeliver) -> BusRedelivery:
    """Feed dead letters to their modules again. Each leaves the list once its module has handled it."""
    tenant, outcome = principal.tenant, BusRedelivery()
    page = await services.store.read(partial(_page, tenant, wanted, PageRequest(MAX_LIMIT)))
    if page.items:
        await services.ledger.change(
            tenant, lambda change: change.record_admin("bus.redelivered", wanted.module or "*"), by=principal.id
        )
    elif wanted != BusRedeliver():
        raise NotFoundError("There is no such dead letter.", hint="See `factbus bus dead-letters`.")
    while True:
        for letter in page.items:
            await _redeliver(services, tenant, letter, outcome)
        if not page.has_more:
            return outcome
        page = await services.store.read(partial(_page, tenant, wanted, PageRequest(MAX_LIMIT, page.cursor)))


async def keep_dead_letter(ledger: Ledger, failure: GivenUp) -> None:
    """Waits for the database for as long as it takes, since the event would otherwise be lost."""
    with suppress(NotFoundError):  # a tenant of some other installation on the same broker
        while True:
            try:
                tenant = await ledger.tenant(failure.event.tenant or "")
                return await ledger.change(tenant, partial(_keep, failure))
            except UnavailableError as error:
                await ledger.store.clock.sleep(error.retry_after_seconds)


async def _redeliver(services: Services, tenant: Tenant, letter: BusDeadLetter, outcome: BusRedelivery) -> None:
    record = await services.ledger.query(lambda tx: records_at(tx, tenant, [letter.seq]).get(letter.seq))
    remove = partial(_remove, services.store, tenant, letter)
    if record and record.payload is None:
        await remove()
        outcome.redacted += 1
    elif record and await services.bus.redeliver(letter.module, event_of(record), remove):
        outcome.queued += 1
    else:
        outcome.skipped += 1


async def _remove(store: Store, tenant: Tenant, letter: BusDeadLetter) -> None:
    """If the module has given up on it again, `failed_at` has moved and the row stays."""
    row = {"tenant_id": tenant.id, "id": _id(letter.seq, letter.module), "failed_at": letter.failed_at}
    with suppress(UnavailableError):  # then it stays, and can be fed once more
        await store.write(lambda tx: tx.execute(sa.delete(letters).filter_by(**row)))


def _page(tenant: Tenant, wanted: BusRedeliver, page: PageRequest, tx: Transaction) -> Page[BusDeadLetter]:
    given = {"tenant_id": tenant.id, "module": wanted.module, "event_id": wanted.event_id}
    query = sa.select(letters).filter_by(**{name: value for name, value in given.items() if value is not None})
    return read_page(tx, query, page, by=letters.c.id, build=partial(from_row, BusDeadLetter))


def _keep(failure: GivenUp, change: Change) -> None:
    tx, tenant, module = change.tx, change.tenant, failure.subscriber
    if not (record := find_record(tx, tenant, failure.event.id or "")):
        return  # A module published it, so the log does not have it.
    row = {"tenant_id": tenant.id, "id": _id(record.seq, module)}
    latest = {"error": failure.error, "failed_at": change.now}
    if tx.execute(sa.update(letters).filter_by(**row).values(**latest)).rowcount:
        return
    event = {"seq": record.seq, "event_id": record.header.event_id, "event_type": record.type}
    tx.execute(sa.insert(letters).values(**row, **latest, **event, module=module))
    # Giving up on one of these findings raises none, or each finding could cause another.
    if record.source == SOURCE or (count := _count(tx, tenant, module)) > MAX_FINDINGS:
        return
    more = ", and no more of its failures will be reported" if count == MAX_FINDINGS else ""
    finding = FindingReport(
        kind="module_gave_up",
        severity="high",
        subject_kind="module",
        subject_ref=module,
        title=f"Module {module} gave up on record {record.seq} ({failure.error}){more}",
        occurred_at=change.now,
    )
    with suppress(LogHaltedError):
        change.record("finding.reported", finding, source=SOURCE, context=Context(parent_event_id=failure.event.id))


def _count(tx: Transaction, tenant: Tenant, module: str) -> int:
    """The module's dead letters, counted no further than matters."""
    some = sa.select(letters.c.id).filter_by(tenant_id=tenant.id, module=module).limit(MAX_FINDINGS + 1)
    return len(tx.rows(some))


def _id(seq: int, module: str) -> str:
    return f"{seq:016}/{module}"
