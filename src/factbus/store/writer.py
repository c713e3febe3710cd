"""The threads that write. On SQLite one of them commits many jobs together, which is where speed comes from."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

import sqlalchemy as sa

from factbus.clock import Clock
from factbus.errors import UnavailableError
from factbus.store.failures import explain, is_outage
from factbus.store.signals import Signals
from factbus.store.transaction import Transaction

MAX_WAITING_JOBS = 10_000


@dataclass(slots=True)
class WriteJob:
    work: Callable[[Transaction], Any]
    answer: asyncio.Future[Any]
    tx: Transaction | None = None
    result: Any = None
    error: Exception | None = None


class Writer:
    def __init__(self, engine: sa.Engine, clock: Clock, signals: Signals, *, threads: int, group_size: int) -> None:
        self.is_failing = False
        self._engine = engine
        self._clock = clock
        self._signals = signals
        self._group_size = group_size
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[WriteJob | None] = SimpleQueue()
        self._threads = [Thread(target=self._serve, name="factbus-writer", daemon=True) for _ in range(threads)]
        for thread in self._threads:
            thread.start()

    def submit(self, work: Callable[[Transaction], Any]) -> asyncio.Future[Any]:
        if self._jobs.qsize() >= MAX_WAITING_JOBS:
            raise UnavailableError("Too many changes are waiting for the database.", code="overloaded")
        job = WriteJob(work, self._loop.create_future())
        self._jobs.put(job)
        return job.answer

    def stop(self, *, seconds: float) -> None:
        """Finish the jobs already submitted."""
        self._jobs.put(None)
        for thread in self._threads:
            thread.join(seconds / len(self._threads))

    def _serve(self) -> None:
        while group := self._take():
            try:
                self._commit(group)
                self.is_failing = False
            except Exception as error:
                self.is_failing |= is_outage(error)
                failure = explain(error)
                for job in group:
                    job.error = failure
            self._loop.call_soon_threadsafe(self._answer, group)

    def _take(self) -> list[WriteJob]:
        group: list[WriteJob] = []
        try:
            while len(group) < self._group_size:
                job = self._jobs.get(block=not group)
                if job is None:
                    self._jobs.put(None)  # for the other threads, and for this one's next turn
                    break
                if not job.answer.cancelled():
                    group.append(job)
        except Empty:
            pass
        return group

    def _commit(self, group: list[WriteJob]) -> None:
        with self._engine.begin() as connection:
            if len(group) == 1:
                self._run(group[0], connection)
                return
            for job in group:
                self._run_apart(job, connection)

    def _run_apart(self, job: WriteJob, connection: sa.Connection) -> None:
        """Run under a savepoint, so that one bad job fails alone."""
        connection.exec_driver_sql("SAVEPOINT job")
        try:
            self._run(job, connection)
        except Exception as error:
            if is_outage(error):
                raise  # SQLite may have rolled back the whole group by itself
            connection.exec_driver_sql("ROLLBACK TO job")
            job.error = explain(error)
        connection.exec_driver_sql("RELEASE job")

    def _run(self, job: WriteJob, connection: sa.Connection) -> None:
        job.tx = Transaction(connection, self._clock)
        job.result = job.work(job.tx)
        self._signals.send_to_other_servers(job.tx)

    def _answer(self, group: list[WriteJob]) -> None:
        for job in group:
            if job.tx and not job.error:
                for callback in job.tx.callbacks:
                    callback()
                for topic, detail in job.tx.signals:
                    self._signals.ring(topic, detail)
            if job.answer.cancelled():
                continue
            if job.error:
                job.answer.set_exception(job.error)
            else:
                job.answer.set_result(job.result)
