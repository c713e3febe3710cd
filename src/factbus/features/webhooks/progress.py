"""Saving what a dispatcher has done: rows, cursors, health and findings in one commit, and each commit once."""

import asyncio
from collections.abc import Callable
from copy import copy
from datetime import datetime
from typing import Literal

import structlog

from factbus.errors import UnavailableError
from factbus.events.payloads import FindingReport
from factbus.features.webhooks.api import DeliveryStatus
from factbus.features.webhooks.delivery import LIVE, OWN_SOURCE
from factbus.features.webhooks.delivery_store import ProgressSave, write_save
from factbus.features.webhooks.queue import DeliveryQueue
from factbus.features.webhooks.retry import AttemptOutcome, Trouble
from factbus.features.webhooks.subscription_store import (
    StoredSubscription,
    SubscriptionProgress,
    disable_subscription,
    is_unchanged,
)
from factbus.ledger.change import Change
from factbus.ledger.tenants import Tenant
from factbus.server.services import Services
from factbus.server.workers.main_process import MainProcess
from factbus.store.columns import from_micros, to_micros
from factbus.store.leased_tasks import LeasedTask
from factbus.store.store import Store
from factbus.store.tasks import stop
from factbus.store.transaction import Transaction

SAVE_EVERY_SECONDS = 0.1
IDLE_SAVE_SECONDS = 30

log = structlog.get_logger()


class ProgressWriter:
    """Saves in the background, one save at a time, so that a slow or failing database does not hold up requests."""

    def __init__(
        self,
        main: MainProcess,
        tenant: Tenant,
        id: str,
        task: LeasedTask,
        saved: SubscriptionProgress,
        queue: DeliveryQueue,
    ) -> None:
        self.health = saved.health
        self._main = main
        self._tenant = tenant
        self._id = id
        self._task = task
        self._queue = queue
        self._saves = saved.saves
        self._cursors = {LIVE: saved.cursor}
        self._findings: list[FindingReport] = []
        self._gone: tuple[str, datetime] | None = None
        self._unconfirmed: tuple[ProgressSave, list[FindingReport]] | None = None
        self._saving: asyncio.Task[None] | None = None
        self._idle_save_micros = to_micros(main.clock.now()) + IDLE_SAVE_SECONDS * 10**6

    @property
    def save_at_micros(self) -> int:
        """With nothing else to save, the cursor is still saved now and then, so that a restart has less to read."""
        return 0 if self._queue.has_unsaved else self._idle_save_micros

    def is_saving(self) -> bool:
        """Raises the error that ended a save, as when another server has taken over."""
        if self._saving and self._saving.done():
            ended, self._saving = self._saving, None
            ended.result()
        return self._saving is not None

    def start_saving_if_due(self, now_micros: int, *, then: Callable[[], object]) -> None:
        if self.save_at_micros <= now_micros:
            self._idle_save_micros = now_micros + IDLE_SAVE_SECONDS * 10**6
            self._saving = asyncio.create_task(self._save_soon())
            self._saving.add_done_callback(lambda _: then())

    async def stop_saving(self) -> None:
        if self._saving:
            await stop(self._saving)

    async def save(self, *, all: bool = False) -> None:
        """A save that failed is repeated first, unchanged, because it may have committed."""
        if self._unconfirmed:
            await self._write(*self._unconfirmed)
        rows, totals, cursors = self._queue.take_unsaved(to_micros(self._main.clock.now()), all=all)
        moved = dict(cursors.items() - self._cursors.items())
        if rows or moved:
            moved[LIVE] = cursors[LIVE]
            save = ProgressSave(self._saves + 1, rows, totals, moved, copy(self.health), self._gone)
            self._saves, self._cursors, self._gone = save.number, cursors, None
            self._unconfirmed, self._findings = (save, self._findings), []
            await self._write(*self._unconfirmed)

    def report_trouble(self, name: str, outcome: AttemptOutcome, status: DeliveryStatus, now_micros: int) -> None:
        """Add a finding to the next save if the endpoint has started failing, or has its first dead letter."""
        if outcome.delivered:
            self.health.reported = ()
            return
        troubles: list[Trouble] = ["failing", "dead_letter"] if status is DeliveryStatus.DEAD else ["failing"]
        for trouble in troubles:
            if self.health.should_report(trouble, now_micros):
                log.warning(f"webhook_{trouble}", subscription=self._id, last_status=outcome.status)
                what = "has started failing" if trouble == "failing" else "has dead letters"
                title = f"Webhook {name} {what} ({outcome.status})"
                self._findings.append(_finding(trouble, self._id, title, from_micros(now_micros)))

    def report_gone(self, subscription: StoredSubscription) -> None:
        """Have the next save disable the subscription, unless someone has edited it since."""
        self._gone = subscription.options.name, subscription.updated_at

    async def _save_soon(self) -> None:
        await asyncio.sleep(SAVE_EVERY_SECONDS)  # so that one commit carries many deliveries
        while True:
            try:
                return await self.save()
            except UnavailableError:
                await asyncio.sleep(1)

    async def _write(self, save: ProgressSave, findings: list[FindingReport]) -> None:
        await self._main.call(_commit, self._task, self._tenant, self._id, save, findings)
        self._unconfirmed = None


async def _commit(
    services: Services, task: LeasedTask, tenant: Tenant, id: str, save: ProgressSave, findings: list[FindingReport]
) -> None:
    def write(tx: Transaction) -> None:
        task.check(tx)
        change = services.ledger.begin(tx, tenant) if findings or save.gone else None
        if write_save(tx, id, save) and change:
            for finding in findings:
                change.record("finding.reported", finding, source=OWN_SOURCE)
            if save.gone:
                _disable(services.store, change, id, *save.gone)

    writing = asyncio.create_task(services.store.write(write))
    try:
        await asyncio.shield(writing)
    finally:
        # If a killed worker's save could commit after its replacement had started, both would use one number.
        await asyncio.gather(writing, return_exceptions=True)


def _disable(store: Store, change: Change, id: str, name: str, as_of: datetime) -> None:
    if is_unchanged(change.tx, id, since=as_of):
        disable_subscription(change.tx, id)
        store.revise(change.tx, change.tenant.id)
        title = f"Webhook {name} was disabled, because its endpoint is gone (http_410)"
        change.record("finding.reported", _finding("disabled", id, title, change.now), source=OWN_SOURCE)


def _finding(what: Trouble | Literal["disabled"], id: str, title: str, now: datetime) -> FindingReport:
    return FindingReport(
        kind=f"webhook_{what}",
        severity="medium" if what == "failing" else "high",
        subject_kind="subscription",
        subject_ref=id,
        title=title,
        occurred_at=now,
    )
