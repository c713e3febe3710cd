"""Starting a server, and stopping it in the order that loses nothing."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import structlog

from factbus.bus.memory import MemoryBus
from factbus.bus.nats import NatsBus
from factbus.bus.protocol import Bus
from factbus.clock import Clock
from factbus.errors import UnavailableError
from factbus.operations.idempotency import PRUNE_TIMER, prune_answer
from factbus.server.feature import start_features
from factbus.server.http import listener
from factbus.server.services import Services
from factbus.server.settings import Settings
from factbus.server.workers.processes import WorkerProcess
from factbus.store.files import SERVER_URL_FILE, write_private
from factbus.store.opening import open_store
from factbus.store.reserve import using_reserve
from factbus.store.tasks import once_writable, running

log = structlog.get_logger()


@asynccontextmanager
async def run_server(
    settings: Settings, clock: Clock | None = None, workers: Sequence[WorkerProcess] = ()
) -> AsyncIterator[Services]:
    """Serve for the length of the block. Leaving it finishes the requests under way, then stops the background tasks.

    Without `workers`, which only `factbus serve` forks, the server is one process.
    """
    settings.check()
    folder = settings.folder
    async with AsyncExitStack() as stack:
        store = await stack.enter_async_context(
            open_store(
                folder,
                database=settings.database,
                direct=settings.database_direct,
                key_file=settings.key_file,
                clock=clock,
            )
        )
        socket = stack.enter_context(listener.bind(settings))
        services = Services(settings, store, _bus(settings), await stack.enter_async_context(AsyncExitStack()))
        services.url = listener.url_of(socket, settings)
        await _start_core(services)
        await start_features(services)
        for prepare in services.before_serving:
            await prepare()
        # Entered last, so that the bus drains while its handlers can still write.
        await services.exits.enter_async_context(services.bus)
        await stack.enter_async_context(services.workers.running(services, workers))
        stack.push_async_callback(services.tasks.resign)
        await stack.enter_async_context(running(services.tasks.run))
        for listen in services.listeners:
            await stack.enter_async_context(listen(services))
        await stack.enter_async_context(listener.serve(services, socket))
        stack.callback(store.signals.end_long_polls)
        await stack.enter_async_context(_announced(services))
        log.info("server_started", url=services.url, grpc=services.grpc_address, server=store.server_id)
        yield services
    log.info("server_stopped")


@asynccontextmanager
async def _announced(services: Services) -> AsyncIterator[None]:
    file, url = services.settings.folder / SERVER_URL_FILE, services.url

    async def announce() -> None:
        with using_reserve(file.parent):
            write_private(file, f"{url}\n".encode())

    try:
        async with once_writable(announce):
            yield
    finally:
        # Left behind, it would have commands send the owner's token to whatever next takes the port.
        with suppress(FileNotFoundError):
            if file.read_text().strip() == url:  # or it is that of a server which shares the folder
                file.unlink()


async def _start_core(services: Services) -> None:
    async def save_last_seen() -> None:
        with suppress(UnavailableError):
            await services.authenticator.save_last_seen()

    services.provide(services.store)
    await services.ledger.load_sizes()
    if services.store.is_shared:
        await services.run_in_background(services.ledger.keep_up_with_other_servers)
    services.timers.handlers[PRUNE_TIMER] = prune_answer
    services.tasks.add("timers", services.timers.run)
    services.exits.push_async_callback(save_last_seen)
    await services.run_in_background(services.authenticator.keep_saving_last_seen)


def _bus(settings: Settings) -> Bus:
    if settings.nats:
        return NatsBus(settings.nats, credentials=settings.nats_credentials, ca_file=settings.ca_file)
    return MemoryBus()
