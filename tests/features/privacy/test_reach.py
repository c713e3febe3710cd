"""Erasure and revocation reach everything that we keep, and outlast a restore."""

import asyncio
import re
import shutil
import subprocess
import sys
from zipfile import ZipFile

import pytest

from factbus.events.catalog import CATALOG
from factbus.events.schemas import schema_of
from factbus.features.privacy.copies import scratch_folder
from factbus.features.privacy.search import rows_of
from factbus.store.copying import copy_to_postgres
from tests.support.facts import PAYLOADS, TIME, an_event, eventually

KIM = "Kim Cañary"
ADDRESS = "kim.canary@example.test"

KILLED_BACKUP = """
import os, sys, zipfile
from factbus.cli import main
zipfile.ZipFile.write = lambda *_: os._exit(9)
main(sys.argv[1:])
"""


def place(server):
    return ["--data", server.data, *(["--database", server.settings.database] if server.settings.database else [])]


async def files_holding(text, folder):
    # In another process: closing a file here would drop the locks that SQLite holds on it.
    grep = await asyncio.create_subprocess_exec("grep", "-rlaiF", text, folder, stdout=subprocess.PIPE)
    return (await grep.communicate())[0].decode().split()


async def rows_holding(text, server):
    tenant = await server.services.ledger.tenant("default")
    return await server.services.store.read(
        lambda tx: [str(row) for row in rows_of(tx, tenant) if text in str(row).lower()]
    )


async def erase(server, subject, **options):
    return await server.owner.ok("POST", "/v1/privacy/erasures", {"subject": subject, **options})


def filled(schema, name):
    """A value of this schema with the name wherever free text may stand."""
    if "const" in schema:
        return schema["const"]
    if choices := schema.get("enum"):
        return choices[-1]
    if options := schema.get("anyOf"):
        return filled(options[0], name)
    match schema.get("type"):
        case "object" if "properties" in schema:
            return {field: filled(inner, name) for field, inner in schema["properties"].items() if field != "Reverses"}
        case "object":
            return {"owner": name, f"for {name}": "yes"}
        case "array":
            return [filled(schema.get("items", {}), name)]
        case "integer" | "number":
            return 0 if schema.get("minimum", 0) <= 0 else 1
        case "boolean":
            return False
    if schema.get("format") == "uuid":
        return "0190a0a0-0000-7000-8000-000000000000"
    if "pattern" in schema:
        return next(text for text in ("0" * 64, "sha256:" + "0" * 64) if re.search(schema["pattern"], text))
    return TIME if schema.get("format") == "date-time" else name


@pytest.mark.parametrize("name", [KIM, ADDRESS])
async def test_a_name_in_every_field_of_every_type_is_in_no_table_or_file_afterwards(server, name):
    agent = await server.caller("admin", labels={"owner": name, f"for {name}": "yes"})
    events = [
        {"Type": type, "Time": TIME, "Payload": filled(schema_of(shape), name)}
        for type, entry in CATALOG.items()
        for shape in entry.payloads
    ]
    # Each field alone too, since a row that is dropped for one field would hide that another is missed.
    alone = [
        an_event(event["Type"], **({"CallRef": field} if event["Type"] == "cost.sampled" else {}) | {field: value})
        for event in events
        if event["Type"] in PAYLOADS
        for field, value in event["Payload"].items()
        if name in str(value)
    ]
    numbered = [event | {"ID": f"event-{number}"} for number, event in enumerate(events + alone)]
    results = (await agent.post("/v1/events", json=numbered)).json()["results"]
    refusals = {result["error"]["message"] for result in results if "error" in result}
    assert not {message for message in refusals if not message.startswith("Only the server")}
    await server.services.views.catch_up(await server.services.ledger.tenant("default"))
    assert len(await rows_holding(name.lower(), server)) > 10

    await erase(server, name)
    assert await rows_holding(name.lower(), server) == []
    assert await files_holding(name, server.data) == []


@pytest.mark.one_database
async def test_the_copies_that_we_leave_behind_go_with_the_person(server, cli, tmp_path):
    await server.owner.publish(an_event(Actor=ADDRESS))
    (elsewhere := tmp_path / "backups").mkdir()
    backup = tmp_path / "backup.zip"
    await cli("backup", backup, *place(server))
    await server.stop()
    await cli("restore", backup, "--replace", *place(server))
    shutil.copy(server.data / "factbus.db", server.data / "factbus.schema-0011.backup")
    await server.restart()
    command = [sys.executable, "-c", KILLED_BACKUP, "backup", elsewhere / "killed.zip", *place(server)]
    await asyncio.to_thread(subprocess.run, command, check=False)
    assert await files_holding(ADDRESS, elsewhere)

    assert (await erase(server, "somebody else", dry_run=True))["copies"] == []
    planned = await cli("erase", ADDRESS, "--dry-run")
    assert "Would delete these copies in the data folder: factbus.schema-0011.backup, replaced-" in planned.out
    with scratch_folder(tmp_path, tmp_path) as running:
        (running / "factbus.db").touch()
        (server.data / "backing-up" / running.name).symlink_to(running)
        assert len((await erase(server, ADDRESS))["copies"]) == 2
        assert running.exists()
    assert await files_holding(ADDRESS, server.data) == list(elsewhere.iterdir()) == []


@pytest.mark.one_database
async def test_the_file_that_was_copied_to_postgres_goes_whichever_server_erases(
    server, start_server, postgres, tmp_path
):
    await server.owner.publish(an_event(Actor=ADDRESS))
    await server.stop()
    url = postgres.create_database()
    await asyncio.to_thread(copy_to_postgres, server.data, url)
    await server.restart(database=url)
    second = await start_server(data=tmp_path / "second", database=url, key_file=server.data / "master.key")
    await second.using(server.owner_token).ok("POST", "/v1/privacy/erasures", {"subject": ADDRESS})
    await eventually(lambda: not (server.data / "factbus.db").exists())


