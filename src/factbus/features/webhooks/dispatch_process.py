"""Where a subscription is delivered from: a worker process if the server has one, or else the main process."""

from contextlib import suppress

from factbus.access.addresses import AddressGuard
from factbus.features.webhooks import subscription_store as store
from factbus.features.webhooks.dispatch_settings import read_settings
from factbus.features.webhooks.dispatcher import Dispatcher
from factbus.features.webhooks.log_watcher import LogWatch, LogWatcher
from factbus.features.webhooks.progress import ProgressWriter
from factbus.features.webhooks.queue import DeliveryQueue
from factbus.features.webhooks.sender import WebhookDialler
from factbus.ledger.tenants import Tenant
from factbus.server.services import Services
from factbus.server.workers.main_process import MainProcess
from factbus.store.leased_tasks import LeasedTask
from factbus.store.sharing import current_tenant

_in_worker: dict[MainProcess, "DispatchProcess"] = {}


class DispatchProcess:
    """What the dispatchers of one process share."""

    def __init__(self, main: MainProcess, dialler: WebhookDialler) -> None:
        self._main = main
        self._dialler = dialler
        self._watchers: dict[int, LogWatcher] = {}  # by tenant

    async def deliver(self, task: LeasedTask, tenant: Tenant, id: str) -> None:
        main = self._main
        watcher = self._watchers.setdefault(tenant.id, LogWatcher(main.ledger, tenant))
        with suppress(store.NoSuchSubscriptionError), main.signals.watch(store.changes_topic(id)) as wake:
            while True:
                await main.ledger.size(tenant)  # or a worker's watcher would start from the log's beginning
                settings = await read_settings(main, self._dialler, tenant, id)
                saved = await main.read(store.read_progress, id)
                watch = LogWatch(id.encode(), settings.subscription.filters[-1], wake.set, saved.cursor)
                async with watcher.watching(watch):
                    queue = DeliveryQueue(main, tenant, settings.subscription, settings.replays, watcher, watch)
                    progress = ProgressWriter(main, tenant, id, task, saved, queue)
                    await Dispatcher(main, task, settings, queue, progress, wake).run()


async def run_subscription(services: Services, here: DispatchProcess, task: LeasedTask) -> None:
    """Deliver for as long as this server holds the task and the subscription exists."""
    tenant_id, _, id = task.key.partition("/")
    tenant = await services.ledger.tenant(int(tenant_id))
    current_tenant.set(tenant.name)
    if not await services.workers.run_task(_deliver_in_worker, task, tenant, id, topic=store.changes_topic(id)):
        await here.deliver(task, tenant, id)


async def _deliver_in_worker(main: MainProcess, task: LeasedTask, tenant: Tenant, id: str) -> None:
    if main not in _in_worker:
        guard = AddressGuard(main.settings.allowed_networks)
        _in_worker[main] = DispatchProcess(main, WebhookDialler(main.settings.egress(guard)))
    await _in_worker[main].deliver(task, tenant, id)
