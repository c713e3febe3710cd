"""Deadlines that survive restarts. A timer is removed in the change that acts on it, so it acts once."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

import sqlalchemy as sa
import structlog

from factbus.ledger.change import Change
from factbus.ledger.log import Ledger
from factbus.ledger.tenants import Tenant
from factbus.operations.tables import timers
from factbus.store.failures import StoreUnavailableError
from factbus.store.leased_tasks import LeasedTask
from factbus.store.transaction import Row, Transaction

LOOK_SECONDS = 1
BATCH_SIZE = 50
MAX_RETRY_SECONDS = 300

TimerHandler = Callable[[Change, str], object]

_SOON = "timers/soon"

log = structlog.get_logger()


def set_timer(change: Change, kind: str, subject: str, due_at: datetime) -> None:
    """Have the kind's handler called with the subject at that time, in place of any time set before."""
    schedule = {"due_at": due_at, "failures": 0}
    insert = change.tx.upsert(timers).values(tenant_id=change.tenant.id, kind=kind, subject=subject, **schedule)
    change.tx.execute(insert.on_conflict_do_update(index_elements=timers.primary_key.columns, set_=schedule))
    if due_at < change.now + timedelta(seconds=LOOK_SECONDS):
        change.tx.signal(_SOON)


def clear_timer(change: Change, kind: str, subject: str) -> None:
    change.tx.execute(sa.delete(timers).filter_by(tenant_id=change.tenant.id, kind=kind, subject=subject))


def by_the_clock(change: Change) -> Change:
    """The change with no token, for a command that applies a passed deadline before its timer has fired."""
    return replace(change, token_id=None)


class Timers:
    def __init__(self, ledger: Ledger) -> None:
        self.handlers: dict[str, TimerHandler] = {}
        self._ledger = ledger
        self._store = ledger.store

    async def run(self, _task: LeasedTask) -> None:
        """The task's worker. It needs no fence: of two servers that fire one timer, the second finds it gone."""
        with self._store.signals.watch(_SOON) as soon:
            while True:
                soon.clear()
                seconds, tenant_ids = await self._store.read(_next_due)
                for tenant_id in tenant_ids:
                    await self.settle(await self._ledger.tenant(tenant_id))
                if not tenant_ids:
                    await self._store.clock.sleep(seconds, unless=soon)

    async def settle(self, tenant: Tenant) -> None:
        """Act now on the tenant's earliest passed deadlines, so that a read does not show what has ended as open."""
        due = await self._store.read(lambda tx: _due(tx, tenant))
        if not due or (len(due) > 1 and not await self._attempt(tenant, due)):
            return
        for timer in due:
            if failure := await self._attempt(tenant, [timer]):
                log.error("timer_failed", kind=timer.kind, subject=timer.subject, exc_info=failure)
                await self._store.write(partial(_postpone, timer))

    async def _attempt(self, tenant: Tenant, due: Sequence[Row]) -> Exception | None:
        def fire(change: Change) -> None:
            for timer in due:
                if (
                    timer.due_at <= change.now
                    and change.tx.execute(sa.delete(timers).where(_unchanged(timer))).rowcount
                ):
                    self.handlers[timer.kind](change, timer.subject)

        try:
            await self._ledger.change(tenant, fire)
        except StoreUnavailableError:
            raise
        except Exception as failure:
            return failure
        return None


def _next_due(tx: Transaction) -> tuple[float, Sequence[int]]:
    """How long to sleep, and the tenants that have a timer due."""
    earliest = tx.scalar(sa.select(sa.func.min(timers.c.due_at)))
    if earliest is None or earliest > tx.now:
        return min((earliest - tx.now).total_seconds(), LOOK_SECONDS) if earliest else LOOK_SECONDS, []
    return 0, tx.scalars(sa.select(timers.c.tenant_id).where(timers.c.due_at <= tx.now).distinct())


def _due(tx: Transaction, tenant: Tenant) -> Sequence[Row]:
    # "+ 0" keeps SQLite off the primary key, through which it would read every timer of the tenant.
    query = sa.select(timers).where(timers.c.due_at <= tx.now, timers.c.tenant_id + 0 == tenant.id)
    return tx.rows(query.order_by(timers.c.due_at, timers.c.kind).limit(BATCH_SIZE))


def _unchanged(timer: Row) -> sa.ColumnElement[bool]:
    """Matches nothing if the timer was fired, moved or cleared after it was read."""
    return sa.and_(*(timers.c[name] == getattr(timer, name) for name in ("tenant_id", "kind", "subject", "due_at")))


def _postpone(timer: Row, tx: Transaction) -> None:
    due_at = tx.now + timedelta(seconds=min(2**timer.failures, MAX_RETRY_SECONDS))
    tx.execute(sa.update(timers).where(_unchanged(timer)).values(due_at=due_at, failures=timer.failures + 1))
