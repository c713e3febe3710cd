import asyncio
import shutil
from zipfile import ZipFile

import pytest

from factbus.proofs.checkpoint import Checkpoint
from tests.support.facts import an_event, eventually


def place(server):
    return ["--data", server.data, *(["--database", server.settings.database] if server.settings.database else [])]


@pytest.fixture
async def backup(server, auditor, cli):
    """A backup of a running server, which has published five events."""
    await auditor.publish(5)
    made = await cli("backup", auditor.folder / "backup.zip", *place(server))
    assert made.code == 0, made.err
    return auditor.folder / "backup.zip"


async def go_back(server, cli, backup):
    await server.stop()
    restored = await cli("restore", backup, "--replace", "--json", *place(server))
    assert restored.code == 0, restored.err
    await server.restart()
    return restored.json


async def test_a_restore_that_loses_nothing_goes_on_in_the_same_epoch(server, auditor, cli, backup):
    assert (await go_back(server, cli, backup))["halted"] == {}
    await auditor.publish(1)
    assert (await auditor.verified()).signed_by == auditor.key


async def test_an_older_log_is_halted_until_the_restore_is_accepted(server, auditor, cli, backup):
    survives = await auditor.keep_checkpoint("survives")
    await auditor.publish(3)
    lost = await auditor.keep_checkpoint("lost")
    old, new = (Checkpoint.parse(path.read_text()).size for path in (survives, lost))
    assert list((await go_back(server, cli, backup))["halted"]) == ["default"]

    for answer in (
        await server.owner.get("/v1/ledger/checkpoint"),
        await server.owner.post("/v1/events", json=an_event()),
    ):
        assert (answer.status_code, answer.json()["error"]["code"]) == (503, "ledger_halted")
        assert f"has {old} records, and had {new}" in answer.json()["error"]["message"]
    assert (await cli("ledger", "status")).code == 1
    assert 'factbus_ledger_halted{tenant="default"} 1.0' in (await server.owner.get("/metrics")).text
    assert len(await server.owner.events("cost.sampled")) == 5

    accepted = (await cli("ledger", "accept-restore", "--json")).json
    assert (accepted["origin"][-2:], accepted["restored_size"], accepted["abandoned_size"]) == ("/2", old, new)
    assert (await server.owner.events("admin.recorded"))[-1]["Payload"]["details"][
        "abandoned_checkpoint"
    ] == lost.read_text()
    await auditor.publish(10)
    await server.restart()
    export = await auditor.export()
    assert (await cli("verify", export, "--key", auditor.key, "--after-checkpoint", survives)).code == 0
    diverged = await cli("verify", export, "--key", auditor.key, "--after-checkpoint", lost)
    assert (diverged.code, "restored from a backup" in diverged.out) == (1, True)
    assert (await cli("ledger", "accept-restore")).code == 1

    await go_back(server, cli, backup)
    assert (await cli("ledger", "accept-restore", "--json")).json["origin"].endswith("/3")


@pytest.mark.one_database
async def test_a_database_file_swapped_by_hand_is_noticed_though_nobody_asked_for_a_checkpoint(server, auditor, backup):
    other = await server.tenant("other")
    await server.stop()
    shutil.copy(server.data / "factbus.db", auditor.folder / "older.db")
    await server.restart()
    await auditor.publish(1)
    await server.stop()
    shutil.copy(auditor.folder / "older.db", server.data / "factbus.db")
    await server.restart()
    assert (await server.owner.post("/v1/events", json=an_event())).status_code == 503
    await other.publish(an_event())


@pytest.mark.one_database
async def test_a_longer_log_with_another_history_is_noticed_too(server, auditor, cli, backup):
    await auditor.publish(2)
    real = await auditor.keep_checkpoint()
    await server.stop()
    shutil.rmtree(server.data / "checkpoints")
    for file in server.data.glob("factbus.db*"):
        file.unlink()
    with ZipFile(backup) as zipped:  # by hand, since `factbus restore` would start a new epoch
        zipped.extract("factbus.db", server.data)
    await server.restart()
    await auditor.publish(20)
    await cli("backup", backup, *place(server))
    await server.stop()
    restored = await cli("restore", backup, "--replace", "--checkpoint", real, "--json", *place(server))
    assert "does not begin with" in restored.json["halted"]["default"]


@pytest.mark.one_database("postgres")
async def test_a_restore_noticed_by_one_server_is_accepted_through_another(server, start_server, auditor, cli, backup):
    stale = await auditor.keep_checkpoint()
    await auditor.publish(3)
    await server.stop()
    elsewhere = {"data": auditor.folder / "elsewhere", "key_file": server.data / "master.key"}
    options = ["--data", elsewhere["data"], "--key-file", elsewhere["key_file"], "--database", server.settings.database]
    assert (await cli("restore", backup, "--replace", "--checkpoint", stale, "--json", *options)).json["halted"] == {}
    await server.restart()
    second = (await start_server(**elsewhere)).using(server.owner_token)
    accepted = await second.ok("POST", "/v1/ledger/accept-restore")
    assert accepted["abandoned_size"] == accepted["restored_size"] + 3
    assert (await auditor.verified()).restores == 1


