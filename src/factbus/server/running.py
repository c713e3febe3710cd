"""Starting a server, and stopping it in the order that loses nothing."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

import structlog

from factbus.bus.memory import MemoryBus
from factbus.bus.nats import NatsBus
from factbus.bus.protocol import Bus
from factbus.clock import Clock
from factbus.errors import UnavailableError
from factbus.privacy.revocations import Revocations
from factbus.server import features, grpc
from factbus.server.http import listener
from factbus.server.hub import Hub
from factbus.server.settings import Settings
from factbus.store.files import OWNER_TOKEN_FILE, SERVER_URL_FILE, write_private
from factbus.store.opening import open_store
from factbus.store.tasks import running

log = structlog.get_logger()


@asynccontextmanager
async def run_server(settings: Settings, clock: Clock | None = None) -> AsyncIterator[Hub]:
    """Serve for the length of the block. Leaving it finishes the requests under way, then stops the workers."""
    settings.check()
    folder = settings.folder
    async with AsyncExitStack() as stack:
        store = await stack.enter_async_context(
            open_store(folder, database=settings.database, key_file=settings.key_file, clock=clock)
        )
        socket = stack.enter_context(listener.bind(settings))
        hub = Hub(settings, store, _bus(settings), await stack.enter_async_context(AsyncExitStack()))
        hub.url = listener.url_of(socket, settings)
        await _start_core(hub)
        await features.install(hub)
        await hub[Revocations].repeat_undone()
        hub[Revocations].warn_once_if_unknown()
        await hub.exits.enter_async_context(hub.bus)  # last, so that it drains while its handlers can still write
        stack.push_async_callback(hub.duties.resign)
        await stack.enter_async_context(running(hub.duties.run))
        await stack.enter_async_context(grpc.serve(hub))
        await stack.enter_async_context(listener.serve(hub, socket))
        stack.callback(store.signals.end_long_polls)
        stack.enter_context(_announced(folder / SERVER_URL_FILE, hub.url))
        log.info("server_started", url=hub.url, grpc=hub.grpc_address, server=store.server_id)
        yield hub
    log.info("server_stopped")


@contextmanager
def _announced(file: Path, url: str) -> Iterator[None]:
    write_private(file, f"{url}\n".encode())
    try:
        yield
    finally:
        # Left behind, it would have commands send the owner's token to whatever next takes the port.
        with suppress(FileNotFoundError):
            if file.read_text().strip() == url:  # or it is that of a server which shares the folder
                file.unlink()


async def _start_core(hub: Hub) -> None:
    async def save_last_seen() -> None:
        with suppress(UnavailableError):
            await hub.authenticator.save_last_seen()

    hub.is_new = await hub.tenants.create_first(hub.settings.folder / OWNER_TOKEN_FILE)
    await hub.ledger.load_sizes()
    if hub.store.is_shared:
        await hub.run_in_background(hub.ledger.keep_up_with_other_servers)
    hub.exits.push_async_callback(save_last_seen)
    await hub.run_in_background(hub.authenticator.keep_saving_last_seen)


def _bus(settings: Settings) -> Bus:
    if settings.nats:
        return NatsBus(settings.nats, credentials=settings.nats_credentials, ca_file=settings.ca_file)
    return MemoryBus()
