"""Feeds the bus from each tenant's log, and lets installed modules subscribe."""

import asyncio
from contextlib import suppress
from functools import partial
from importlib.metadata import entry_points

import structlog

from factbus.errors import FactbusError, TooLargeError
from factbus.events.catalog import LIVE_TYPES
from factbus.events.event import event_of
from factbus.events.record import Record
from factbus.ledger.cursors import read_cursor, save_cursor
from factbus.ledger.log import growth_topic
from factbus.ledger.tenants import tenant_names
from factbus.server.hub import Hub
from factbus.store.duties import Duty
from factbus.store.transaction import Transaction

SAVE_EVERY_SECONDS = 1
DRAIN_SECONDS = 5

log = structlog.get_logger()


async def install(hub: Hub) -> None:
    for module in entry_points(group="factbus.modules"):
        try:
            module.load()(hub.bus)
        except Exception as error:
            message = f"The installed module {module.name} failed to start: {error!r}."
            raise FactbusError(message, hint="Repair or uninstall it.") from error
    hub.duties.add("bus", partial(_feed, hub), tenant_names)


async def _feed(hub: Hub, duty: Duty) -> None:
    tenant, loop = await hub.ledger.tenant(duty.key), asyncio.get_running_loop()
    saved = fed = await hub.store.read(lambda tx: read_cursor(tx, tenant, "bus"))

    async def feed_next() -> bool:
        nonlocal fed
        records, reached = await hub.ledger.read(tenant, fed + 1)
        if reached == fed:
            return False
        await _publish(hub, records)
        fed = reached
        return True

    async def save() -> None:
        nonlocal saved

        def move_cursor(tx: Transaction) -> None:
            duty.check(tx)
            save_cursor(tx, tenant, "bus", fed)

        if saved < fed:
            await hub.bus.flush()  # the cursor passes only what handlers have finished or the broker has stored
            await hub.store.write(move_cursor)
            saved = fed

    try:
        with hub.store.signals.watch(growth_topic(tenant.id)) as grown:
            while True:
                save_at = loop.time() + SAVE_EVERY_SECONDS
                while (left := save_at - loop.time()) > 0:
                    grown.clear()
                    if await feed_next():
                        await asyncio.sleep(0)
                    else:
                        await hub.clock.sleep(left, unless=grown)
                await save()
    except asyncio.CancelledError:
        with suppress(TimeoutError, FactbusError):  # what is left is fed after the next start
            async with asyncio.timeout(DRAIN_SECONDS):
                while hub.store.signals.closing and await feed_next():
                    pass
                await save()
        raise


async def _publish(hub: Hub, records: list[Record]) -> None:
    wanted = {type for type in LIVE_TYPES if hub.bus.wants(type)}
    events = [event_of(record) for record in records if record.header.event_type in wanted and record.payload]
    try:
        await hub.bus.publish_all(events)
    except TooLargeError as error:
        log.error("bus_event_skipped", reason=error.message)
