"""The threads that read, each job on a snapshot of its own."""

import asyncio
from threading import Thread

import sqlalchemy as sa

from factbus.clock import Clock
from factbus.store.failures import explain
from factbus.store.giving_way import pausable_work
from factbus.store.jobs import StoreJob
from factbus.store.sharing import FairQueue
from factbus.store.signals import Signals
from factbus.store.transaction import Transaction


class Readers:
    def __init__(self, engine: sa.Engine, clock: Clock, signals: Signals, *, threads: int) -> None:
        self._engine = engine
        self._clock = clock
        self._signals = signals
        self._loop = asyncio.get_running_loop()
        self._jobs = FairQueue[StoreJob](threads)
        self._threads = [Thread(target=self._serve, name="factbus-reader", daemon=True) for _ in range(threads)]
        for thread in self._threads:
            thread.start()

    def submit(self, job: StoreJob) -> None:
        self._jobs.put(job.tenant, job)

    def stop(self, *, seconds: float) -> None:
        self._jobs.close()
        for thread in self._threads:
            thread.join(seconds / len(self._threads))

    def _serve(self) -> None:
        while job := self._jobs.take():
            if not job.answer.cancelled():
                self._read(job)
            self._jobs.finish(job.tenant, job.seconds_run)
            self._loop.call_soon_threadsafe(self._answer, job)
            del job  # or an idle thread would keep its last result in memory

    def _read(self, job: StoreJob) -> None:
        try:
            # Committed rather than rolled back, since a rollback makes psycopg forget its prepared statements.
            with pausable_work(job.tenant), self._engine.begin() as connection:
                job.run(Transaction(connection, self._clock))
        except Exception as error:
            job.error = explain(error)

    def _answer(self, job: StoreJob) -> None:
        for topic, detail in job.tx.signals if job.tx else ():
            self._signals.ring(topic, detail)
        job.deliver()
