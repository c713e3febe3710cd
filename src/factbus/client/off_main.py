"""Keeping locks off the main thread.

A signal handler runs on the main thread, between any two of its instructions. If the handler calls `close()` or
`emit()` while the interrupted code holds a lock that they need, it waits for ever. So the main thread never holds
one: it hands such work to another thread, through queues that are safe to use from a handler.
"""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from queue import Empty, SimpleQueue
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_Job = tuple[Callable[[], Any], SimpleQueue[tuple[Any, BaseException | None]]]

_jobs_by_process: dict[int, SimpleQueue[_Job]] = {}  # a forked child has no worker yet


class Wakeup:
    """An event that a signal handler may set, unlike `threading.Event`. A wait clears it."""

    def __init__(self) -> None:
        self._pending: SimpleQueue[bool] = SimpleQueue()

    def set(self) -> None:
        if self._pending.empty():
            self._pending.put(True)

    def wait(self, seconds: float) -> bool:
        try:
            return self._pending.get(timeout=seconds)
        except Empty:
            return False


def off_main_thread(function: Callable[P, T]) -> Callable[P, T]:
    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        jobs = _worker_jobs() if threading.current_thread() is threading.main_thread() else None
        if jobs is None:
            return function(*args, **kwargs)
        answers: SimpleQueue[tuple[T, BaseException | None]] = SimpleQueue()
        jobs.put((partial(function, *args, **kwargs), answers))
        result, error = answers.get()
        if error:
            raise error
        return result

    return call


def _worker_jobs() -> SimpleQueue[_Job] | None:
    """None while Python is exiting, when threads no longer start or run."""
    if os.getpid() not in _jobs_by_process:
        jobs: SimpleQueue[_Job] = SimpleQueue()
        with suppress(RuntimeError):
            threading.Thread(target=_work, args=(jobs,), name="factbus-spool-file", daemon=True).start()
            _jobs_by_process[os.getpid()] = jobs
    return None if sys.is_finalizing() else _jobs_by_process.get(os.getpid())


def _work(jobs: SimpleQueue[_Job]) -> None:
    while True:
        job, answers = jobs.get()
        try:
            answers.put((job(), None))
        except BaseException as error:
            answers.put((None, error))
