"""Webhooks on the server."""

from functools import partial

from factbus.access.policies import policies_naming
from factbus.access.tokens import Revoker
from factbus.events.mentions import Mentions
from factbus.features.webhooks import deliveries, pages, subscriptions
from factbus.features.webhooks.dispatch_process import DispatchProcess, run_subscription
from factbus.features.webhooks.sender import WebhookDialler
from factbus.features.webhooks.status import WebhookMetrics
from factbus.features.webhooks.subscription_store import disable_subscription, enabled_names, remove_mentions, task_keys
from factbus.ledger.change import Change
from factbus.server.feature import Feature
from factbus.server.services import Services
from factbus.server.workers.main_process import LocalMainProcess


async def start(services: Services) -> None:
    def erase(change: Change, subject: str) -> None:
        person = Mentions(subject)
        # Policies pick principals by name, so renaming one that a policy names would lift a limit.
        may_rename = not policies_naming(change.tx, change.tenant, person)
        if remove_mentions(change.tx, change.tenant, person, may_rename=may_rename):
            services.store.revise(change.tx, change.tenant.id)

    dialler = WebhookDialler(services.settings.egress(services.guard))
    services.exits.callback(services.provide(dialler).close)
    services.before_scrape.append(services.provide(WebhookMetrics(services.store, services.metrics)).refresh)
    here = DispatchProcess(LocalMainProcess(services), dialler)
    services.tasks.add("webhook", partial(run_subscription, services, here), task_keys)
    services.erasers.append(erase)
    services[Revoker].enabled_subscriptions = enabled_names
    services[Revoker].disable_subscription = disable_subscription


FEATURE = Feature(services=[subscriptions, deliveries], pages=[pages.pages], start=start)
