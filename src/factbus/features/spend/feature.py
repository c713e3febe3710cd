"""Spend and budgets on the server."""

from factbus.features.spend import budgets, enforcement, pages, service
from factbus.features.spend.view import SpendView, erase_from_spend
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    services.views.add(SpendView(services.ledger))
    services.provide(enforcement.EnforcingTenants())


FEATURE = Feature(
    services=[service, budgets, enforcement],
    pages=[pages.pages],
    erasers=[erase_from_spend, budgets.erase_from_budgets],
    start=start,
)
