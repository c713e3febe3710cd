"""Executions on the server."""

from factbus.features.executions import pages, service
from factbus.features.executions.view import ExecutionIndex
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    services.views.add(ExecutionIndex())


FEATURE = Feature(services=[service], pages=[pages.pages], start=start)
