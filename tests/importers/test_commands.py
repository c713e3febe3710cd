"""`factbus import` and `factbus hook` against a real server."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from factbus.events.masking import scrub_id
from factbus.features.agents.cli import hook
from tests.support.cli import run_cli
from tests.support.facts import eventually
from tests.support.importing import audit_line
from tests.support.manual import manual_page

pytestmark = pytest.mark.one_database

SECRET = "sk-ant-api03-notreal0000notreal0000"


async def counts(owner):
    return {each["resource"]: each["count"] for each in (await owner.ok("GET", "/v1/m/accessgraph/edges"))["items"]}


def hook_input(path, **fields):
    call = {"hook_event_name": "PostToolUse", "session_id": "s", "tool_name": "Read", "tool_use_id": path}
    return json.dumps(call | {"tool_input": {"file_path": path}, "tool_response": SECRET} | fields)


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


class TestHook:
    @pytest.fixture(autouse=True)
    def _own_spool(self, tmp_path, monkeypatch):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))

    async def test_calls_wait_in_a_clean_spool_while_the_server_is_away(self, server, cli, tmp_path):
        await server.stop()
        for path in ("/a", "/a", f"/{SECRET}"):
            ran = await cli("hook", stdin=hook_input(path))
            assert (ran.code, ran.out) == (0, "")
        spooled = b"".join(file.read_bytes() for file in (tmp_path / "state").rglob("*.db*"))
        assert (b"edge.observed" in spooled, SECRET.encode() in spooled) == (True, False)

        await server.restart()
        await cli("hook", stdin=hook_input("/b"))
        await eventually(lambda: self.has(server, {"/a": 1, "/b": 1, scrub_id(f"/{SECRET}"): 1}))

    async def has(self, server, expected):
        return await counts(server.owner) == expected

    @pytest.mark.parametrize("given", [b"", b"\xff{", b"[1]", b"[" * 100_000, hook_input("/a", session_id=7)], ids=len)
    async def test_no_input_breaks_the_agent(self, cli, given):
        ran = await cli("hook", "--unknown", stdin=given)
        assert (ran.code, ran.out, "Unexpected" in ran.err) == (0, "", False)

    def test_a_server_that_never_answers_does_not_hold_the_agent(self, monkeypatch):
        monkeypatch.setattr(hook, "SEND_SECONDS", 0.1)
        with socket.create_server(("127.0.0.1", 0)) as silent:
            reach = {"FACTBUS_URL": f"http://127.0.0.1:{silent.getsockname()[1]}", "FACTBUS_TOKEN": "any"}
            assert run_cli("hook", stdin=hook_input("/a"), env=reach).code == 0

    async def test_the_owner_token_is_never_used(self, server, owner):
        near = {"FACTBUS_DATA": server.data, "FACTBUS_URL": server.url}
        ran = await asyncio.to_thread(run_cli, "hook", stdin=hook_input("/a"), env=near)
        assert (ran.code, "FACTBUS_TOKEN" in ran.err, await counts(owner)) == (0, True, {})

    def test_neither_the_hook_nor_the_importers_load_the_server_or_the_command_line_parser(self):
        program = (
            "import sys, factbus.features.agents.cli.hook, factbus.connectors.importers.follow; print(*sys.modules)"
        )
        loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
        assert not {"cyclopts", "rich", "sqlalchemy", "litestar", "grpc", "yaml"} & set(loaded.split())
