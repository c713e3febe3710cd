"""Adoption metrics on the server."""

from factbus.features.adoption import service
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    services.views.add(service.MetricsView())


FEATURE = Feature(services=[service], erasers=[service.erase_from_metrics], start=start)
