"""A subscription as its worker sees it: kept current, so that a change applies to the very next attempt."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from factbus.access.authenticator import Authenticator
from factbus.access.principal import Principal
from factbus.features.webhooks.endpoint import WebhookEndpoint
from factbus.features.webhooks.metrics import WebhookMetrics
from factbus.features.webhooks.sender import WebhookDialler
from factbus.features.webhooks.settling import RetryRules
from factbus.features.webhooks.subscription_store import (
    StoredReplay,
    StoredSubscription,
    find_subscription,
    read_replays,
)
from factbus.ledger.log import Ledger
from factbus.ledger.signing.keys import read_keyring
from factbus.ledger.tenants import Tenant
from factbus.proofs.notes import Signer


@dataclass(frozen=True, kw_only=True)
class Outbound:
    """What this server's deliveries share."""

    ledger: Ledger
    authenticator: Authenticator
    sender: WebhookDialler
    metrics: WebhookMetrics
    ladder: Sequence[float]
    public_url: str


@dataclass(frozen=True, slots=True)
class Plan:
    subscription: StoredSubscription
    replays: list[StoredReplay]
    principal: Principal
    endpoint: WebhookEndpoint
    rules: RetryRules
    ledger_signer: Signer


class Planner:
    """`plan` is as recent as the last `refresh`. `on_change` is told of each new one, with the one it replaces."""

    plan: Plan

    def __init__(self, outbound: Outbound, tenant: Tenant, id: str) -> None:
        self.on_change: Callable[[Plan, Plan], object] | None = None
        self._outbound = outbound
        self._store = outbound.ledger.store
        self._tenant = tenant
        self._id = id
        self._revision = -1
        self._reading = asyncio.Lock()

    async def refresh(self) -> None:
        """Take in every change that any server has committed. Raises once the subscription is deleted."""
        while (revision := await self._store.revision()) > self._revision:
            async with self._reading:
                if revision > self._revision:
                    before = self.plan if self._revision >= 0 else None
                    plan = await self._read(before)
                    if before and self.on_change:
                        self.on_change(plan, before)
                    self.plan, self._revision = plan, revision

    async def _read(self, before: Plan | None) -> Plan:
        outbound, tenant, id = self._outbound, self._tenant, self._id
        store = self._store
        subscription, replays, keyring = await store.read(
            lambda tx: (
                find_subscription(tx, store.vault, tenant, id),
                read_replays(tx, id),
                read_keyring(tx, store, tenant),
            )
        )
        if before and before.subscription == subscription:
            endpoint = before.endpoint
        else:
            endpoint = WebhookEndpoint(outbound.sender, subscription, public_url=outbound.public_url)
        ladder = subscription.options.ladder
        return Plan(
            subscription,
            replays,
            await outbound.authenticator.derived(tenant, id, subscription.lineage),
            endpoint,
            RetryRules(outbound.ladder if ladder is None else ladder, subscription.options.hold_on_outage),
            keyring.signer,
        )
