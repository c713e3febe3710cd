"""The threads behind `asyncio.to_thread`, shared out by tenant as the database's are."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from factbus.store.giving_way import pausable_work
from factbus.store.sharing import FairQueue, current_tenant

T = TypeVar("T")

THREADS = 8


class FairExecutor(ThreadPoolExecutor):
    def __init__(self, threads: int = THREADS) -> None:
        super().__init__(threads, thread_name_prefix="factbus-worker")
        self._calls = FairQueue[tuple[str, Callable[[], Any], Future[Any]]](threads)

    def submit(self, function: Callable[..., T], /, *arguments: Any, **named: Any) -> Future[T]:
        tenant, answer = current_tenant.get(), Future[T]()
        self._calls.put(tenant, (tenant, partial(function, *arguments, **named), answer))
        super().submit(self._run_waiting)
        return answer

    def _run_waiting(self) -> None:
        """A call that must wait for its tenant's turn is left to the thread that is running that tenant's last."""
        while next_call := self._calls.take_if(lambda _: True):
            (tenant, call, answer), started_at = next_call, time.monotonic()
            try:
                if answer.set_running_or_notify_cancel():
                    with pausable_work(tenant):
                        answer.set_result(call())
            except BaseException as error:
                answer.set_exception(error)
            finally:
                self._calls.finish(tenant, time.monotonic() - started_at)
