"""Background work that is started again when it fails, and is stopped by its owner."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TypeVarTuple

import structlog

from factbus.errors import FactbusError
from factbus.store.failures import StoreUnavailableError, is_disk_full

Arguments = TypeVarTuple("Arguments")

RESTART_SECONDS = 1

log = structlog.get_logger()


async def keep_running(work: Callable[[*Arguments], Awaitable[object]], *arguments: *Arguments) -> None:
    """Run the work to its end, starting it again whenever it raises."""
    task = asyncio.current_task()
    while task and not task.cancelling():  # clean-up that raises must not turn a cancellation into a restart
        try:
            await work(*arguments)
        except FactbusError as error:
            log.warning("worker_interrupted", worker=task.get_name(), code=error.code)
        except Exception as error:
            if is_disk_full(error):
                log.warning("worker_interrupted", worker=task.get_name(), code=StoreUnavailableError.code)
            else:
                log.exception("worker_failed", worker=task.get_name())
        else:
            return
        if not task.cancelling():
            await asyncio.sleep(RESTART_SECONDS)


async def stop(*tasks: asyncio.Task[object]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@asynccontextmanager
async def running(work: Callable[[*Arguments], Awaitable[object]], *arguments: *Arguments) -> AsyncIterator[None]:
    """Keep the work running for the length of a `with` block."""
    task = asyncio.create_task(keep_running(work, *arguments), name=getattr(work, "__qualname__", None))
    try:
        yield
    finally:
        await stop(task)


@asynccontextmanager
async def once_writable(work: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    """Do a step of starting now or, if the disk is full or the database read-only, as soon as it can be done."""
    async with AsyncExitStack() as stack:
        try:
            await work()
        except Exception as error:
            if not (isinstance(error, StoreUnavailableError) or is_disk_full(error)):
                raise
            await stack.enter_async_context(running(work))
        yield
