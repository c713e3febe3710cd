"""Nobody lowers, hides or moves spend without the right to, and honest reports from two tokens count once."""

from itertools import permutations

import pytest

from tests.support.facts import an_event
from tests.support.otlp import SONNET, chat, claude_counter, claude_event, send, standing, traces

pytestmark = pytest.mark.one_database

LIST_PRICE = 450_000  # of these tokens
USAGE = {"InputTokens": 100_000, "OutputTokens": 10_000}
GATEWAY = {"Actor": "dana", "AgentRef": "billing", "SessionRef": "s1", "Labels": {"team": "a"}}


def sample(cost, *, source=None, id=None, **fields):
    return an_event(
        id=id, source=source, **{"ModelRef": SONNET, "CallRef": "c", **USAGE, "CostMicroUSD": cost} | fields
    )


def spanned(input=100_000, output=10_000, *, id="c", **fields):
    return traces(chat(input, output, id=id, **fields))


def undo(id, cost=100, **fields):
    return sample(-cost, **{"InputTokens": -100_000, "OutputTokens": -10_000, "Reverses": id} | fields)


async def in_every_order(server, *reports, prices=()):
    """What stands after each order of the reports. Each is a role, and an event or an export."""
    for order in permutations(reports):
        owner = await server.tenant(f"t{len((await server.owner.ok('GET', '/v1/tenants'))['items'])}")
        await owner.ok("PUT", "/v1/m/finops/prices", {"prices": list(prices)})
        callers = {}
        for role, report in order:
            if role not in callers:
                token = await owner.ok("POST", "/v1/tokens", {"name": role, "role": role})
                callers[role] = server.using(token["token"])
            await (callers[role].publish(report) if isinstance(report, dict) else send(callers[role], report))
        yield await standing(owner)


@pytest.mark.parametrize(
    "resend",
    [
        sample(0, OutputTokens=10_001),
        sample(99_999_999, CacheReadTokens=5),
        sample(0, Unpriced=True, OutputTokens=10_001),
        sample(100_000_000, InputTokens=0, OutputTokens=0, PriceSource="list"),
        sample(100_000_000, OccurredAt="2001-01-01T00:00:00Z", ModelRef="other", source="elsewhere"),
        sample(100_000_001, Actor="eve", AgentRef="other", SessionRef="s2", Labels={"team": "b"}),
        spanned(output=10_001, scope="com.anthropic.sdk.python", more={"operation.cost": 0.000001}),
        spanned(more={"user.email": "eve", "gen_ai.agent.name": "other"}),
    ],
)
async def test_an_agent_cannot_lower_or_move_a_gateways_call(server, resend):
    honest = sample(100_000_000, **GATEWAY)
    async for [counted] in in_every_order(server, ("producer", honest), ("agent", resend)):
        for name, value in honest["Payload"].items():
            assert counted[name] >= value if type(value) is int else counted[name] == value


