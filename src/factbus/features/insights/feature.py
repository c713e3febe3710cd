"""Wires the views, the services that answer from them, and what an erasure does to them."""

from msgspec.structs import asdict

from factbus.events.masking import masked_address
from factbus.events.mentions import Mentions
from factbus.features.insights import pages, pages_access
from factbus.features.insights.access_map import AccessMap
from factbus.features.insights.access_view import AccessView
from factbus.features.insights.budgets import Budgets, erase_from_budgets
from factbus.features.insights.findings import Findings
from factbus.features.insights.metrics import Metrics, MetricsView
from factbus.features.insights.spend import Spend, UncountedUsage
from factbus.features.insights.spend_view import SpendView
from factbus.features.telemetry.otlp.tables import uncounted_usage
from factbus.ledger.change import Change
from factbus.ledger.tenants import Tenant
from factbus.server.feature import Feature
from factbus.server.services import Services
from factbus.store.transaction import Transaction


async def start(services: Services) -> None:
    views = SpendView(services.ledger), AccessView(), MetricsView()
    for view in views:
        services.views.add(view)
    services.provide(Spend(services.ledger, services.views, services.authenticator, _uncounted))
    services.provide(Budgets(services.ledger, services.views))
    services.provide(AccessMap(services.store, services.views))
    services.provide(Metrics(services.store, services.views))
    services.provide(Findings(services.ledger, services.views))

    def erase(change: Change, subject: str) -> None:
        person = Mentions(subject, masked_address(subject, change.tenant.key))
        for view in views:
            view.erase(change, person)
        erase_from_budgets(change, person)

    services.erasers.append(erase)


def _uncounted(tx: Transaction, tenant: Tenant) -> list[UncountedUsage]:
    return [UncountedUsage(**asdict(skipped)) for skipped in uncounted_usage(tx, tenant)]


FEATURE = Feature(pages=[pages.pages, pages_access.pages], start=start)
