"""Replacing the master key."""

import asyncio
import shutil
import signal
import sys
from base64 import b64decode, b64encode
from pathlib import Path
from unittest.mock import AsyncMock

import msgspec
import pytest
import sqlalchemy as sa

from factbus import verify_webhook
from factbus.features.inputs.tables import kept_inputs
from factbus.features.keys import rotating
from factbus.features.keys.reencrypting import ENCRYPTED_COLUMNS, reencrypt
from factbus.features.tokens.api import RECOVER
from factbus.ledger.signing.keys import read_keyring
from factbus.ledger.tenants import find_tenant
from factbus.proofs.notes import Signer
from factbus.store.key_file import KeyFile
from factbus.store.opening import open_store
from factbus.store.vault import MasterKeyError, Vault
from tests.features.keys.conftest import INPUTS, ciphertexts, place, rotate, run
from tests.support.archive import archive_all, damage_found
from tests.support.cli import run_cli
from tests.support.facts import an_event
from tests.support.inputs import a_step, read_input

SECRETS = {"subscriptions": 1, "work_binding_specs": 1, "kept_inputs": 4, "quarantine": 1, "people": 1}


def files_holding(folder, values):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    return [path.name for path in files if any(value in path.read_bytes() for value in values)]


async def test_everything_goes_on_working_and_the_old_key_opens_nothing(server, subscription, receiver, cli, tmp_path):
    old_file, old = shutil.copy(server.data / "master.key", tmp_path / "old.key"), server.services.store.vault
    stale = await server.services.store.read(ciphertexts)
    pinned = (await server.owner.ok("GET", "/v1/ledger/key"))["verifier_key"]
    assert (await cli("export", tmp_path / "before.zip")).code == 0
    refused = await run("keys", "rotate-master", *place(server))
    assert (refused.code, "A server is using" in refused.err) == (1, True)
    assert (server.data / "master.key").read_bytes() == old_file.read_bytes()
    await server.stop()

    rotated = await rotate(server)
    assert (rotated["secrets"], rotated["unreadable"]) == (SECRETS, {})
    assert SECRETS.keys() == {each.column.table.name for each in ENCRYPTED_COLUMNS}
    assert len(b64decode((server.data / "master.key").read_text())) == 32
    assert files_holding(server.data, [*stale, old.master_key, b64encode(old.master_key)]) == []
    with pytest.raises(MasterKeyError, match="was replaced at"):
        await server.restart(key_file=old_file)
    recovery = await run("tokens", "recover", *place(server), "--key-file", old_file)
    assert (recovery.code, rotated["key_id"] in recovery.err) == (1, True)

    await server.restart(key_file=None)
    owner = server.owner
    with_old_key = server.using(old.derive("recovery").hex())
    assert (await with_old_key.post(RECOVER.path, json={"name": "Acme"})).status_code == 401
    assert (await run("tokens", "recover", "--tenant", "Acme", *place(server))).code == 0
    assert [await read_input(owner, input) for input in INPUTS] == INPUTS
    assert (await cli("schemas", "quarantine", "early")).code == 0
    again, _ = await owner.publish(a_step("step-0", INPUTS[0], actor="user:kim"), a_step("new", actor="user:kim"))
    assert again["status"] == "duplicate"
    lines = (await owner.get("/v1/ledger/records")).text.splitlines()
    steps = [record for record in map(msgspec.json.decode, lines) if record["event_type"] == "tool.proposed"]
    assert (len(steps), len({step["actor"]["id"] for step in steps})) == (4, 1)
    await owner.publish(an_event(id="after"))
    [request] = await receiver.received(1)
    assert verify_webhook(request.body, request.headers, subscription["secret"]).id == "after"

    assert (await owner.ok("GET", "/v1/ledger/key"))["verifier_key"] == rotated["verifier_keys"]["default"] != pinned
    origin = rotated["verifier_keys"]["Acme"].partition("+")[0]
    assert rotated["verifier_keys"]["Acme"] != str(Signer(origin, old.derive(f"signing key/{origin}")).key)
    [record] = [it["Payload"] for it in await owner.events("admin.recorded") if "master_key" in it["Payload"]["action"]]
    assert (record["subject_id"], record["details"]) == (rotated["key_id"], {"replaced": old.id})
    assert (await cli("export", tmp_path / "after.zip")).code == 0
    for name, key in ("before", pinned), ("after", pinned), ("after", rotated["verifier_keys"]["default"]):
        assert (await run("verify", tmp_path / f"{name}.zip", "--key", key)).code == 0


STEPS = [
    "factbus.store.key_file.move_durably 1",  # before the retired key is kept
    "factbus.store.key_file.move_durably 2",  # before the key file has both keys
    "factbus.features.keys.reencrypting._pages 4",  # in the middle of the transaction
    "factbus.store.key_file.move_durably 3",  # committed, with both keys in the file
    "factbus.features.keys.rotating._keep_checkpoints 1",
    "factbus.features.keys.rotating._delete_copies 1",
    "factbus.features.keys.rotating.try_cleaning_files 1",
]


