"""Price lists on the server."""

from factbus.features.prices import service
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    services.provide(service.PriceCache(services.store))


FEATURE = Feature(services=[service], start=start)
