"""One function of a transaction, on its way from the event loop to a thread and back."""

import asyncio
import time
from collections.abc import Callable
from threading import Lock, Thread
from typing import Any

from factbus.store.sharing import current_tenant
from factbus.store.transaction import InterruptedWorkError, Transaction


class StoreJob:
    def __init__(self, work: Callable[[Transaction], Any]) -> None:
        self.tenant = current_tenant.get()
        self.answer: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.tx: Transaction | None = None
        self.error: Exception | None = None
        self.seconds_waited = self.seconds_run = 0.0
        self._work = work
        self._result: Any = None
        self._submitted_at = time.monotonic()
        self._is_running = False
        self._ending = Lock()  # so that an interruption cannot reach the connection's next job

    def run(self, tx: Transaction) -> None:
        """On a thread. Raises what the function raises."""
        self.tx, self._is_running = tx, True
        started_at = time.monotonic()
        self.seconds_waited = started_at - self._submitted_at
        try:
            if self.answer.cancelled():
                raise InterruptedWorkError
            self._result = self._work(tx)
        except Exception:
            if tx.is_interrupted:  # the driver's own error would be taken for an outage
                raise InterruptedWorkError from None
            raise
        finally:
            with self._ending:
                self._is_running = False
            self.seconds_run = time.monotonic() - started_at

    def interrupt(self) -> None:
        """On the loop. Stop the SQL that is running, and refuse the function any more."""
        if self._is_running:
            Thread(target=self._interrupt, name="factbus-interrupt", daemon=True).start()

    def deliver(self) -> None:
        """On the loop."""
        if self.answer.cancelled():
            return
        if self.error:
            self.answer.set_exception(self.error)
        else:
            self.answer.set_result(self._result)

    def _interrupt(self) -> None:
        with self._ending:
            if self._is_running and self.tx:
                self.tx.interrupt()
