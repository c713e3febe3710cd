"""Schemas and the quarantine on the server."""

from factbus.features.schemas import quarantine, registry
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    services.erasers.append(services.intake.quarantine.erase)


FEATURE = Feature(services=[registry, quarantine], start=start)
