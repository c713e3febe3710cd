"""The threads that write. On SQLite one of them commits many jobs together, which is where speed comes from.

Tenants take turns by the time that they have used. A tenant whose jobs are slow never joins another's group, whose
answers would wait for it.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from threading import Thread

import sqlalchemy as sa

from factbus.clock import Clock
from factbus.store.failures import explain, is_outage
from factbus.store.jobs import StoreJob
from factbus.store.sharing import FairQueue
from factbus.store.signals import Signals
from factbus.store.transaction import Transaction

SLOW_JOB_SECONDS = 0.003
_FADING = 0.9  # of a tenant's slowest job, with each later one


class Writer:
    def __init__(self, engine: sa.Engine, clock: Clock, signals: Signals, *, threads: int, group_size: int) -> None:
        self.is_failing = False
        self.observers: list[Callable[[StoreJob], object]] = []  # called on the loop with each job, once it has ended
        self._engine = engine
        self._clock = clock
        self._signals = signals
        self._group_size = group_size
        self._loop = asyncio.get_running_loop()
        self._jobs = FairQueue[StoreJob](threads)
        self._slowest: dict[str, float] = defaultdict(float)
        self._threads = [Thread(target=self._serve, name="factbus-writer", daemon=True) for _ in range(threads)]
        for thread in self._threads:
            thread.start()

    def submit(self, job: StoreJob) -> None:
        self._jobs.put(job.tenant, job)

    def stop(self, *, seconds: float) -> None:
        """Finish the jobs already submitted."""
        self._jobs.close()
        for thread in self._threads:
            thread.join(seconds / len(self._threads))

    def _serve(self) -> None:
        while first := self._jobs.take():
            self._loop.call_soon_threadsafe(self._answer, self._commit(first))
            del first  # or an idle thread would keep its last records in memory

    def _commit(self, first: StoreJob) -> list[StoreJob]:
        """Run the job, and those of the waiting ones that may share its commit."""
        group, room = [first], min(self._group_size - 1, len(self._jobs))

        def may_join(tenant: str) -> bool:
            return self._slowest[tenant] < SLOW_JOB_SECONDS or all(job.tenant == tenant for job in group)

        try:
            with self._engine.begin() as connection:
                self._run(first, connection)
                while len(group) <= room and (job := self._jobs.take_if(may_join)):
                    group.append(job)
                    self._run_apart(job, connection)
            self.is_failing = False
        except Exception as error:
            self.is_failing |= is_outage(error)
            failure = explain(error)
            for job in group:
                job.error = failure
        for job in group:
            if not job.tx:  # the database failed before it could run
                self._finish(job)
        return group

    def _run_apart(self, job: StoreJob, connection: sa.Connection) -> None:
        """Run under a savepoint, so that one bad job fails alone."""
        connection.exec_driver_sql("SAVEPOINT job")
        try:
            self._run(job, connection)
        except Exception as error:
            if is_outage(error) or (job.tx and job.tx.is_interrupted):
                raise  # SQLite may have rolled back the whole group by itself
            connection.exec_driver_sql("ROLLBACK TO job")
            job.error = explain(error)
        connection.exec_driver_sql("RELEASE job")

    def _run(self, job: StoreJob, connection: sa.Connection) -> None:
        tx = Transaction(connection, self._clock)
        try:
            job.run(tx)
            self._signals.send_to_other_servers(tx)
        finally:
            self._finish(job)

    def _finish(self, job: StoreJob) -> None:
        self._slowest[job.tenant] = max(job.seconds_run, self._slowest[job.tenant] * _FADING)
        self._jobs.finish(job.tenant, job.seconds_run)

    def _answer(self, group: list[StoreJob]) -> None:
        for job in group:
            if job.tx and not job.error:
                for callback in job.tx.callbacks:
                    callback()
                for topic, detail in job.tx.signals:
                    self._signals.ring(topic, detail)
            job.deliver()
            for observe in self.observers:
                observe(job)
