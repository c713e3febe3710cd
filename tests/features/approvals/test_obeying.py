"""The SDK holds and denies as the server's rules say, and its evidence says what was decided."""

import asyncio
from decimal import Decimal
from pathlib import Path

import pytest

from factbus import AgentStoppedError, AsyncClient, Client, ToolDeniedError, digest
from tests.support.approvals import add_policy, decide, next_pending

pytestmark = pytest.mark.one_database

LARGE = {"action": "*wire*", "arguments": {"amount": {"above": 1000}}}


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
async def facts(server, agent):
    client = AsyncClient(server.url, agent.token)
    yield client
    await client.close(0)


async def wire(facts, input, **options):
    async with facts.execution(actor="agent:payer") as run, run.tool("bank.wire", input=input, **options) as call:
        return call


async def decisions(facts, owner):
    await facts.flush(30)
    said = [event["Payload"] for event in await owner.events("policy.decided")]
    return [(it["authorization"]["decision"], it["authorization"].get("policy_id"), it["reason_code"]) for it in said]


async def test_a_rule_holds_a_call_whatever_policy_the_caller_names(facts, owner, dana):
    id = await add_policy(owner, LARGE)
    await wire(facts, {"amount": Decimal(5)}, policy="mine")
    held = asyncio.create_task(wire(facts, {"amount": 5000}, policy="mine"))
    request = await next_pending(dana)
    assert (request["input_digest"], request["policy_ref"], held.done()) == (digest({"amount": 5000}), id, False)
    await decide(dana, request)
    assert (await held).approval_id == request["id"]
    expected = [("allow", "mine", "no_rule_matched"), ("require_approval", id, "approval_required")]
    assert await decisions(facts, owner) == expected


async def test_a_denied_call_never_runs_nor_does_one_whose_arguments_cannot_be_told(facts, owner):
    id = await add_policy(owner, {"arguments": {"file": "/etc/*"}}, effect="deny")
    await wire(facts, {"file": Path("/srv/x")})
    for input in {"file": Path("/etc/x")}, {"file": b"/srv"}, {"file": object()}, None, "text":
        with pytest.raises(ToolDeniedError, match="The policy rule denies"):
            await wire(facts, input, approval=True)
    assert await decisions(facts, owner) == [("deny", id, "policy_denied")] * 5
    assert len(await owner.events("tool.attempted")) == 1


async def test_a_new_rule_stops_a_retry_and_a_call_that_was_waiting(facts, owner, dana):
    async with facts.execution() as run:
        async with run.tool("bank.wire", input={"amount": 5000}) as first:
            first.fail("busy")
        held = asyncio.create_task(wire(facts, {"amount": 5000}, approval=True))
        request = await next_pending(dana)
        await add_policy(owner, LARGE, effect="deny")
        with pytest.raises(ToolDeniedError):
            async with run.tool("bank.wire", input={"amount": 5000}, retry_of=first):
                pytest.fail("It ran.")
    await decide(dana, request)
    with pytest.raises(ToolDeniedError):
        await held


async def test_a_stricter_rule_on_arguments_voids_the_approval_of_a_call_that_was_waiting(facts, owner, dana):
    await add_policy(owner, {"action": "*wire*"})
    held = asyncio.create_task(wire(facts, {"amount": 5000}))
    request = await next_pending(dana)
    await add_policy(owner, LARGE, required_approvals=2)
    await decide(dana, request)
    with pytest.raises(ToolDeniedError) as denied:
        await held
    assert denied.value.reason_code == "approval_outdated"


async def test_a_call_with_the_same_key_does_not_share_an_approval_that_is_in_use(facts, owner, dana):
    await add_policy(owner, LARGE)
    async with facts.execution() as run:

        async def pay(meanwhile=None):
            async with run.tool("bank.wire", input={"amount": 5000}, idempotency_key="INV-7") as call:
                return [call.approval_id, *(await meanwhile() if meanwhile else [])]

        paying = asyncio.create_task(pay(meanwhile=pay))
        for _ in range(2):
            await decide(dana, await next_pending(dana))
        assert len(set(await paying)) == 2
    await facts.flush(30)
    assert await owner.events("finding.reported") == []


