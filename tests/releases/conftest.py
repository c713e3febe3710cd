import asyncio
import json
import lzma
import tarfile
from datetime import UTC, datetime
from pathlib import Path

import pytest

from factbus.server.settings import Settings
from tests.support.cli import run_cli
from tests.support.servers import Server


@pytest.fixture(params=sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda folder: f"release-{folder.name}")
def release(request):
    """The folder that `record.py` filled."""
    return request.param


@pytest.fixture
def recorded(release, database_kind):
    """The owner's token, the waiting subscription, a checkpoint, and the release's answers about what it stored."""
    return json.loads(lzma.decompress((release / f"{database_kind}-answers.json.xz").read_bytes()))


@pytest.fixture
async def upgraded(release, recorded, database_kind, request, tmp_path, clock, receiver):
    """Today's server on the release's data. Whatever it sends out goes to the test's receiver, as its proxy."""
    data, database = tmp_path / "data", None
    if database_kind == "sqlite":
        with tarfile.open(release / "sqlite-data.tar.xz") as archive:
            archive.extractall(data, filter="data")
    else:
        database = request.getfixturevalue("postgres").create_database()
        (tmp_path / "kept").write_text(recorded["checkpoint"])
        options = "--data", data, "--database", database, "--checkpoint", tmp_path / "kept"
        ran = await asyncio.to_thread(run_cli, "restore", release / "postgres-backup.zip", *options)
        assert ran.code == 0, ran.err
    clock.shift = datetime.fromisoformat(recorded["at"]) - datetime.now(UTC)
    places = {"data": data, "database": database, "listen": "127.0.0.1:0", "grpc_listen": "off"}
    outbound = {"allow_endpoint": ("127.0.0.1/32",), "proxy": f"http://127.0.0.1:{receiver.port}"}
    server = await Server(Settings(**places, **outbound), clock).start()
    server.owner = server.using(recorded["token"])
    yield server
    await server.close()
