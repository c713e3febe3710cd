"""Erasure, retention and holds reach the archive's files, and a restore neither undoes that nor reads it as damage."""

import asyncio

import pytest

from factbus.proofs.segments.parquet import SegmentFooter
from tests.features.privacy.test_reach import erase, place, rows_holding
from tests.features.privacy.test_retention import run_for
from tests.support.archive import (
    archive_all,
    archive_status,
    damage_found,
    rows_in,
    run_archive,
    segment_files,
)
from tests.support.cli import run_cli
from tests.support.facts import an_event, eventually

KIM = "Kim Canary"


async def publish(server, *events):
    """Followed by enough others that none of these keeps its row."""
    await server.owner.publish(*events, *(an_event("metric.sampled") for _ in range(20)))


def costs_in(folder):
    """The ids of those that have their payloads."""
    return [row["event_id"] for row in rows_in(folder) if row["event_type"] == "cost.sampled" and row["payload"]]


async def costs_of(server):
    return [event["ID"] for event in await server.owner.events("cost.sampled")]


async def assert_provable(server, cli, tmp_path):
    assert await damage_found(server) == []
    await cli("export", tmp_path / "all.zip")
    key = (await server.owner.ok("GET", "/v1/ledger/key"))["verifier_key"]
    verified = await cli("verify", tmp_path / "all.zip", "--key", key)
    assert verified.code == 0, verified


@pytest.mark.one_database("postgres")
async def test_an_erasure_rewrites_only_the_files_that_name_the_person(server, folder, cli, tmp_path):
    await publish(server, an_event(id="other"))
    await archive_all(server)
    await publish(server, an_event(id="hers", Actor=KIM), an_event(id="held", Actor=KIM, SessionRef="run-1"))
    await archive_all(server)
    untouched, rewritten = segment_files(folder)
    version, old_content = untouched.stat().st_ino, rewritten.read_bytes()
    hold = await server.owner.ok("POST", "/v1/privacy/holds", {"name": "case", "execution": "run-1"})

    erased = await erase(server, KIM, vacuum=False)
    assert (erased["records"], erased["held"]) == (1, 1)
    assert costs_in(folder) == await costs_of(server) == ["other", "held"]
    assert (segment_files(folder), untouched.stat().st_ino) == ([untouched, rewritten], version)
    proof = SegmentFooter(rewritten.read_bytes()).proof()
    assert (list(proof.removed), len(proof.redactions)) == (["erased"], 1)

    await server.owner.ok("DELETE", f"/v1/privacy/holds/{hold['id']}")
    await erase(server, KIM, vacuum=False)
    assert costs_in(folder) == ["other"]
    await assert_provable(server, cli, tmp_path)

    rewritten.write_bytes(old_content)  # as from an old copy of the archive
    assert await costs_of(server) == ["other"]
    await run_archive(server)
    assert costs_in(folder) == ["other"]


@pytest.mark.settings(retain="90d")
@pytest.mark.one_database
async def test_payloads_expire_from_files_unless_they_are_held(server, folder, cli, tmp_path):
    await publish(server, an_event(id="free"), an_event(id="held", SessionRef="run-1"))
    hold = await server.owner.ok("POST", "/v1/privacy/holds", {"name": "case", "execution": "run-1"})
    await run_for(server, days=31)
    await run_archive(server)
    assert costs_in(folder) == ["free", "held"]

    def files_come_to_hold(ids):
        return eventually(lambda: server.clock.advance(minutes=10) or costs_in(folder) == ids)

    await run_for(server, days=60)
    await files_come_to_hold(["held"])
    await server.owner.ok("DELETE", f"/v1/privacy/holds/{hold['id']}")
    await files_come_to_hold([])
    assert (await server.owner.ok("GET", "/v1/m/finops/spend"))["totals"]["calls"] == 2
    await assert_provable(server, cli, tmp_path)


@pytest.mark.one_database
async def test_a_backup_older_than_a_rewrite_and_than_later_segments(server, folder, cli, tmp_path):
    await publish(server, an_event(id="hers", Actor=KIM), an_event(id="first"))
    await archive_all(server)
    await publish(server, an_event(id="second"))
    assert str(folder) in (await cli("backup", tmp_path / "old.zip", *place(server))).out.replace("\n", "")
    await publish(server, an_event(id="lost", Actor="Bo Lost"))
    await archive_all(server)
    await erase(server, KIM, vacuum=False)
    await server.stop()

    restored = await cli("restore", tmp_path / "old.zip", "--replace", "--accept", *place(server))
    assert restored.code == 0, restored
    await server.restart()
    assert await costs_of(server) == ["first", "second"]
    assert await rows_holding(KIM.lower(), server) == []
    await archive_all(server)
    assert costs_in(folder) == ["first", "second"]
    size = (await archive_status(server))["records"]
    assert sorted(row["sequence"] for row in rows_in(folder)) == list(range(1, size + 1))
    await assert_provable(server, cli, tmp_path)

    [set_aside] = folder.rglob("*.set-aside")
    await erase(server, "Somebody Else", vacuum=False)
    assert set_aside.exists()
    assert str(set_aside.relative_to(folder)) in (await erase(server, "Bo Lost", vacuum=False))["copies"]
    assert not set_aside.exists()


@pytest.mark.one_database
async def test_a_newer_backup_gets_back_the_files_that_an_older_one_set_aside(server, folder, cli, tmp_path):
    await cli("backup", tmp_path / "old.zip", *place(server))
    await publish(server, an_event(id="first"))
    await archive_all(server)
    await cli("backup", tmp_path / "new.zip", *place(server))
    for backup, costs in [("old.zip", []), ("new.zip", ["first"])]:
        await server.stop()
        await cli("restore", tmp_path / backup, "--replace", "--accept", *place(server))
        await server.restart()
        await run_archive(server)
        assert costs_in(folder) == await costs_of(server) == costs


@pytest.mark.one_database
async def test_the_archive_follows_its_database_to_postgres(server, postgres):
    await publish(server, event := an_event(id="first"))
    await archive_all(server)
    await server.stop()
    copied = await asyncio.to_thread(run_cli, "copy-database", url := postgres.create_database(), "--data", server.data)
    assert "--archive" in copied.out
    await server.restart(database=url)
    assert await costs_of(server) == ["first"]
    assert (await server.owner.publish(event))[0]["status"] == "duplicate"