async def test_a_rule_sees_the_arguments_that_a_decorated_function_collects(facts, owner):
    await add_policy(owner, LARGE, effect="deny")

    @facts.tool()
    async def wire_any(to, **details):
        return to

    assert await wire_any("DE02", amount=5) == "DE02"
    with pytest.raises(ToolDeniedError):
        await wire_any("DE02", amount=5000)


@pytest.mark.parametrize("kind", [Client, AsyncClient])
async def test_the_decorator_holds_either_kind_of_function_with_either_client(server, owner, agent, dana, kind):
    await add_policy(owner, LARGE)
    facts = kind(server.url, agent.token)

    @facts.tool()
    def wire_now(amount):
        return amount

    @facts.tool()
    async def wire_soon(amount):
        return amount

    for calling in asyncio.to_thread(wire_now, 5000), wire_soon(5000):
        held = asyncio.create_task(calling)
        await decide(dana, await next_pending(dana))
        assert await held == 5000
    await (facts.close() if kind is AsyncClient else asyncio.to_thread(facts.close))


async def test_with_the_server_away_a_new_process_obeys_the_last_rules(server, owner, agent, facts):
    await add_policy(owner, LARGE, effect="deny")
    await wire(facts, {"amount": 5})
    url = server.url
    await server.stop()
    later = AsyncClient(url, agent.token)
    await wire(later, {"amount": 5})
    with pytest.raises(ToolDeniedError):
        await wire(later, {"amount": 5000})
    await later.close(0)


async def test_with_no_rules_ever_fetched_the_call_goes_on_unchecked(server, agent, facts, start_server):
    await server.stop()
    await wire(facts, {"amount": 5000}, policy="wires")
    await facts.close(0)
    back = await start_server()
    async with AsyncClient(back.url, agent.token) as later:
        assert await decisions(later, back.owner) == [("unchecked", None, "rules_unknown")]


async def test_a_revoked_token_stops_tools_and_models_even_once_the_server_is_away(server, owner, agent, facts):
    await wire(facts, {})
    [token] = [it for it in (await owner.ok("GET", "/v1/tokens"))["items"] if it["agent"] == "deployer"]
    await owner.delete(f"/v1/tokens/{token['id']}")
    with pytest.raises(AgentStoppedError) as stopped:
        await wire(facts, {})
    assert stopped.value.reason_code == "token_refused"
    await server.stop()
    with pytest.raises(AgentStoppedError):
        async with facts.execution() as run, run.model("m", provider="p"):
            pytest.fail("It ran.")


async def test_a_policy_is_tried_on_one_call_and_on_past_ones(cli, facts, owner, tmp_path):
    (file := tmp_path / "wires.yaml").write_text("match: {action: '*wire*', arguments: {amount: {above: 1000}}}")
    await add_policy(owner, {"action": "Bash", "input": "git push*--force*"}, effect="deny")
    for policy, action, input, decision in (
        (file, "bank.wire", '{"amount": 5000}', "hold"),
        (file, "bank.wire", '{"amount": 5}', "allow"),
        ("rule", "Bash", "git push -f", "deny"),
    ):
        ran = await cli("policies", "try", policy, "--action", action, "--input", input, "--json")
        assert ran.json["decision"] == decision
    await wire(facts, {"amount": 5})
    await wire(facts, {"amount": 6})
    await facts.flush(30)
    [past] = (await cli("policies", "try", file, "--since", "2020-01-01", "--json")).json
    assert (past["action"], past["agent"], past["calls"], past["depends_on"]) == ("bank.wire", "payer", 2, "input")
    assert (await cli("policies", "try", "rule", "--since", "2020-01-01", "--json")).json == []
    assert "--action" in (await cli("policies", "try", file)).err
