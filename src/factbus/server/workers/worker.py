"""The inside of a worker process. It ends as soon as its socket closes, however the main process has ended."""

import asyncio
import gc
import os
import signal
import socket
import sys
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn, TypeVar

import structlog
import uvloop

import factbus
from factbus.errors import ConflictError
from factbus.server.logs import configure_logs
from factbus.server.threads import FairExecutor
from factbus.server.workers.channel import BUFFER_BYTES, Channel
from factbus.server.workers.remote import RemoteMainProcess, ServerFacts
from factbus.store.tasks import keep_running

T = TypeVar("T")

_THREADS = 2  # of which a tenant can take only one


class Worker:
    """What a call from the main process is given. `main` is there once `greet` has been called."""

    main: RemoteMainProcess

    def __init__(self, channel: Channel, changes: socket.socket) -> None:
        self.channel = channel
        self.changes = changes
        self.threads = FairExecutor(_THREADS)
        self.tasks = asyncio.TaskGroup()


def run(calls: socket.socket, changes: socket.socket) -> NoReturn:
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the main process too, which stops us in turn
        sys.setswitchinterval(0.001)  # so that a thread's pure work holds up a webhook only briefly
        gc.set_threshold(20_000, 20, 20)
        uvloop.run(_serve(calls, changes))
    except Exception:
        structlog.get_logger().exception("worker_process_failed")
    finally:
        os._exit(1)  # A forked worker must never return into the main process's code.


async def _serve(calls: socket.socket, changes: socket.socket) -> None:
    channel = Channel(*await asyncio.open_unix_connection(sock=calls, limit=BUFFER_BYTES))
    worker, terminated = Worker(channel, changes), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, terminated.set)

    async def finish_when_terminated() -> None:
        await terminated.wait()
        await channel.refuse_calls()  # which lets deliveries save their progress
        os._exit(0)

    async with worker.tasks:
        worker.tasks.create_task(finish_when_terminated())
        await channel.serve(worker)
        os._exit(0)


async def greet(worker: Worker, version: str, facts: ServerFacts) -> None:
    if version != factbus.__version__:
        raise ConflictError("factbus was upgraded while it ran.", code="version_changed")
    configure_logs(facts.settings.log_level)
    worker.main = RemoteMainProcess(worker.channel, worker.changes, facts)
    worker.tasks.create_task(keep_running(worker.main.keep_up))


async def ping(_worker: Worker) -> None:
    pass


async def compute(worker: Worker, function: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.get_running_loop().run_in_executor(worker.threads, function, *arguments)


async def run_task(worker: Worker, function: Callable[..., Awaitable[None]], *arguments: Any) -> None:
    await function(worker.main, *arguments)


async def ring(worker: Worker, topic: str) -> None:
    worker.main.signals.ring(topic)