async def test_killed_at_any_step_it_opens_and_finishes_when_run_again(server, subscription, tmp_path):
    first, tenant = server.services.store.vault, await server.services.ledger.tenant("default")
    await server.stop()
    stale = []
    script, pipe = Path(__file__).with_name("killing.py"), asyncio.subprocess.PIPE
    command = sys.executable, script, "keys", "rotate-master", *place(server)
    killer = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
    try:
        for step in STEPS:  # Each run follows a killed one, and gets a step further.
            killer.stdin.write(f"{step}\n".encode())
            assert int(await killer.stdout.readline()) == -signal.SIGKILL, step
            # A copy of the key file, so that the next run meets it as the kill left it.
            key_file = shutil.copy(server.data / "master.key", tmp_path / "copy.key")
            async with open_store(server.data, database=server.settings.database, key_file=key_file) as store:
                assert await store.read(lambda tx: find_tenant(tx, store.vault, "default")) == tenant
                await store.read(lambda tx: read_keyring(tx, store, tenant))
                stale += await store.read(ciphertexts)
    finally:
        killer.stdin.close()
        await killer.wait()
    assert (await rotate(server))["secrets"] == SECRETS
    assert files_holding(server.data, stale) == []
    assert [path.name for path in sorted(server.data.glob("*master*"))] == ["master.key", "master.key.retired"]
    assert list(KeyFile(server.data / "master.key").retired())[-1][0].id == first.id
    await server.start()
    assert await read_input(server.owner, INPUTS[0]) == INPUTS[0]


async def test_an_earlier_backup_is_restored_under_the_current_key(server, subscription, tmp_path):
    backup, stale = tmp_path / "backup.zip", await server.services.store.read(ciphertexts)
    assert (await run("backup", backup, "--include-key", *place(server))).code == 0
    await server.stop()
    await rotate(server)
    current = (server.data / "master.key").read_bytes()
    restored = await run("restore", backup, "--replace", "--accept", "--json", *place(server))
    assert restored.json["reencrypted"], restored.err
    assert (server.data / "master.key").read_bytes() == current
    assert files_holding(server.data, stale) == []
    await server.start()
    assert await read_input(server.owner, INPUTS[0]) == INPUTS[0]


@pytest.mark.one_database
async def test_a_database_put_back_by_other_means_is_refused_until_it_is_rotated(server, subscription, tmp_path):
    await server.stop()
    earlier = shutil.copy(server.data / "factbus.db", tmp_path)
    await rotate(server)
    await rotate(server)
    (aside := server.data / "replaced-1").mkdir()
    shutil.move(server.data / "factbus.db", aside)
    shutil.copy(earlier, server.data)
    with pytest.raises(MasterKeyError, match="from before a rotation"):
        await server.start()
    rotated = await rotate(server)
    assert (rotated["secrets"], rotated["kept_copies"]) == (SECRETS, ["replaced-1/factbus.db"])
    await server.start()
    assert (await server.owner.ok("GET", "/v1/ledger"))["halted"]


@pytest.mark.one_database
async def test_archived_records_erasures_and_backups_outlast_it(start_server, tmp_path):
    server = await start_server(archive=str(tmp_path / "archive"))
    steps = [a_step("kims", actor="user:kim"), a_step("lees", actor="user:lee")]
    await server.owner.publish(*steps)
    assert await archive_all(server)
    assert (await run("backup", tmp_path / "backup.zip", *place(server))).code == 0
    reach = {"FACTBUS_URL": server.url, "FACTBUS_TOKEN": server.owner_token}
    await server.stop()
    needed = (await rotate(server))["old_key_id"]
    without_retired = "--data", tmp_path / "new", "--key-file", shutil.copy(server.data / "master.key", tmp_path)
    refused = await run("restore", tmp_path / "backup.zip", *without_retired)
    assert (refused.code, f"{needed} is needed" in refused.err, "master.key.retired" in refused.err) == (1, True, True)
    await server.restart()
    assert [result["status"] for result in await server.owner.publish(*steps)] == ["duplicate"] * 2
    assert len(await server.owner.events("tool.proposed")) == 2
    assert (await run("erase", "user:kim", env=reach)).code == 0
    assert not await damage_found(server)
    await server.stop()
    restored = await run("restore", tmp_path / "backup.zip", "--replace", "--accept", "--json", *place(server))
    assert restored.json["repeated"]["erasures"] == 1


@pytest.mark.one_database
async def test_damage_a_linked_key_file_and_a_failure_to_clean_are_all_handled(server, subscription, monkeypatch):
    damage = sa.update(kept_inputs).filter_by(tenant_id=2).values(content=b"")
    await server.services.store.write(lambda tx: tx.execute(damage))
    await server.stop()
    link, target = server.data / "master.key", server.data.parent / "secret"
    link.rename(target).chmod(0o640)
    link.symlink_to(target)
    before = target.read_bytes()

    (blocked := target.with_name(".secret.draft")).mkdir()
    refused = await run("keys", "rotate-master", *place(server))
    assert (refused.code, "has not changed" in refused.err, target.read_bytes()) == (1, True, before)
    blocked.rmdir()

    monkeypatch.setattr(rotating, "try_cleaning_files", AsyncMock(return_value="There is no room."))
    ran = await run("keys", "rotate-master", *place(server))
    assert (ran.code, "There is no room." in ran.err, "1 damaged value in kept_inputs" in ran.out) == (1, True, True)
    assert (link.is_symlink(), target.stat().st_mode & 0o777, target.read_bytes() != before) == (True, 0o640, True)


@pytest.mark.one_database("postgres")
async def test_a_server_that_was_cut_off_meanwhile_refuses_requests(server):
    async with open_store(server.data, database=server.settings.database) as store:
        await store.write(lambda tx: reencrypt(tx, store, Vault.generate(), bool))
    answer = await server.owner.post("/v1/events", json=an_event())
    assert (answer.status_code, "master key has been replaced" in answer.text) == (503, True)


@pytest.mark.one_database
def test_a_database_that_was_never_served_leaves_the_key_file_alone(database, tmp_path):
    key = KeyFile(tmp_path / "data" / "master.key").read_or_create()
    refused = run_cli("keys", "rotate-master", "--data", tmp_path / "data")
    assert (refused.code, "holds no log" in refused.err) == (1, True)
    assert [each.id for each in KeyFile(tmp_path / "data" / "master.key").read()] == [key.id]
