import shutil
from contextlib import AsyncExitStack

import pytest

from factbus.server.settings import Settings
from factbus.store.copying import copy_to_postgres
from tests.support.servers import Server


@pytest.fixture
async def start_after_demo(demo, tmp_path, clock, receiver):
    """Starts a server on a copy of what the demo left, in SQLite or else in an empty PostgreSQL `database`.

    Whatever it sends out goes to the test's receiver, as its proxy.
    """

    async def start(database=None):
        data = shutil.copytree(demo.folder, tmp_path / ("postgres" if database else "sqlite"))
        if database:
            copy_to_postgres(data, database)
        places = {"data": data, "database": database, "listen": "127.0.0.1:0", "grpc_listen": "off"}
        outbound = {"allow_endpoint": ("127.0.0.1/32",), "proxy": f"http://127.0.0.1:{receiver.port}"}
        server = await Server(Settings(**places, **outbound), clock).start()
        started.push_async_callback(server.close)
        return server

    async with AsyncExitStack() as started:
        yield start