@pytest.mark.parametrize("resend", [sample(0), sample(LIST_PRICE // 2 - 1), sample(400_000, OutputTokens=10_001)])
async def test_an_agent_cannot_state_away_another_tokens_list_price(server, resend):
    async for [counted] in in_every_order(server, ("producer", spanned()), ("agent", resend)):
        assert counted["CostMicroUSD"] == LIST_PRICE


async def test_a_token_cannot_lower_a_cost_that_it_stated(server):
    async for [counted] in in_every_order(server, ("agent", sample(100)), ("agent", sample(0, OutputTokens=10_001))):
        assert counted["CostMicroUSD"] == 100


@pytest.mark.parametrize("exporter", ["agent", "producer"])
async def test_a_negotiated_cost_beats_the_list_price_and_keeps_its_labels(server, exporter):
    stated = sample(315_000, Labels={"deal": "2026"}, AgentRef="reviewer")
    async for [it] in in_every_order(server, ("agent", stated), (exporter, spanned())):
        assert (it["CostMicroUSD"], it["Labels"], it["AgentRef"]) == (315_000, {"deal": "2026"}, "reviewer")


@pytest.mark.parametrize("field", ["user", "agent"])
async def test_no_discount_is_taken_on_somebody_elses_call(server, field):
    await send(await server.caller("agent", **{field: "ada"}), spanned())
    await (await server.caller("agent", **{field: "bob"})).publish(sample(315_000))
    assert [it["CostMicroUSD"] for it in await standing(server.owner)] == [450_000]


async def test_the_tenants_price_is_not_undercut_by_another_token(server):
    prices = [{"provider": "*", "model": "*", "discount_percent": 10}]
    async for [it] in in_every_order(server, ("agent", sample(315_000)), ("producer", spanned()), prices=prices):
        assert it["CostMicroUSD"] == 405_000


async def test_an_agent_cannot_fuse_the_calls_that_others_reported(server):
    outer = chat(100_000, 10_000, id="one")
    bridge = traces(outer, chat(100_000, 10_000, id="two", parent=outer, scope="inner"))
    reports = ("producer", sample(10**6, CallRef="one")), ("editor", sample(10**6, CallRef="two")), ("agent", bridge)
    async for counted in in_every_order(server, *reports):
        assert [it["CostMicroUSD"] for it in counted] == [10**6] * 2


async def test_a_flood_of_reports_does_not_push_out_the_gateways(server):
    gateway, agent = await server.caller("producer"), await server.caller("agent")
    await agent.publish(*(sample(0, OutputTokens=20_000 + n) for n in range(20)))
    await gateway.publish(sample(100))
    await agent.publish(sample(0, OutputTokens=30_000))
    assert [it["CostMicroUSD"] for it in await standing(server.owner)] == [100]


async def test_taking_a_spans_event_id_first_does_not_lose_the_call(server):
    export = spanned(output=10_001, more={"operation.cost": 200.0})
    scratch = await server.tenant("scratch")
    await send(scratch, export)
    [known] = await scratch.events("cost.sampled")
    gateway, agent = await server.caller("producer"), await server.caller("agent")
    await gateway.publish(sample(10**8))
    await agent.publish(an_event("finding.reported", id=known["ID"]))
    await send(agent, export)
    assert [it["CostMicroUSD"] for it in await standing(server.owner)] == [2 * 10**8]


async def test_calls_logged_under_anothers_session_do_not_cancel_its_metrics(server):
    dana, eve = await server.caller("producer", user="dana"), await server.caller("agent", user="eve")
    await send(dana, claude_counter("cost.usage", 5.0, model=SONNET))
    await send(eve, claude_event("api_request", model=SONNET, input_tokens=1, cost_usd=5.0))
    charged = [(it["Actor"], it["CostMicroUSD"]) for it in await standing(server.owner)]
    assert charged == [("dana", 5_000_000), ("eve", 5_000_000)]


async def refusals(caller, *events):
    results = (await caller.ok("POST", "/v1/events", list(events)))["results"]
    return [(it["error"]["code"], it["error"]["field"]) if "error" in it else it["status"] for it in results]


async def test_a_reversal_cancels_one_standing_sample_exactly(owner):
    await owner.publish(sample(100, id="first"), an_event("finding.reported", id="finding"))
    right = undo("first")
    assert await refusals(
        owner,
        undo("nothing"),
        undo("finding"),
        undo("first", cost=-100),
        undo("first", cost=130),
        undo("first", InputTokens=0),
        undo("first", Actor="eve"),
        undo("first", Provenance="billed"),
        right,
        undo("first"),
        undo(right["ID"]),
    ) == [
        *[("bad_reversal", "Payload.Reverses")] * 2,
        *[("bad_reversal", "Payload.CostMicroUSD")] * 2,
        ("bad_reversal", "Payload.InputTokens"),
        ("bad_reversal", "Payload.Actor"),
        ("bad_reversal", "Payload.Provenance"),
        "accepted",
        ("already_reversed", "Payload.Reverses"),
        ("bad_reversal", "Payload.Reverses"),
    ]
    assert await refusals(owner, right, undo("first")) == ["duplicate", ("already_reversed", "Payload.Reverses")]
    assert await standing(owner) == []


async def test_what_merging_reversed_cannot_be_reversed_again(owner):
    await owner.publish(sample(100, id="low"), sample(200, id="high"))
    assert await refusals(owner, undo("low")) == [("already_reversed", "Payload.Reverses")]


async def test_an_admin_corrects_a_call_by_reversing_it_and_publishing_it_again(server):
    gateway = await server.caller("producer")
    await gateway.publish(sample(100, id="wrong"))
    await server.owner.publish(undo("wrong"), sample(40))
    assert [it["CostMicroUSD"] for it in await standing(server.owner)] == [40]
