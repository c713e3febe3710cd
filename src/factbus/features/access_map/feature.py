"""The access map on the server."""

from factbus.features.access_map import pages, service
from factbus.features.access_map.summaries import Summaries
from factbus.features.access_map.view import AccessView, erase_from_access_map
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    services.views.add(AccessView())
    services.provide(Summaries(services))


FEATURE = Feature(services=[service], pages=[pages.pages], erasers=[erase_from_access_map], start=start)
