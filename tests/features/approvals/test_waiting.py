"""The SDK and the commands wait for a person, and go on only with a yes."""

import asyncio

import pytest

from factbus import AsyncClient, Client
from factbus.features.approvals.client import ApprovalDeniedError
from tests.support.approvals import ask, decide, next_pending, read

pytestmark = pytest.mark.one_database


@pytest.fixture
async def facts(server, agent, tmp_path):
    async with AsyncClient(server.url, agent.token, spool=tmp_path / "spool.db") as client:
        yield client


async def refund(facts, ran, **options):
    async with (
        facts.execution(actor="agent:refunds", id="run-1") as run,
        run.tool("refund", input={"eur": 90}, approval=True, **options) as call,
    ):
        ran.append(True)
        call.confirm(system="bank", id="R-1")


async def test_a_tool_waits_through_a_restart_and_its_timeline_names_who_approved(server, facts, dana, cli):
    ran = []
    tool = asyncio.create_task(refund(facts, ran))
    approval = await next_pending(dana)
    assert (approval["preview"], ran) == ("eur: 90", [])
    await server.restart()
    await decide(dana := server.using(dana.token), approval)
    await tool
    assert ran
    assert (await read(dana, approval))["consumed_at"]
    await facts.flush()
    timeline = await server.owner.ok("GET", "/v1/executions/run-1")
    [attempt] = timeline["operations"][0]["attempts"]
    assert (attempt["authorized"], attempt["approval"]["claimed"], timeline["gaps"]) == (True, False, [])
    assert "approve by dana" in (await cli("executions", "show", "run-1")).out


async def test_a_refusal_raises_with_its_note_and_the_tool_never_runs(facts, dana):
    tool = asyncio.create_task(refund(facts, ran := []))
    await decide(dana, await next_pending(dana), "reject", note="Too much")
    with pytest.raises(ApprovalDeniedError, match='dana rejected it, saying "Too much"'):
        await tool
    assert not ran


async def test_a_blocking_tool_raises_when_time_runs_out(server, agent, dana, clock, tmp_path):
    def refund():
        with (
            Client(server.url, agent.token, spool=tmp_path / "spool.db") as facts,
            facts.execution() as run,
            run.tool("refund", approval=True, approval_timeout=120),
        ):
            pytest.fail("nobody approved this")

    tool = asyncio.create_task(asyncio.to_thread(refund))
    await next_pending(dana)
    clock.advance(seconds=121)
    with pytest.raises(ApprovalDeniedError, match="nobody decided in time"):
        await tool


async def test_a_wait_that_is_abandoned_withdraws_its_request(facts, dana):
    tool = asyncio.create_task(refund(facts, []))
    approval = await next_pending(dana)
    await read(dana, approval, wait=0.1)
    tool.cancel()
    assert (await read(dana, approval, wait=20))["status"] == "canceled"


async def test_the_commands_take_a_request_from_asking_to_use(cli, agent, dana):
    asking = "request", "deploy", "service", "billing", "--preview", "one\n\x1b[2Jtwo", "--json"
    id = (await cli("approvals", *asking, token=agent.token)).json["id"]
    assert "deployer for ana" in (await cli("approvals", "list", "--status", "pending")).out
    shown = (await cli("approvals", "show", id, token=dana.token)).out
    assert "Preview\n  one\n" in shown
    assert "\x1b" not in shown
    assert "is approved" in (await cli("approvals", "approve", id, token=dana.token)).out
    assert (await cli("approvals", "wait", id, token=agent.token)).code == 0
    uses = [await cli("approvals", "consume", id, "deploy", "service", "billing", token=agent.token) for _ in range(2)]
    assert [use.code for use in uses] == [0, 1]


async def test_a_script_that_waits_fails_unless_it_is_approved(cli, agent, dana):
    for decision, code in ("approve", 0), ("reject", 1):
        waiting = asyncio.create_task(cli("approvals", "request", "deploy", "app", "x", "--wait", token=agent.token))
        await decide(dana, await next_pending(dana), decision)
        assert (await waiting).code == code
    id = (await ask(agent))["id"]
    assert "is canceled" in (await cli("approvals", "cancel", id, token=agent.token)).out
    assert (await cli("approvals", "wait", id)).code == 1
