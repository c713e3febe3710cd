"""`factbus hook` against a real server."""

import asyncio
import json
import shutil
import socket
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import pytest

from factbus import AsyncClient
from factbus.events.masking import scrub_id
from factbus.features.coding_agents.cli import hook
from tests.support.cli import run_cli
from tests.support.facts import eventually

pytestmark = pytest.mark.one_database

SECRET = "sk-ant-api03-notreal0000notreal0000"


async def counts(owner):
    return {each["resource"]: each["count"] for each in (await owner.ok("GET", "/v1/m/accessgraph/edges"))["items"]}


def hook_input(path, **fields):
    call = {"hook_event_name": "PostToolUse", "session_id": "s", "tool_name": "Read", "tool_use_id": path}
    return json.dumps(call | {"tool_input": {"file_path": path}, "tool_response": SECRET} | fields)


@pytest.fixture(autouse=True)
def _own_spool(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


async def test_calls_wait_in_a_clean_spool_while_the_server_is_away(server, cli, tmp_path):
    await server.stop()
    for path in ("/a", "/a", f"/{SECRET}"):
        ran = await cli("hook", stdin=hook_input(path))
        assert (ran.code, ran.out) == (0, "")
    spooled = b"".join(file.read_bytes() for file in (tmp_path / "state").rglob("*.db*"))
    assert (b"edge.observed" in spooled, SECRET.encode() in spooled) == (True, False)

    await server.restart()
    await cli("hook", stdin=hook_input("/b"))
    await eventually(lambda: has(server, {"/a": 1, "/b": 1, scrub_id(f"/{SECRET}"): 1}))


async def has(server, expected):
    return await counts(server.owner) == expected


@pytest.mark.parametrize("given", [b"", b"\xff{", b"[1]", b"[" * 100_000, hook_input("/a", session_id=7)], ids=len)
async def test_no_input_breaks_the_agent(cli, given):
    ran = await cli("hook", "--unknown", stdin=given)
    assert (ran.code, ran.out, "Unexpected" in ran.err) == (0, "", False)


def test_a_server_that_never_answers_does_not_hold_the_agent(monkeypatch):
    monkeypatch.setattr(hook, "SEND_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        reach = {"FACTBUS_URL": f"http://127.0.0.1:{silent.getsockname()[1]}", "FACTBUS_TOKEN": "any"}
        assert run_cli("hook", stdin=hook_input("/a"), env=reach).code == 0


async def test_the_owner_token_is_never_used(server, owner):
    near = {"FACTBUS_DATA": server.data, "FACTBUS_URL": server.url}
    ran = await asyncio.to_thread(run_cli, "hook", stdin=hook_input("/a"), env=near)
    assert (ran.code, "FACTBUS_TOKEN" in ran.err, await counts(owner)) == (0, True, {})


def test_neither_the_hook_nor_the_importers_load_the_server_or_the_command_line_parser():
    program = (
        "import sys, factbus.features.coding_agents.cli.hook, factbus.connectors.importers.follow; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert not {"cyclopts", "rich", "sqlalchemy", "litestar", "grpc", "yaml"} & set(loaded.split())


async def test_the_next_hook_sends_what_waited_under_a_replaced_token(server, owner, cli):
    old = await owner.ok("POST", "/v1/tokens", {"name": "laptop", "role": "producer"})
    await owner.ok("DELETE", f"/v1/tokens/{old['id']}")
    await cli("hook", stdin=hook_input("/a"), token=old["token"])
    assert await counts(owner) == {}

    new = await owner.ok("POST", "/v1/tokens", {"name": "laptop", "role": "producer"})
    await cli("hook", stdin=hook_input("/b"), token=new["token"])
    await eventually(lambda: has(server, {"/a": 1, "/b": 1}))


@pytest.mark.parametrize("folder", ["hook", "spools"])
async def test_a_spool_that_release_1_left_is_taken_over_once_its_token_has_expired(
    server, owner, cli, clock, tmp_path, folder
):
    old = await owner.ok("POST", "/v1/tokens", {"name": "old", "role": "producer", "expires_in_seconds": 3600})
    new = await owner.ok("POST", "/v1/tokens", {"name": "new", "role": "producer"})
    left = tmp_path / "state/factbus" / folder / f"{sha256(old['token'].encode()).hexdigest()[:16]}.db"
    left.parent.mkdir(parents=True)
    shutil.copy(Path(__file__).parents[2] / "releases/1/spool.db", left)

    async def run_with_new_token():
        if folder == "hook":
            await cli("hook", stdin="", token=new["token"])
        else:
            await AsyncClient(server.url, new["token"]).close(timeout=30)
        return [event["ID"] for event in await owner.events("cost.sampled")]

    assert await run_with_new_token() == []  # the old token may still be another service's
    clock.advance(hours=2)
    assert await eventually(run_with_new_token) == ["pinned-6"]
