"""Wires webhooks."""

from factbus.access.policies import policies_naming
from factbus.access.tokens import Revoker
from factbus.events.mentions import Mentions
from factbus.features.webhooks import deliveries, pages, subscriptions
from factbus.features.webhooks.history import History
from factbus.features.webhooks.metrics import WebhookMetrics
from factbus.features.webhooks.plan import Outbound
from factbus.features.webhooks.sender import WebhookDialler
from factbus.features.webhooks.subscription_store import disable_subscription, enabled_names, remove_mentions, task_keys
from factbus.features.webhooks.subscriptions import Subscriptions
from factbus.features.webhooks.worker import Workers
from factbus.ledger.change import Change
from factbus.server.feature import Feature
from factbus.server.services import Services


async def start(services: Services) -> None:
    def erase(change: Change, subject: str) -> None:
        person = Mentions(subject)
        # Policies pick principals by name, so renaming one that a policy names would lift a limit.
        may_rename = not policies_naming(change.tx, change.tenant, person)
        if remove_mentions(change.tx, change.tenant, person, may_rename=may_rename):
            services.store.revise(change.tx)

    settings = services.settings
    guard = services.guard
    sender = WebhookDialler(guard, ca_file=settings.ca_file, proxy=settings.proxy)
    services.exits.callback(sender.close)
    outbound = Outbound(
        ledger=services.ledger,
        authenticator=services.authenticator,
        sender=sender,
        metrics=WebhookMetrics(services.store, services.metrics),
        ladder=[delay.total_seconds() for delay in settings.retry_ladder],
        public_url=services.public_url,
    )
    services.provide(sender)
    services.provide(Subscriptions(services))
    services.provide(History(services))
    services.tasks.add("webhook", Workers(outbound).serve, task_keys)
    services.erasers.append(erase)
    services[Revoker].enabled_subscriptions = enabled_names
    services[Revoker].disable_subscription = disable_subscription
    services.before_scrape.append(outbound.metrics.refresh)


FEATURE = Feature(services=[subscriptions, deliveries], pages=[pages.pages], start=start)
