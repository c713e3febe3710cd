"""Wires the console's sessions, and its chart of the log's growth."""

from factbus.features.overview import pages
from factbus.features.overview.activity import Activity
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    services.provide(Activity(services.ledger))


FEATURE = Feature(pages=[pages.pages], start=start)
