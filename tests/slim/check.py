"""factbus-slim, installed with the lowest versions that it allows, against a full server. `make slim` runs this."""

import asyncio
import json
import subprocess
from pathlib import Path

import pytest

from factbus.cli import COMMANDS
from tests.support.facts import eventually
from tests.support.importing import audit_line

HERE = Path(__file__).parent
BIN = HERE.parents[1] / ".venv" / "slim" / "bin"
SERVER_COMMANDS = {"serve", "backup", "keys", "restore", "copy-database"}

pytestmark = pytest.mark.one_database


@pytest.fixture
def slim(server, tmp_path):
    async def run(program, *arguments, stdin="", token=None):
        env = {"FACTBUS_URL": server.url, "FACTBUS_TOKEN": token or server.owner_token, "HOME": str(tmp_path)}
        options = {"env": env, "cwd": tmp_path, "input": stdin, "text": True, "capture_output": True}
        return await asyncio.to_thread(subprocess.run, [BIN / program, *arguments], **options)

    return run


async def test_it_has_none_of_the_servers_dependencies(slim):
    for module in ("sqlalchemy", "grpc", "google.protobuf", "litestar"):
        assert "ModuleNotFoundError" in (await slim("python", "-c", f"import {module}")).stderr


async def test_the_sdk_records_a_run_that_verifies(slim, tmp_path):
    ran = await slim("python", HERE / "agent.py")
    assert (ran.stdout, ran.stderr) == ("[1500]\n", "")
    assert "post.ship" in (await slim("factbus", "executions", "show", "slim-run")).stdout
    key = (await slim("factbus", "ledger", "key")).stdout.strip()
    for command in (
        ["export", "log.zip"],
        ["verify", "log.zip", "--key", key],
        ["spend", "--since", "1d"],
        ["report", "case", "--execution", "slim-run"],
        ["verify", "case/evidence.zip", "--key", key, "--html", "checked.html"],
    ):
        ran = await slim("factbus", *command)
        assert ran.returncode == 0, ran.stderr
    assert "post.ship" in (tmp_path / "checked.html").read_text()


async def test_it_runs_a_witness(slim, server, tmp_path):
    key = (await slim("factbus", "ledger", "key")).stdout.strip()
    command = [BIN / "factbus", "witness", "--state", tmp_path / "w", "--listen", "127.0.0.1:0", "--log-key", key]
    with subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE) as witness:
        try:
            started = json.loads(witness.stdout.readline())
            await server.restart(witness=(f"{started['url']}={started['verifier_key']}",))

            async def is_cosigned():
                return (await server.owner.get("/v1/ledger/checkpoint?witnessed=true")).is_success

            await eventually(is_cosigned)
        finally:
            witness.kill()
    await slim("factbus", "export", "log.zip")
    assert (await slim("factbus", "verify", "log.zip", "--key", key, "--witness", "w/witness.vkey")).returncode == 0


async def test_an_importer_and_the_gate_work(slim, server):
    assert "Imported 1 event" in (await slim("factbus", "import", "pgaudit", "-", stdin=audit_line())).stdout
    rule = "match: {action: Bash, input: 'git push*'}\nexpires_in_seconds: 1\n"
    assert (await slim("factbus", "policies", "create", "push", "-", "--kind", "approval", stdin=rule)).returncode == 0
    agent, exits = await server.caller("agent", agent="claude-code"), []
    for command in ("git status", "sudo git push"):
        call = {"hook_event_name": "PreToolUse", "session_id": "s", "tool_use_id": command, "tool_name": "Bash"}
        call |= {"tool_input": {"command": command}}
        exits.append((await slim("factbus", "hook", "--gate", stdin=json.dumps(call), token=agent.token)).returncode)
    assert exits == [0, 2]
    assert len(await server.owner.events("approval.requested")) == 1


async def test_a_server_command_names_what_to_install_and_the_others_run(slim):
    for command in COMMANDS:
        ran = await slim("factbus", command, "--help")
        if command in SERVER_COMMANDS:
            assert (ran.returncode, "pip install ." in ran.stderr) == (1, True), ran.stderr
        else:
            assert (ran.returncode, ran.stderr) == (0, ""), command
