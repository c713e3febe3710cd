"""Feeds the bus from each tenant's log, and lets installed modules subscribe."""

from functools import partial
from importlib.metadata import entry_points

from factbus.errors import FactbusError
from factbus.features.modules import dead_letters
from factbus.features.modules.feed import feed_bus
from factbus.ledger.tenants import tenant_names
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    services.bus.on_give_up = partial(dead_letters.keep_dead_letter, services.ledger)
    for module in entry_points(group="factbus.modules"):
        try:
            module.load()(services.bus)
        except Exception as error:
            message = f"The installed module {module.name} failed to start: {error!r}."
            raise FactbusError(message, hint="Repair or uninstall it.") from error
    services.tasks.add("bus", partial(feed_bus, services.ledger, services.bus), tenant_names)


FEATURE = Feature(services=[dead_letters], start=start)
