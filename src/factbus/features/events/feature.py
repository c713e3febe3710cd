"""Publishing and reading events on the server."""

from factbus.features.events import pages
from factbus.features.events.reader import EventReader
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    services.provide(EventReader(services.ledger, services.authenticator))


FEATURE = Feature(pages=[pages.pages], start=start)
