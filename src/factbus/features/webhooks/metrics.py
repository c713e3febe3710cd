"""Prometheus metrics of delivery."""

from functools import cache

import sqlalchemy as sa
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from factbus.features.webhooks.api import SubscriptionStatus
from factbus.features.webhooks.outcomes import AttemptOutcome
from factbus.features.webhooks.status import read_status
from factbus.features.webhooks.subscription_store import decrypt_subscription
from factbus.features.webhooks.tables import subscriptions
from factbus.ledger.tenants import find_tenant
from factbus.store.store import Store
from factbus.store.transaction import Transaction


class WebhookMetrics:
    def __init__(self, store: Store, registry: CollectorRegistry) -> None:
        def gauge(name: str, help: str) -> Gauge:
            return Gauge(f"factbus_webhook_{name}", help, ["tenant", "subscription"], registry=registry)

        requests = Counter(
            "factbus_webhook_requests", "Requests that this server made.", ["tenant", "outcome"], registry=registry
        )
        self._store = store
        self._requests = cache(requests.labels)
        self._seconds = Histogram("factbus_webhook_request_seconds", "How long a request took.", registry=registry)
        self._lag = gauge("lag", "Events that have yet to arrive.")
        self._lag_seconds = gauge("lag_seconds", "How long the oldest of them has waited.")
        self._dead = gauge("dead_letters", "Dead letters that nobody has redelivered or discarded.")
        self._failing = gauge("failing", "1 while the endpoint's last answer was a failure.")

    def count(self, tenant: str, outcome: AttemptOutcome) -> None:
        self._requests(tenant, f"http_{outcome.http_status // 100}xx" if outcome.http_status else outcome.status).inc()
        self._seconds.observe(outcome.duration_ms / 1000)

    async def refresh(self) -> None:
        """The gauges come from the database, so every server reports the same ones."""
        statuses = await self._store.read(self._read_statuses)
        for gauge in self._lag, self._lag_seconds, self._dead, self._failing:
            gauge.clear()
        for labels, status in statuses.items():
            self._lag.labels(*labels).set(status.lag)
            self._lag_seconds.labels(*labels).set(status.lag_seconds)
            self._dead.labels(*labels).set(status.dead)
            self._failing.labels(*labels).set(status.failing_since is not None)

    def _read_statuses(self, tx: Transaction) -> dict[tuple[str, str], SubscriptionStatus]:
        vault, rows = self._store.vault, tx.rows(sa.select(subscriptions))
        tenants = {id: find_tenant(tx, vault, id) for id in {row.tenant_id for row in rows}}
        statuses = {}
        for row in rows:
            tenant = tenants[row.tenant_id]
            statuses[tenant.name, row.id] = read_status(tx, tenant, decrypt_subscription(vault, row), in_list=True)
        return statuses
