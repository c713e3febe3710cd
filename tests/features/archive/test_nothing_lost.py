"""Crashes, outages, damaged files and other servers cost no record, and never make one appear twice."""

import asyncio
import errno
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa

from factbus.features.archive import places, planning, writing
from factbus.features.archive.archiver import Archiver
from factbus.features.archive.marker import WrongArchiveError
from factbus.features.overview.activity import count_arrivals, first_arrival
from factbus.ledger.tables import records
from tests.features.archive.killed_archiver import STEPS
from tests.support.archive import (
    archive_all,
    archive_status,
    damage_found,
    grow_old,
    rows_in,
    rows_in_database,
    run_archive,
    segment_files,
)
from tests.support.chain import chain_of
from tests.support.facts import an_event, eventually


async def publish(server, count=100, **payload):
    """Returns the events."""
    await server.owner.publish(*(events := [an_event(**payload) for _ in range(count)]))
    return events


async def cost_ids(server):
    return [event["ID"] for event in await server.owner.events("cost.sampled")]


def ids_of(events):
    return [event["ID"] for event in events]


def seqs_in(folder):
    return [row["sequence"] for row in rows_in(folder)]


async def refusal(server, path, method="GET", body=None, **query):
    answer = await server.owner.request(method, path, json=body, params=query)
    return answer.status_code, answer.json()["error"]["code"]


@pytest.mark.one_database
async def test_a_server_that_is_killed_at_each_step_loses_nothing(server, folder):
    await publish(server)
    chain = await chain_of(server)
    script = Path(__file__).with_name("killed_archiver.py")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, script, server.data, folder], **pipes) as killer:
        for step in STEPS:
            await server.stop()
            print(step, file=killer.stdin, flush=True)
            assert int(killer.stdout.readline()) == signal.SIGKILL, step
            await server.start()
            assert await chain_of(server) == chain, step
            assert seqs_in(folder) in ([], list(range(1, len(chain) + 1))), step
    await archive_all(server)
    status = await archive_status(server)
    assert (status["archived"], status["segments"], status["pending"]) == (len(chain), 1, 0)
    assert await rows_in_database(server) <= 16
    assert list(folder.rglob("*.draft")) == []


@pytest.mark.one_database
async def test_rows_stay_until_their_file_has_been_written_and_read_back(server, folder, monkeypatch):
    await publish(server)
    grow_old(server)
    write_bytes = Path.write_bytes

    def fills_up(path, content):
        write_bytes(path, content[:1000])
        raise OSError(errno.ENOSPC, "No space left on device")

    def garbles(path, content):
        write_bytes(path, content[:1000] + b"?" + content[1001:])

    for disk, said in [(fills_up, "No space left"), (garbles, "not read back")]:
        with monkeypatch.context() as patch:
            patch.setattr(Path, "write_bytes", disk)
            assert await refusal(server, "/v1/archive/run", "POST") == (503, "archive_unavailable")
        status = await archive_status(server)
        assert (status["archived"], await rows_in_database(server), said in status["problems"][0]) == (0, 100, True)
    assert await run_archive(server) == len(seqs_in(folder))
    assert (await archive_status(server))["problems"] == []


@pytest.mark.one_database
async def test_rows_stay_if_the_mount_goes_while_their_file_is_being_made(server, folder, monkeypatch):
    await publish(server)
    grow_old(server)

    def unmount_first(*arguments, encode=writing._encode):
        folder.rename(folder.with_name("unmounted"))
        folder.mkdir()
        return encode(*arguments)

    monkeypatch.setattr(writing, "_encode", unmount_first)
    assert await refusal(server, "/v1/archive/run", "POST") == (503, "archive_unavailable")
    assert await rows_in_database(server) == 100


