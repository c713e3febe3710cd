"""Wires the quarantine into erasure."""

from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    services.erasers.append(services.intake.quarantine.erase)


FEATURE = Feature(start=start)