@pytest.mark.one_database
async def test_an_operator_with_no_token_accepts_the_restore_with_the_master_key(server, auditor, cli, backup):
    await auditor.publish(3)
    await server.stop()
    assert (await cli("restore", backup, "--replace", "--accept", "--json", *place(server))).json["accepted"] == [
        "default"
    ]
    await server.restart()
    details = (await server.owner.events("admin.recorded"))[-1]["Payload"]["details"]
    assert details["abandoned_size"] == details["restored_size"] + 3
    assert (await auditor.verified()).restores == 1


async def test_a_backup_taken_under_load_restores_to_a_new_machine(server, start_server, auditor, cli):
    async def keep_publishing():
        while not backing_up.done():
            await auditor.publish(20)

    acknowledged = await auditor.publish(20)
    out, new = auditor.folder / "backup.zip", auditor.folder / "new"
    backing_up = asyncio.create_task(cli("backup", out, "--include-key", "--json", *place(server)))
    await keep_publishing()
    assert (await cli("restore", out, "--data", new)).code == 0

    owner = (await start_server(data=new, database=None)).using(server.owner_token)
    verified = await auditor.verified(owner)
    assert (verified.size, verified.restores) == (backing_up.result().json["sizes"]["default"] + 1, 1)
    assert {it["id"] for it in acknowledged} <= {event["ID"] for event in await owner.events("cost.sampled")}
    assert (await owner.ok("POST", "/v1/ledger/accept-restore", unnoticed=True))["origin"].endswith("/3")


async def test_a_restore_with_no_checkpoint_signs_no_second_history_under_one_origin(server, auditor, cli, backup):
    await auditor.publish(2)
    origin = (await auditor.keep_checkpoint()).read_text().splitlines()[0]
    await server.stop()
    shutil.rmtree(server.data / "checkpoints")
    restored = await go_back(server, cli, backup)
    assert (restored["unchecked"], restored["accepted"], restored["halted"]) == (["default"], ["default"], {})
    await auditor.publish(2)
    assert (await auditor.keep_checkpoint()).read_text().splitlines()[0] == origin.removesuffix("/1") + "/2"


async def test_a_restore_refuses_whatever_would_lose_data(server, auditor, cli, backup):
    async def refusal(*arguments):
        ran = await cli("restore", *arguments, "--json")
        assert ran.code == 1
        return ran.json["error"]["code"]

    await auditor.publish(1)
    assert await refusal(backup, "--replace", *place(server)) in {"data_folder_in_use", "database_in_use"}
    await server.stop()
    assert await refusal(backup, *place(server)) == "database_exists"
    with ZipFile(backup) as zipped:
        assert "master.key" not in zipped.namelist()
    assert (await cli("backup", server.data / "factbus.db-wal", *place(server))).code == 2
    assert await refusal(backup, "--data", auditor.folder / "new") == "wrong_master_key"
    (wrong_key := auditor.folder / "wrong.key").write_text("A" * 43 + "=")
    assert await refusal(backup, "--replace", "--key-file", wrong_key, *place(server)) == "wrong_master_key"
    content = bytearray(backup.read_bytes())
    content[len(content) // 2] ^= 0xFF
    backup.write_bytes(content)
    assert await refusal(backup, "--replace", *place(server)) == "bad_backup"
    await server.restart()
    assert len(await server.owner.events("cost.sampled")) == 6


@pytest.mark.one_database
async def test_a_watcher_follows_growth_and_rotation_and_is_loud_about_a_restore(server, auditor, cli, backup):
    state = auditor.folder / "watched"

    async def look():
        return await cli("ledger", "watch", "--once", "--state", state, "--key", auditor.key)

    assert (await look()).code == 0
    await auditor.publish(3)
    rotated = (await cli("ledger", "rotate-key")).out.strip()
    assert (await look()).code == 0
    assert (await cli("ledger", "watch", "--once", "--state", state, "--key", rotated)).code == 0
    assert len((state / "history.jsonl").read_text().splitlines()) == 2
    kept = (state / "checkpoint").read_text()

    await go_back(server, cli, backup)
    halted = await look()
    assert (halted.code, "halted" in halted.err) == (1, True)
    await cli("ledger", "accept-restore")
    await auditor.publish(10)
    diverged = await look()
    assert (diverged.code, "does not begin with" in diverged.err) == (1, True)
    assert ((state / "checkpoint").read_text(), (state / "refused-checkpoint").exists()) == (kept, True)


@pytest.mark.one_database
async def test_a_running_watcher_outlasts_an_outage_and_catches_a_hidden_rollback(server, auditor, cli, backup):
    await auditor.publish(3)
    state = auditor.folder / "watched"
    watching = asyncio.create_task(cli("ledger", "watch", "--every", "20ms", "--state", state))
    await eventually((state / "checkpoint").exists)
    await server.stop()
    shutil.rmtree(server.data / "checkpoints")
    with ZipFile(backup) as zipped:
        zipped.extract("factbus.db", server.data)
    await server.restart()
    watched = await watching
    assert (watched.code, "at the earlier checkpoint" in watched.err) == (1, True)


@pytest.mark.one_database
async def test_a_watcher_refuses_a_key_that_it_was_not_given(server, cli, tmp_path):
    other = await (await server.tenant("other")).ok("GET", "/v1/ledger/key")
    watched = await cli("ledger", "watch", "--once", "--state", tmp_path / "watched", "--key", other["verifier_key"])
    assert (watched.code, "unknown key" in watched.err) == (1, True)