@pytest.mark.parametrize("outage", ["away", "slow"])
@pytest.mark.one_database
async def test_without_the_archive_only_old_reads_fail(server, folder, cli, outage, monkeypatch):
    old = await publish(server)
    size = await archive_all(server)
    owner, now = await server.services.authenticator.authenticate(f"Bearer {server.owner_token}"), server.clock.now()
    with monkeypatch.context() as patch:
        if outage == "away":
            folder.rename(folder.with_name("elsewhere"))
            await server.restart()
        else:
            patch.setattr(places, "READ_SECONDS", 0.05)
            patch.setattr(Path, "open", lambda path, *how, real=Path.open, **more: slowly(real, path, *how, **more))
        new = await publish(server, 3)
        assert [result["status"] for result in await server.owner.publish(*old[:2])] == ["duplicate"] * 2
        assert ids_of(await server.owner.events(from_seq=size + 1)) == ids_of(new)
        assert ids_of((await server.owner.ok("GET", "/v1/events", order="desc", limit=2))["items"]) == ids_of(
            new[:0:-1]
        )
        assert (await server.owner.ok("GET", "/v1/m/finops/spend"))["totals"]["calls"] == 103
        for path in ("/v1/ledger/checkpoint", "/metrics", "/readyz"):
            assert (await server.owner.get(path)).is_success
        assert await count_arrivals(
            server.services.ledger, owner, [now - timedelta(hours=1), now + timedelta(hours=1)]
        ) == [3]
        assert await first_arrival(server.services.ledger, owner) < now
        for request in [
            ("/v1/events",),
            ("/v1/ledger/check", "POST"),
            ("/v1/privacy/erasures", "POST", {"subject": "kim"}),
        ]:
            assert await refusal(server, *request) == (503, "archive_unavailable"), request
        assert (await cli("archive", "status")).code == 1
    if outage == "away":
        assert not folder.exists()
        folder.with_name("elsewhere").rename(folder)
    assert await cost_ids(server) == ids_of(old + new)
    assert await server.owner.events("finding.reported") == []


def slowly(open, path, *how, **more):
    if "archive" in path.parts:
        time.sleep(0.2)
    return open(path, *how, **more)


@pytest.mark.one_database
async def test_a_changed_or_missing_file_is_damage_until_it_is_put_back(server, folder):
    events = await publish(server, Actor="kim")
    await archive_all(server)
    [file] = segment_files(folder)
    whole, table = file.read_bytes(), pq.ParquetFile(file).read()

    payloads = table["payload"].to_pylist()
    payloads[49] = payloads[49].replace("8100", "1")
    pq.write_table(table.set_column(11, "payload", [payloads]), file)
    assert await damage_found(server) == [[50, 50]]
    before = await server.owner.ok("GET", "/v1/events")
    assert (before["items"][-1]["Seq"], before["next_seq"], before["has_more"]) == (49, 50, True)
    assert await refusal(server, "/v1/events", from_seq=50) == (409, "ledger_damaged")
    assert (await server.owner.events(from_seq=51))[0]["Seq"] == 51

    for spoil in (lambda: file.write_bytes(whole[:-9]), file.unlink):
        spoil()
        assert (await damage_found(server))[-1][1] == 96  # the last block keeps its rows
    assert await refusal(server, "/v1/privacy/erasures", "POST", {"subject": "bo"}) == (409, "ledger_damaged")
    assert file.name in (await archive_status(server))["problems"][0]

    file.write_bytes(whole)
    assert await damage_found(server) == []
    await run_archive(server)
    assert (await cost_ids(server), (await archive_status(server))["pending"]) == (ids_of(events), 0)


@pytest.mark.one_database
async def test_a_file_is_made_again_from_the_rows_of_a_backup_less_what_was_erased(server, folder):
    events = await publish(server, 40)
    await publish(server, 60, Actor="kim")
    backup = await server.services.store.read(lambda tx: [row._asdict() for row in tx.rows(sa.select(records))])
    await archive_all(server)
    await server.owner.ok("POST", "/v1/privacy/erasures", {"subject": "kim", "vacuum": False})
    [file] = segment_files(folder)
    file.write_bytes(bytes(file.stat().st_size))
    await server.services.store.write(lambda tx: tx.execute(sa.insert(records).prefix_with("OR REPLACE"), backup))
    await run_archive(server)
    assert (await cost_ids(server), await damage_found(server)) == (ids_of(events), [])
    assert (len(rows_in(folder)), "kim" in str(rows_in(folder))) == (len(backup), False)
    assert await rows_in_database(server) <= 16


