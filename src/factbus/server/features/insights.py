"""Wires the views, the services that answer from them, and what an erasure does to them."""

from msgspec.structs import asdict

from factbus.connectors.otlp.tables import uncounted_usage
from factbus.events.masking import masked_address
from factbus.events.mentions import Mentions
from factbus.insights.access_map import AccessMap
from factbus.insights.access_view import AccessView
from factbus.insights.budgets import Budgets, erase_from_budgets
from factbus.insights.findings import Findings
from factbus.insights.metrics import Metrics, MetricsView
from factbus.insights.spend import Spend, UncountedUsage
from factbus.insights.spend_view import SpendView
from factbus.ledger.change import Change
from factbus.ledger.tenants import Tenant
from factbus.server.hub import Hub
from factbus.store.transaction import Transaction


async def install(hub: Hub) -> None:
    views = SpendView(hub.ledger), AccessView(), MetricsView()
    for view in views:
        hub.views.add(view)
    hub.provide(Spend(hub.ledger, hub.views, hub.authenticator, _uncounted))
    hub.provide(Budgets(hub.ledger, hub.views))
    hub.provide(AccessMap(hub.store, hub.views))
    hub.provide(Metrics(hub.store, hub.views))
    hub.provide(Findings(hub.ledger, hub.views))

    def erase(change: Change, subject: str) -> None:
        person = Mentions(subject, masked_address(subject, change.tenant.key))
        for view in views:
            view.erase(change, person)
        erase_from_budgets(change, person)

    hub.erasers.append(erase)


def _uncounted(tx: Transaction, tenant: Tenant) -> list[UncountedUsage]:
    return [UncountedUsage(**asdict(skipped)) for skipped in uncounted_usage(tx, tenant)]
