"""Wires webhooks."""

from factbus.access.addresses import AddressGuard
from factbus.events.mentions import Mentions
from factbus.ledger.change import Change
from factbus.privacy.accounts import policies_naming
from factbus.server.hub import Hub
from factbus.webhooks.history import History
from factbus.webhooks.metrics import Metrics
from factbus.webhooks.plan import Outbound
from factbus.webhooks.resending import Resending
from factbus.webhooks.sender import Sender
from factbus.webhooks.subscription_store import disable_subscription, duty_keys, enabled_names, remove_mentions
from factbus.webhooks.subscriptions import Subscriptions
from factbus.webhooks.worker import Workers


async def install(hub: Hub) -> None:
    def erase(change: Change, subject: str) -> None:
        person = Mentions(subject)
        # Policies pick principals by name, so renaming one that a policy names would lift a limit.
        may_rename = not policies_naming(change.tx, change.tenant, person)
        if remove_mentions(change.tx, change.tenant, person, may_rename=may_rename):
            hub.store.revise(change.tx)

    settings = hub.settings
    guard = hub.provide(AddressGuard(settings.allowed_networks))
    sender = Sender(guard, ca_file=settings.ca_file, proxy=settings.proxy)
    hub.exits.callback(sender.close)
    outbound = Outbound(
        ledger=hub.ledger,
        authenticator=hub.authenticator,
        sender=sender,
        metrics=Metrics(hub.store, hub.metrics),
        ladder=[delay.total_seconds() for delay in settings.retry_ladder],
        public_url=hub.public_url,
    )
    subscriptions = hub.provide(Subscriptions(outbound))
    hub.provide(Resending(subscriptions, hub.provide(History(hub.store))))
    hub.duties.add("webhook", Workers(outbound).serve, duty_keys)
    hub.erasers.append(erase)
    hub.tokens.enabled_subscriptions, hub.tokens.disable_subscription = enabled_names, disable_subscription
    hub.before_scrape.append(outbound.metrics.refresh)
