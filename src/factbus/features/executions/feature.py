"""Wires executions."""

from factbus.features.executions import pages
from factbus.features.executions.service import Executions
from factbus.features.executions.view import ExecutionIndex
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    services.views.add(ExecutionIndex())
    services.provide(Executions(services.store, services.views))


FEATURE = Feature(pages=[pages.pages], start=start)