@pytest.mark.one_database
async def test_a_damaged_record_is_not_archived_and_holds_up_no_other_tenant(server, folder):
    await publish(server)
    await (await server.tenant("other")).publish(an_event())
    spoil = sa.update(records).filter_by(tenant_id=1, seq=50).values(payload=b"{}")
    await server.services.store.write(lambda tx: tx.execute(spoil))
    grow_old(server)
    assert await refusal(server, "/v1/archive/run", "POST") == (409, "ledger_damaged")
    assert "damaged at record 50" in (await archive_status(server))["problems"][0]
    assert {row["tenant"] for row in rows_in(folder)} == {"other"}


@pytest.mark.one_database("postgres")
async def test_servers_that_race_archive_each_record_once(server, start_server, folder, monkeypatch):
    monkeypatch.setattr(planning, "MAX_BYTES", 30_000)
    other, unaware = await start_server(archive=str(folder)), await start_server()
    events = await publish(server, 200)
    grow_old(server)
    await asyncio.gather(run_archive(server), run_archive(other))
    status = await archive_status(server)
    assert (status["due"], status["pending"], status["segments"] > 3) == (0, 0, True)
    assert seqs_in(folder) == list(range(1, status["records"] + 1))
    assert await cost_ids(other) == ids_of(events)
    assert await refusal(unaware, "/v1/events") == (503, "archive_unavailable")
    assert (await unaware.owner.publish(events[0]))[0]["status"] == "duplicate"


@pytest.mark.one_database
async def test_a_slow_server_cannot_put_back_what_was_erased_meanwhile(server, folder):
    await publish(server, Actor="kim")
    grow_old(server)
    slow = Archiver(server.services, places.Folder(folder), server.settings.hot_age)
    write, has_encoded, may_go_on = slow.place.write, asyncio.Event(), asyncio.Event()

    async def write_late(*arguments, **options):
        has_encoded.set()
        await may_go_on.wait()
        return await write(*arguments, **options)

    slow.place.write = write_late
    moving = asyncio.create_task(slow.move_due(server.clock.now() - slow.hot))
    await has_encoded.wait()
    await server.owner.ok("POST", "/v1/privacy/erasures", {"subject": "kim", "vacuum": False})
    [file] = segment_files(folder)
    erased = file.read_bytes()
    may_go_on.set()
    await moving
    assert file.read_bytes() == erased
    assert "kim" not in str(rows_in(folder))


@pytest.mark.one_database
async def test_a_database_with_an_archive_is_served_with_no_other_place(server, start_server, folder, tmp_path):
    events = await publish(server)
    await archive_all(server)
    await start_server(data=tmp_path / "stranger", archive=str(tmp_path / "theirs"))
    for place, said in [(None, str(folder)), (tmp_path / "empty", "_factbus.json"), (tmp_path / "theirs", "another")]:
        with pytest.raises(WrongArchiveError, match=said):
            await server.restart(archive=place and str(place))
    await server.restart(archive=str(shutil.move(folder, tmp_path / "moved")))
    assert await cost_ids(server) == ids_of(events)


@pytest.mark.one_database
async def test_it_moves_records_unasked_and_an_old_file_shrinks(start_server, folder, clock, tmp_path):
    with closing(sqlite3.connect(file := tmp_path / "data" / "factbus.db")) as database:
        database.executescript("PRAGMA auto_vacuum=NONE; VACUUM")
    server = await start_server()
    for _ in range(3):
        await publish(server, 500)
    await server.stop()
    before = file.stat().st_size
    await server.restart(archive=str(folder), hot="1h")

    def has_shrunk():
        clock.advance(minutes=10)
        return file.stat().st_size < before - 1500 * 600

    await eventually(has_shrunk)
    assert len(rows_in(folder)) > 1500


@pytest.mark.one_database
def test_a_server_without_an_archive_imports_none_of_its_libraries(tmp_path):
    script = f"""if True:
        import asyncio, pathlib, sys
        from factbus.cli.serve import Settings, run_server
        async def serve():
            data = pathlib.Path({str(tmp_path)!r})
            async with run_server(Settings(data=data, listen="127.0.0.1:0", grpc_listen="off")):
                assert not {{"pyarrow", "obstore"}} & sys.modules.keys()
        asyncio.run(serve())"""
    subprocess.run([sys.executable, "-c", script], check=True)