@pytest.mark.one_database
async def test_a_dry_run_names_the_agents_that_would_stop(server, cli):
    await server.caller("agent", user=KIM, agent="refunds")
    await server.caller("agent", user=KIM, name="nightly")
    await server.caller("viewer", user=KIM)
    assert "would stop until they are given new tokens: nightly, refunds." in (await cli("erase", KIM, "--dry-run")).out


@pytest.fixture
async def undone(server, cli, receiver, tmp_path):
    """A backup, after which a token was revoked with what it made and two names were erased. Returns both."""
    leaver = await server.caller("admin")
    await leaver.ok(
        "POST",
        "/v1/m/eventing/subscriptions",
        {"name": "out", "endpoint": receiver.url, "event_types": ["metric.sampled"]},
    )
    await server.owner.publish(
        an_event(Actor=f"user:{KIM.upper()}"),
        an_event("finding.reported", Title=f"From {ADDRESS}"),
        an_event(id="stays"),
    )
    await cli("backup", tmp_path / "backup.zip", "--include-key", *place(server))
    await server.owner.ok("DELETE", f"/v1/tokens/{leaver.token_id}", cascade=True)
    for name in (KIM, ADDRESS):
        assert (await erase(server, name))["records"] == 1
    await server.stop()
    return tmp_path / "backup.zip", leaver


async def assert_repeated(server, leaver):
    assert (await server.using(leaver.token).get("/v1/events")).status_code == 401
    assert [event["ID"] for event in await server.owner.events("cost.sampled")] == ["stays"]
    assert await server.owner.events("finding.reported") == []
    assert await rows_holding(KIM.lower(), server) == await files_holding("ary", server.data / "revocations") == []
    assert not (await server.owner.ok("GET", "/v1/m/eventing/subscriptions"))["items"][0]["enabled"]


async def test_a_restore_repeats_revocations_and_erasures_though_the_log_is_halted(server, cli, undone, tmp_path):
    backup, leaver = undone
    restored = (await cli("restore", backup, "--replace", "--json", *place(server))).json
    assert (restored["repeated"], restored["warning"]) == ({"revocations": 2, "erasures": 2, "holds": 0}, None)
    assert await files_holding(KIM.upper(), server.data) == []
    await server.restart()
    await assert_repeated(server, leaver)
    assert (await server.owner.post("/v1/events", json=an_event())).status_code == 503

    await server.owner.ok("POST", "/v1/ledger/accept-restore")
    await server.owner.publish(an_event(id="returned", Actor=KIM))
    await server.restart()
    assert len(await server.owner.events("cost.sampled")) == 2
    key = (await server.owner.ok("GET", "/v1/ledger/key"))["verifier_key"]
    await cli("export", tmp_path / "export.zip")
    assert "2 erased" in (await cli("verify", tmp_path / "export.zip", "--key", key)).out


@pytest.mark.one_database
async def test_so_does_a_server_whose_database_was_put_back_by_hand(server, undone):
    backup, leaver = undone
    with ZipFile(backup) as zipped:
        shutil.copy(zipped.extract("factbus.db", server.data), server.data / "factbus.schema-0011.backup")
    await server.restart()
    assert await files_holding(KIM.upper(), server.data) == []
    await assert_repeated(server, leaver)


@pytest.mark.one_database
async def test_a_folder_without_a_journal_learns_from_the_database_that_is_replaced(server, cli, undone):
    backup, leaver = undone
    shutil.rmtree(server.data / "revocations")
    assert "2 revocations and 2 erasures" in (await cli("restore", backup, "--replace", *place(server))).out
    await server.restart()
    await assert_repeated(server, leaver)


@pytest.mark.one_database
async def test_an_erasure_by_release_1_is_repeated_from_its_pseudonym(server, cli, tmp_path):
    await server.owner.publish(an_event(Actor=f"user:{ADDRESS}"))
    await cli("backup", tmp_path / "backup.zip", *place(server))
    tenant, pseudonym = (
        await server.services.ledger.tenant("default"),
        (await erase(server, ADDRESS, dry_run=True))["pseudonym"],
    )
    await server.services.ledger.change(
        tenant, lambda change: change.record_admin("person.erased", pseudonym, records=1)
    )
    await server.stop()
    await cli("restore", tmp_path / "backup.zip", "--replace", *place(server))
    await server.restart()
    assert await rows_holding(ADDRESS, server) == []


@pytest.mark.one_database
async def test_a_repeated_erasure_reaches_the_answers_kept_for_idempotency(server, cli, tmp_path):
    item, key = {"title": f"Call {ADDRESS}"}, {"Idempotency-Key": "once"}
    assert (await server.owner.post("/v1/m/sessions/work-items", json=item, headers=key)).is_success
    await cli("backup", tmp_path / "backup.zip", *place(server))
    await erase(server, ADDRESS)
    await server.stop()
    await cli("restore", tmp_path / "backup.zip", "--replace", *place(server))
    await server.restart()
    assert await rows_holding(ADDRESS, server) == []


@pytest.mark.one_database
async def test_a_folder_that_cannot_know_says_so_each_time(cli, undone, tmp_path):
    for _ in range(2):
        restored = await cli("restore", undone[0], "--replace", "--data", tmp_path / "new")
        assert "does not know what was revoked or erased" in restored.out
