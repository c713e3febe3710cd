"""Feeds the bus from each tenant's log, and lets installed modules subscribe."""

from functools import partial
from importlib.metadata import entry_points

from factbus.errors import FactbusError
from factbus.ledger.tenants import tenant_names
from factbus.modules.dead_letters import BusDeadLetters
from factbus.modules.feed import feed_bus
from factbus.server.hub import Hub


async def install(hub: Hub) -> None:
    hub.bus.on_give_up = hub.provide(BusDeadLetters(hub.ledger, hub.bus)).keep
    for module in entry_points(group="factbus.modules"):
        try:
            module.load()(hub.bus)
        except Exception as error:
            message = f"The installed module {module.name} failed to start: {error!r}."
            raise FactbusError(message, hint="Repair or uninstall it.") from error
    hub.duties.add("bus", partial(feed_bus, hub.ledger, hub.bus), tenant_names)
