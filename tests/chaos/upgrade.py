"""Kills during the migration of what release 1 stored, after which all of it must still be there."""

import asyncio
import json
import lzma
import tarfile
import time
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import sqlalchemy as sa

from factbus.clock import Clock
from factbus.store.copying import copy_tables
from factbus.store.engines import postgres_engines, sqlite_engines
from factbus.store.migrations import migrate
from factbus.store.transaction import Transaction
from tests.chaos import promises
from tests.chaos.logs import Aim, LogTail
from tests.chaos.servers import ForkedServer
from tests.releases.test_stored import missing
from tests.support.receiver import Receiver
from tests.support.servers import Caller

FAULT = "killed during a migration"
RELEASE = Path(__file__).parents[1] / "releases" / "1"
RELEASE_SCHEMA = "0011"


async def kill_during_upgrade(folder, clock, postgres, chance, *, kills):
    """Yields at each kill that struck. The data is on `postgres`, or on SQLite if that is None."""
    recorded = json.loads(lzma.decompress((RELEASE / "sqlite-answers.json.xz").read_bytes()))
    data, aim = folder / "release-1", Aim(chance)
    with tarfile.open(RELEASE / "sqlite-data.tar.xz") as archive:
        archive.extractall(data, filter="data")
    options = ["--database", _move_to_postgres(data, postgres)] if postgres else []
    clock.set(datetime.fromisoformat(recorded["at"]).timestamp() - time.time())  # or its deadlines would have passed

    async with Receiver() as proxy:  # which takes whatever the release's subscriptions send
        options += ["--allow-endpoint", "127.0.0.1/32", "--proxy", f"http://127.0.0.1:{proxy.port}"]
        server = ForkedServer(data, *options, clock=clock)
        with ExitStack() as stack:
            stack.callback(server.kill)
            for _ in range(kills):
                tail = LogTail(server)
                server.launch()
                await aim.kill_during("migration", {server: tail}, seconds=90)
                server.kill()
                if not tail.is_during("migration"):
                    break
                yield FAULT
            await asyncio.to_thread(server.start)
            await _check_whole(server, recorded, folder)


def _move_to_postgres(data, postgres):
    """With the release's schema, which `factbus copy-database` would bring up to date."""
    url, file = postgres.create_database(), data / "factbus.db"
    sqlite, target = sqlite_engines(file).writing, postgres_engines(url).writing
    with sqlite.begin() as reading, target.begin() as writing:
        migrate(tx := Transaction(writing, Clock()), to=RELEASE_SCHEMA)
        copy_tables(Transaction(reading, Clock()), tx, bool)
        assert tx.scalar(sa.text("SELECT version_num FROM alembic_version")) == RELEASE_SCHEMA
    sqlite.dispose()
    target.dispose()
    file.unlink()
    return url


async def _check_whole(server, recorded, folder):
    changed = []
    async with Caller(server.url, recorded["token"]) as owner:
        for path, then in recorded["answers"].items():
            while (answer := await owner.get(path)).status_code == 200 and b'"stale":true' in answer.content:
                pass
            now = answer.text.splitlines() if path.startswith("/v1/ledger/records") else answer.json()
            changed += missing(then, now, path)
    assert changed == []
    (kept := folder / "release-1.checkpoint").write_text(recorded["checkpoint"])
    key = recorded["answers"]["/v1/ledger/key"]["verifier_key"]
    await promises.check_export(
        server.url, recorded["token"], key, folder / "release-1.zip", "--after-checkpoint", kept
    )
