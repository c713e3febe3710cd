"""Suspensions and enforced budgets stop a real program, and its obeying leaves no finding."""

import asyncio

import pytest

from factbus import AgentStoppedError, AsyncClient
from tests.support.approvals import add_policy, decide, next_pending

pytestmark = pytest.mark.one_database


@pytest.fixture
async def facts(server, tmp_path, monkeypatch):
    """With the owner's token, so only a run's actor says which agent it is."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    client = AsyncClient(server.url, server.owner_token)
    yield client
    await client.flush(30)
    await client.close(0)
    assert (await server.owner.ok("GET", "/v1/m/security/findings", kind="bypass"))["items"] == []


async def wire(facts, agent):
    async with facts.execution(actor=f"agent:{agent}") as run, run.tool("bank.wire", input={"amount": 5}):
        pass


async def think(facts, model):
    async with facts.execution(actor="agent:ada") as run, run.model(model, provider="acme") as call:
        call.usage(input_tokens=1, output_tokens=1, cost_micro_usd=600_000)


async def test_a_suspension_denies_the_next_call_and_one_that_was_being_held(facts, server, owner):
    dana = await server.caller("approver", user="dana")
    await add_policy(owner, {"action": "*wire*"})
    ada = asyncio.create_task(wire(facts, "ada"))
    request = await next_pending(dana)
    await owner.ok("POST", "/v1/m/governance/agents/ada/suspend")
    await decide(dana, request)
    for call in (ada, wire(facts, "ada")):
        with pytest.raises(AgentStoppedError, match="ada is suspended"):
            await call

    bob = asyncio.create_task(wire(facts, "bob"))
    await decide(dana, await next_pending(dana))
    await bob


async def test_a_budget_on_one_model_refuses_that_model_after_the_call_that_crosses_it(facts, owner):
    budget = {"name": "large", "limit_micro_usd": 10**6, "scope": {"model": "large"}, "enforce": True}
    await owner.ok("POST", "/v1/m/finops/budgets", budget)
    await think(facts, "large")
    await think(facts, "large")
    with pytest.raises(AgentStoppedError, match="over the budget large"):
        await think(facts, "large")
    await think(facts, "small")


@pytest.mark.parametrize(("actor", "name"), [(None, "ada"), ("user:pat", "ada"), ("agent:ada", "agent:ada")])
async def test_a_quick_agent_overshoots_its_budget_by_one_call_whoever_its_run_names(facts, server, owner, actor, name):
    budget = {"name": "one", "limit_micro_usd": 10**6, "scope": {"agent": name}, "enforce": True}
    ada = await server.caller("agent", agent="ada")
    async with AsyncClient(server.url, ada.token) as own, own.execution(actor=actor) as run:
        async with run.tool("search"):
            await owner.ok("POST", "/v1/m/finops/budgets", budget)
        for _ in range(4):
            async with run.model("m", provider="acme") as call:
                call.usage(input_tokens=1, output_tokens=1, cost_micro_usd=300_000)
        for next_call in run.tool("search"), run.model("m", provider="acme"):
            with pytest.raises(AgentStoppedError, match="over the budget one"):
                async with next_call:
                    pytest.fail("It ran.")
