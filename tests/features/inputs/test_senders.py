"""The SDK and the hook keep an input when its call or a rule says so, and lose none while the server is away."""

import asyncio
from contextlib import closing, suppress

import pytest

from factbus import AsyncClient, ToolDeniedError, digest
from factbus.api.inputs import MAX_INPUT_BYTES
from factbus.client.spool import Spool, SpoolError
from tests.features.coding_agents.test_gate import FORCE, hook_input
from tests.support.approvals import add_policy, decide, next_pending
from tests.support.facts import eventually
from tests.support.inputs import read_input

pytestmark = pytest.mark.one_database

REFUND = {"invoice": "INV-7", "amount": 4200}


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
async def token(server):
    return (await server.caller("agent", agent="billing")).token


@pytest.fixture
async def facts(server, token, tmp_path):
    client = AsyncClient(server.url, token, spool=tmp_path / "spool.db")
    yield client
    await client.close(0)


async def use(facts, name, input, **options):
    async with facts.execution() as run, run.tool(name, input=input, **options):
        pass


async def test_the_sdk_keeps_only_what_a_call_or_a_rule_asks_for(server, facts, cli, caplog):
    @facts.tool(keep_input=True)
    async def send(to): ...

    await add_policy(server.owner, {"action": "wire"}, effect="deny", keep_input=True)
    large = "x" * MAX_INPUT_BYTES
    await use(facts, "refund", {"not": "kept"})
    await use(facts, "refund", REFUND, keep_input=True)
    await use(facts, "refund", large, keep_input=True)
    await send("kim@example.test")
    with pytest.raises(ToolDeniedError):
        await use(facts, "wire", {"amount": 1})

    left = await facts.flush(30)
    assert (left.waiting, left.refused) == (0, 0)
    for kept in REFUND, {"to": "kim@example.test"}, {"amount": 1}:
        assert await read_input(server.owner, kept) == kept
    assert [await read_input(server.owner, each) for each in ({"not": "kept"}, large)] == ["not_found"] * 2
    assert "is not kept, only its digest" in caplog.text


async def test_an_input_outlasts_an_outage_and_a_power_cut(server, facts, token, tmp_path):
    await use(facts, "refund", None)
    await facts.flush(30)
    await server.stop()
    await use(facts, "refund", REFUND, keep_input=True)
    waiting = (await facts.flush(0)).waiting

    async def survives_without_its_log():
        # The write-ahead log is what a power cut can take. `cp`, as closing the file here would drop SQLite's locks.
        await facts.flush(0.01)
        await (await asyncio.create_subprocess_exec("cp", tmp_path / "spool.db", tmp_path / "after.db")).wait()
        with closing(Spool(tmp_path / "after.db")) as copy, suppress(SpoolError):
            return copy.count().waiting == waiting

    await eventually(survives_without_its_log)
    await facts.close(0)
    await server.restart()
    await AsyncClient(server.url, token, spool=tmp_path / "after.db").close(30)
    assert await read_input(server.owner, REFUND) == REFUND


async def test_the_hook_keeps_what_was_approved_and_what_it_denied_while_the_server_was_away(
    server, token, cli, tmp_path
):
    async def hook(stdin, *options):
        return await cli("hook", *options, token=token, stdin=stdin, env={"XDG_STATE_HOME": tmp_path / "state"})

    dana = await server.caller("approver", user="dana")
    await add_policy(server.owner, {"input": "git push*"}, risk_tier="medium", keep_input=True)
    await add_policy(server.owner, {"input": "rm *"}, effect="deny", keep_input=True)
    held = asyncio.create_task(hook(hook_input(FORCE), "--gate"))
    await decide(dana, approval := await next_pending(dana))
    assert (await held).code == 0
    await hook(hook_input("git status", tool_use_id="toolu_2"), "--gate")
    await server.stop()
    assert (await hook(hook_input("rm -r build", tool_use_id="toolu_3"), "--gate")).code == 2
    await server.restart()
    await hook("")

    assert f'"command": "{FORCE}"' in (await cli("executions", "input", approval["input_digest"])).out
    assert (await cli("executions", "input", digest({"command": "git status"}))).code == 1
    assert await read_input(server.owner, {"command": "rm -r build"}) == {"command": "rm -r build"}
