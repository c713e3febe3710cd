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
from factbus.server.workers.main_process import MainProcess


@dataclass(frozen=True, slots=True)
class DispatchSettings:
    """What an operator can change, as of one revision of the store."""

    revision: int
    subscription: store.StoredSubscription
    replays: list[store.StoredReplay]
    principal: Principal
    dialler: WebhookDialler
    endpoint: WebhookEndpoint
    retry_rules: RetryRules
    ledger_signer: Signer


async def read_settings(
    main: MainProcess, dialler: WebhookDialler, tenant: Tenant, id: str, before: DispatchSettings | None = None
) -> DispatchSettings:
    revision, subscription, replays, principal, signer = await main.call(_read_stored, tenant, id)
    if before and before.subscription == subscription:
        endpoint = before.endpoint  # with its open connections
    else:
        endpoint = WebhookEndpoint(dialler, subscription, main.clock, public_url=main.public_url)
    if (ladder := subscription.options.ladder) is None:
        ladder = [delay.total_seconds() for delay in main.settings.retry_ladder]
    rules = RetryRules(ladder, subscription.options.hold_on_outage)
    return DispatchSettings(revision, subscription, replays, principal, dialler, endpoint, rules, signer)


async def _read_stored(
    services: Services, tenant: Tenant, id: str
) -> tuple[int, store.StoredSubscription, list[store.StoredReplay], Principal, Signer]:
    revision = await services.store.revision(tenant.id)
    subscription, replays, keyring = await services.store.read(
        lambda tx: (
            store.find_subscription(tx, services.store.vault, tenant, id),
            store.read_replays(tx, id),
            read_keyring(tx, services.store, tenant),
        )
    )
    principal = await services.authenticator.derived(tenant, id, subscription.lineage)
    return revision, subscription, replays, principal, keyring.signer
