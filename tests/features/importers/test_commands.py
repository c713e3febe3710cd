"""`factbus import` against a real server."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import pytest

from tests.support.cli import run_cli
from tests.support.facts import eventually
from tests.support.importing import audit_line
from tests.support.manual import manual_page

pytestmark = pytest.mark.one_database

SECRET = "sk-ant-api03-notreal0000notreal0000"


async def counts(owner):
    return {each["resource"]: each["count"] for each in (await owner.ok("GET", "/v1/m/accessgraph/edges"))["items"]}


async def test_every_sample_is_taken_once_and_none_of_its_secrets_is_stored(server, owner, cli, shared):
    producer, secrets = await server.caller("producer"), set()
    for kind, folder in [
        *((kind, kind) for kind in ("pgaudit", "cloudtrail", "tetragon", "mcp", "a2a")),
        ("claude-hooks", "claude-code/hooks"),
    ]:
        folder = shared / "samples" / folder
        secrets.update(json.loads((folder / "expected.json").read_text()).get("must_not_be_stored", ()))
        files = [path for path in folder.iterdir() if path.name not in ("expected.json", "SOURCE.md")]
        first, second = [await cli("import", kind, *files, "--json", token=producer.token) for _ in range(2)]
        assert (first.code, first.json["imported"] > 0, second.code, second.json["imported"]) == (0, True, 0, 0), (
            first.err
        )

    assert (await counts(owner))["public.scratch"] == 3
    stored = b"".join(path.read_bytes() for path in server.data.rglob("*") if path.is_file())
    assert [secret for secret in secrets if secret.encode() in stored] == []


async def test_an_import_ends_with_an_account_of_every_record(owner, cli):
    log = audit_line(1) + f"garbage {SECRET}\n" + audit_line(2, table="") + audit_line(3)
    ran = await cli("import", "pgaudit", "-", stdin=log)

    assert ran.out.splitlines()[0] == "Imported 2 events from 4 records in 1 file."
    assert ("1  skipped: names no table" in ran.out, "1  malformed" in ran.out, ran.code) == (True, True, 1)
    assert ("line 2" in ran.err, "--prefix" in ran.err, SECRET in ran.err) == (True, True, False)


@pytest.mark.parametrize(
    "arguments", ["nothing x", "pgaudit", "pgaudit x --timezone Mars/Olympus", "grants x --follow", "mcp x --sever y"]
)
def test_wrong_usage_is_caught_before_anything_is_read(arguments):
    assert run_cli("import", *arguments.split(), env={"FACTBUS_TOKEN": "unused"}).code == 2


async def test_an_installed_package_adds_an_importer(owner, cli, tmp_path, monkeypatch):
    (tmp_path / "doors-1.dist-info").mkdir()
    (tmp_path / "doors-1.dist-info/METADATA").write_text("Name: doors\nVersion: 1\n")
    (tmp_path / "doors-1.dist-info/entry_points.txt").write_text("[factbus.importers]\ndoors = doors:Doors\n")
    manual = manual_page("importers")
    (tmp_path / "doors.py").write_text(manual.split("```python\n")[1].split("```")[0])
    monkeypatch.syspath_prepend(tmp_path)

    ran = await cli("import", "doors", "-", stdin="2026-03-02T09:00:00Z robot-7 opened vault\nnonsense\n")
    assert (await counts(owner), "line 2" in ran.err) == ({"vault": 1}, True)


async def test_following_outlasts_the_server_and_reports_when_stopped(server, tmp_path):
    log = tmp_path / "postgresql.log"
    log.write_text(audit_line(1))
    reach = os.environ | {"FACTBUS_URL": server.url, "FACTBUS_TOKEN": server.owner_token}
    command = sys.executable, "-m", "factbus", "import", "pgaudit", log, "--follow", "--json"
    process = await asyncio.create_subprocess_exec(*command, env=reach, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    try:
        await eventually(lambda: counts(server.owner), seconds=60)
        await server.stop()
        log.write_text(audit_line(2))
        assert b"Trying again" in await process.stderr.readline()
        await server.restart()
    finally:
        process.send_signal(signal.SIGTERM)
    out, _ = await process.communicate()
    assert (process.returncode, json.loads(out)["imported"]) == (0, 2)
