"""A disk that is really full."""

import asyncio
import secrets
from unittest.mock import AsyncMock

import pytest

from factbus.clock import Clock
from factbus.features.archive import writing
from factbus.features.archive.shrinking import shrink
from factbus.features.privacy import removal
from factbus.store.engines import sqlite_engines
from factbus.store.failures import StoreUnavailableError
from factbus.store.migrations import migrate
from factbus.store.opening import open_store
from factbus.store.transaction import Transaction
from tests.support.archive import archive_all, archive_status
from tests.support.console import Visitor
from tests.support.disks import CannotMountError, SmallDisk
from tests.support.edges import ACCEPTED, RETRY, until_it_accepts, write_through_every_edge
from tests.support.facts import an_event
from tests.support.postgres import PostgresServer
from tests.support.servers import Caller, ServerProcess

pytestmark = pytest.mark.one_database

ERASE_ANA = "POST", "/v1/privacy/erasures", {"subject": "ana"}


@pytest.fixture
def disk():
    try:
        with SmallDisk(megabytes=160) as mounted:
            yield mounted
    except CannotMountError as error:
        pytest.skip(str(error))


async def publish_megabytes(server, count):
    """And one event that names Ana."""
    for _ in range(count):
        await server.owner.publish(*(an_event("guardrail.observed", Text=some_words()) for _ in range(250)))
    await server.owner.publish(an_event(Actor="ana"))


def some_words():
    return " ".join(secrets.token_hex(3) for _ in range(570))


async def test_a_server_starts_on_a_full_disk_to_be_read_and_recovers_with_it(disk, start_server):
    server = await start_server(data=disk.path / "data", grpc_listen="127.0.0.1:0", retain="90d")
    await server.owner.publish(an_event(id="kept"))
    async with Visitor(server.url) as visitor, Visitor(server.url) as signed_in:
        assert await write_through_every_edge(server, signed_in) == ACCEPTED
        for _ in range(2):  # each start must leave room for the next
            await server.stop()
            disk.fill()
            await server.restart()
            assert (await server.owner.get("/readyz")).status_code == 503
            assert await write_through_every_edge(server, visitor) == RETRY
            assert (await server.owner.events("cost.sampled"))[0]["ID"] == "kept"
            assert (server.data / "server.url").read_text().strip() == server.url
        assert "cost.sampled" in await signed_in.read("/console/events")

        disk.free()
        await until_it_accepts(server)
        assert await write_through_every_edge(server, visitor) == ACCEPTED


async def test_a_killed_server_whose_log_is_on_the_full_disk_too_starts_and_recovers(disk):
    with ServerProcess(disk.path / "data") as server:
        async with Caller(server.url, server.owner_token) as owner:
            await owner.publish(an_event(id="kept"))
            server.kill()
            with server.log.open("ab") as log:  # or its last block would have room for more lines
                log.write(bytes(-log.tell() % 4096))
            (server.data / "server.url").unlink()
            disk.fill()
            await asyncio.to_thread(server.start)
            disk.fill()
            for _ in range(2):
                assert (await owner.post("/v1/events", json=an_event())).status_code == 503
            disk.free()
            await owner.publish(an_event(id="later"))
            assert [event["ID"] for event in await owner.events("cost.sampled")] == ["kept", "later"]


async def test_an_erasure_without_room_for_its_rewrite_erases_and_says_what_is_left(disk, start_server, monkeypatch):
    server = await start_server(data=disk.path / "data")
    await publish_megabytes(server, 4)
    await server.restart()
    disk.fill(leaving=3 * 2**20)

    erased = await server.owner.ok(*ERASE_ANA)
    assert (erased["records"], erased["vacuumed"]) == (1, False)
    assert f"MB free in {server.data}, which has" in erased["vacuum_error"]
    await server.owner.publish(an_event())

    with monkeypatch.context() as patch:  # as if something else took the room once it had been checked
        patch.setattr(removal, "require_room_to_rewrite", lambda _: asyncio.sleep(0))
        assert "SQLITE_FULL" in (await server.owner.ok(*ERASE_ANA))["vacuum_error"]
    assert disk.free_bytes > 2**20
    await server.owner.publish(an_event())

    disk.free()
    assert (await server.owner.ok(*ERASE_ANA))["vacuumed"]


async def test_an_erasure_does_not_fill_the_disk_of_postgres(postgres, disk, start_server):
    with PostgresServer(inside=disk.path) as small:
        server = await start_server(database=small.url())
        await publish_megabytes(server, 1)
        disk.fill(leaving=10 * 2**20)

        erased = await server.owner.ok(*ERASE_ANA)
        assert (erased["records"], erased["vacuumed"]) == (1, False)
        assert "MB free on PostgreSQL's disk" in erased["vacuum_error"]
        assert disk.free_bytes > 5 * 2**20

        disk.fill()
        refused = await server.owner.post("/v1/events", json=[an_event() for _ in range(500)])
        assert (refused.status_code, refused.json()["error"]["message"]) == (503, "The server's disk is full.")

        disk.free()
        assert (await server.owner.ok(*ERASE_ANA))["vacuumed"]
        assert "PANIC" not in (small.folder / "log").read_text()
        await server.stop()


async def test_archiving_on_a_full_disk_is_refused_for_now(disk, start_server, tmp_path):
    server = await start_server(data=disk.path / "data", archive=str(tmp_path / "archive"))
    await publish_megabytes(server, 1)
    await server.owner.ok("GET", "/v1/m/finops/spend")
    disk.fill()
    with pytest.raises(StoreUnavailableError, match="disk is full"):
        await shrink(server.services.store)


async def test_a_server_starts_on_a_full_disk_after_the_rewrite_of_a_segment_was_cut_short(
    disk, start_server, tmp_path, monkeypatch
):
    server = await start_server(data=disk.path / "data", archive=str(tmp_path / "archive"))
    await server.owner.publish(an_event(Actor="ana"), an_event(id="kept"))
    await archive_all(server)
    with monkeypatch.context() as patch:  # The file is replaced, and the database never learns its new size.
        patch.setattr(writing, "confirm_place", AsyncMock(side_effect=StoreUnavailableError("Cut short.")))
        await server.owner.post(ERASE_ANA[1], json=ERASE_ANA[2])
    await server.stop()
    disk.fill()
    await server.restart()
    assert "kept" in [event["ID"] for event in await server.owner.events("cost.sampled")]

    disk.free()
    await until_it_accepts(server)
    assert (await server.owner.ok(*ERASE_ANA))["vacuumed"]
    assert (await archive_status(server))["pending"] == 0


async def test_an_upgrade_without_room_for_its_copy_says_so_and_leaves_nothing_behind(disk):
    engines = sqlite_engines(disk.path / "factbus.db")
    with engines.writing.begin() as connection:
        migrate(Transaction(connection, Clock()), to="0011")
    engines.writing.dispose()
    disk.fill(leaving=200_000)
    with pytest.raises(StoreUnavailableError, match="disk is full"):
        async with open_store(disk.path):
            pass
    assert not list(disk.path.glob("*.backup*"))
