"""Everything that a dispatcher needs to know about its subscription, read afresh whenever the store is revised."""

from dataclasses import dataclass

from factbus.access.principal import Principal
from factbus.features.webhooks import subscription_store as store
from factbus.features.webhooks.endpoint import WebhookEndpoint
from factbus.features.webhooks.retry import RetryRules
from factbus.features.webhooks.sender import WebhookDialler
from factbus.ledger.signing.keys import read_keyring
from factbus.ledger.tenants import Tenant
from factbus.proofs.notes import Signer
from factbus.server.services import Services


@dataclass(frozen=True, slots=True)
class DispatchSettings:
    """What an operator can change, as of one revision of the store."""

    revision: int
    subscription: store.StoredSubscription
    replays: list[store.StoredReplay]
    principal: Principal
    endpoint: WebhookEndpoint
    retry_rules: RetryRules
    ledger_signer: Signer


async def read_settings(
    services: Services, tenant: Tenant, id: str, before: DispatchSettings | None = None
) -> DispatchSettings:
    revision = await services.store.revision(tenant.id)
    subscription, replays, keyring = await services.store.read(
        lambda tx: (
            store.find_subscription(tx, services.store.vault, tenant, id),
            store.read_replays(tx, id),
            read_keyring(tx, services.store, tenant),
        )
    )
    principal = await services.authenticator.derived(tenant, id, subscription.lineage)
    if before and before.subscription == subscription:
        endpoint = before.endpoint  # with its open connections
    else:
        endpoint = WebhookEndpoint(
            services[WebhookDialler], subscription, services.clock, public_url=services.public_url
        )
    if (ladder := subscription.options.ladder) is None:
        ladder = [delay.total_seconds() for delay in services.settings.retry_ladder]
    rules = RetryRules(ladder, subscription.options.hold_on_outage)
    return DispatchSettings(revision, subscription, replays, principal, endpoint, rules, keyring.signer)
