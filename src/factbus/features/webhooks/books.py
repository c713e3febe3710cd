"""Writes down what a worker has done: rows, cursors, health and findings in one commit, and each commit once."""

from copy import copy

import structlog

from factbus.features.webhooks.backlog import Backlog
from factbus.features.webhooks.delivery import LIVE
from factbus.features.webhooks.delivery_store import ProgressSave, write_save
from factbus.features.webhooks.feeds import Feeds
from factbus.features.webhooks.health import TroubleReport, finding_of
from factbus.features.webhooks.plan import Planner
from factbus.features.webhooks.subscription_store import SubscriptionProgress
from factbus.features.webhooks.wrapping import OWN_SOURCE
from factbus.ledger.log import Ledger
from factbus.ledger.tenants import Tenant
from factbus.store.columns import to_micros
from factbus.store.leased_tasks import LeasedTask
from factbus.store.transaction import Transaction

log = structlog.get_logger()


class Books:
    def __init__(
        self,
        ledger: Ledger,
        tenant: Tenant,
        task: LeasedTask,
        planner: Planner,
        saved: SubscriptionProgress,
        feeds: Feeds,
        backlog: Backlog,
    ) -> None:
        self._ledger = ledger
        self._tenant = tenant
        self._task = task
        self._planner = planner
        self._feeds = feeds
        self._backlog = backlog
        self._health = saved.health
        self._saves = saved.saves
        self._cursors = {LIVE: saved.cursor}
        self._unconfirmed: tuple[ProgressSave, list[TroubleReport]] | None = None

    async def save(self, reports: list[TroubleReport], *, all: bool = False) -> None:
        """Empties `reports`. A save that failed is repeated first, unchanged, because it may have committed."""
        if self._unconfirmed:
            await self._write(*self._unconfirmed)
        fresh, cursors = self._feeds.take_unsaved(all=all)
        moved = dict(cursors.items() - self._cursors.items())
        if fresh or moved or self._backlog.changed:
            rows, totals = self._backlog.take_rows(fresh, to_micros(self._ledger.store.clock.now()))
            save = ProgressSave(self._saves + 1, rows, totals, {LIVE: cursors[LIVE], **moved}, copy(self._health))
            self._saves, self._cursors, self._unconfirmed = save.number, cursors, (save, reports.copy())
            reports.clear()
            await self._write(*self._unconfirmed)

    async def _write(self, save: ProgressSave, reports: list[TroubleReport]) -> None:
        subscription, store = self._planner.plan.subscription, self._ledger.store
        findings = [
            finding_of(report, subscription.id, subscription.options.name, store.clock.now()) for report in reports
        ]

        def write(tx: Transaction) -> None:
            self._task.check(tx)
            change = self._ledger.begin(tx, self._tenant) if findings else None
            if write_save(tx, subscription.id, save) and change:
                for finding in findings:
                    change.record("finding.reported", finding, source=OWN_SOURCE)

        await store.write(write)
        self._unconfirmed = None
        for report in reports:
            log.warning(f"webhook_{report.trouble}", subscription=subscription.id, last_status=report.last_status)
