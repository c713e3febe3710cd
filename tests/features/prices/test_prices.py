"""A tenant's own prices, and what a token adds to the costs that it reports."""

import asyncio

import pytest

from factbus import AsyncClient
from tests.support.facts import an_event
from tests.support.otlp import SONNET, chat, claude_counter, claude_event, send, standing, traces

PATH = "/v1/m/finops/prices"
DISCOUNT = {"provider": "anthropic", "model": "claude-*", "discount_percent": 20}
OURS = {"provider": "*", "model": "ours-*", "input_usd": 1, "output_usd": 2, "cache_read_usd": 0.5}


async def put(owner, *prices):
    await owner.ok("PUT", PATH, {"prices": list(prices)})


async def costs(owner):
    return [None if it.get("Unpriced") else it["CostMicroUSD"] for it in await standing(owner)]


async def reprice(owner, **fields):
    return await owner.ok("POST", f"{PATH}/reprice", {"since": "2026-01-01T00:00:00Z"} | fields)


async def test_prices_replace_list_and_unknown_prices_but_no_stated_cost(owner):
    await put(owner, DISCOUNT, OURS)
    cached = {"gen_ai.usage.cache_read.input_tokens": 200}
    stated = chat(1200, 300, more={"operation.cost": 0.007})
    await send(owner, traces(chat(1200, 300), chat(1200, 300, model="Ours-1", more=cached), stated))
    await send(owner, traces(chat(9, 9, model="theirs"), chat(model="ours-1")))
    await owner.publish(
        an_event(ModelRef=SONNET),
        an_event(ModelRef="ours-1", CostMicroUSD=0, Unpriced=True),
        an_event(ModelRef="ours-1", CostMicroUSD=0, Unpriced=True, AudioInputTokens=5),
    )
    assert await costs(owner) == [6480, 1700, 7000, None, None, 8100, 1800, None]
    assert await owner.ok("GET", PATH) == {"prices": [DISCOUNT, OURS]}


@pytest.mark.one_database
async def test_the_most_specific_price_that_has_begun_wins(owner):
    exact = DISCOUNT | {"model": SONNET}
    later = [exact | {"discount_percent": 50, "since": "2026-08-01"}, exact | {"since": "2027-01-01T00:00:00Z"}]
    await put(owner, *later, exact | {"discount_percent": 10}, DISCOUNT | {"since": "2026-08-20"})
    await send(owner, traces(chat(1200, 300)))
    assert await costs(owner) == [4050]


@pytest.mark.one_database
async def test_sdk_calls_take_the_tenants_price_and_the_tokens_user_and_labels(server, tmp_path):
    await put(server.owner, DISCOUNT)
    wanted = {"name": "bot", "role": "agent", "user": "dana", "labels": {"team": "search"}}
    token = (await server.owner.ok("POST", "/v1/tokens", wanted))["token"]
    async with AsyncClient(server.url, token, spool=tmp_path / "spool.db") as facts:
        async with facts.execution(actor="agent:bot") as run:
            for cost in (None, 7000):
                async with run.model(SONNET, provider="anthropic") as call:
                    call.usage(
                        input_tokens=1200, output_tokens=300, cost_micro_usd=cost, labels={"team": "x", "a": "b"}
                    )
        await facts.flush()
    await send(server.using(token), traces(chat(1200, 300)))
    assert [(it["CostMicroUSD"], it["Actor"], it["Labels"]) for it in await standing(server.owner)] == [
        (6480, "dana", {"team": "search", "a": "b"}),
        (7000, "dana", {"team": "search", "a": "b"}),
        (6480, "dana", {"team": "search"}),
    ]


@pytest.mark.one_database
async def test_a_resend_after_the_prices_changed_is_a_duplicate(owner):
    listed = an_event(ModelRef=SONNET, PriceSource="list")
    await owner.publish(listed)
    await put(owner, DISCOUNT)
    assert [it["status"] for it in await owner.publish(listed)] == ["duplicate"]


@pytest.mark.one_database
async def test_claude_codes_logs_and_metrics_count_once_at_a_discount(owner):
    await send(owner, claude_counter("cost.usage", 3.0, model=SONNET))
    await put(owner, DISCOUNT)
    await reprice(owner)
    await send(owner, claude_event("api_request", model=SONNET, input_tokens=1, cost_usd=2.0))
    assert await costs(owner) == [1_600_000, 800_000]


async def test_repricing_changes_a_period_once_and_can_be_undone(owner):
    await send(owner, traces(chat(1200, 300, id="msg_1"), chat(1200, 300, model="ours-1")))
    await owner.publish(
        an_event(ModelRef=SONNET), an_event(ModelRef=SONNET, PriceSource="list", OccurredAt="2025-01-01T00:00:00Z")
    )
    await put(owner, DISCOUNT, OURS)
    change = {"repriced": 2, "before_micro_usd": 8100, "after_micro_usd": 8280, "unreadable": 0}
    assert (await reprice(owner, dry_run=True), await costs(owner)) == (change, [8100, None, 8100, 8100])
    assert sum(it["repriced"] for it in await asyncio.gather(reprice(owner), reprice(owner))) == 2
    await send(owner, traces(chat(1200, 300, id="msg_1", scope="late")))
    assert await costs(owner) == [8100, 8100, 6480, 1800]
    await put(owner)
    await reprice(owner)
    assert await costs(owner) == [8100, 8100, 8100, None]
    actions = [event["Payload"]["action"] for event in await owner.events("admin.recorded")]
    assert (actions.count("prices.replaced"), actions.count("prices.applied")) == (2, 3)


@pytest.mark.one_database
async def test_an_agent_sets_no_price_and_an_editor_reprices_nothing(server):
    agent, editor = await server.caller("agent"), await server.caller("editor")
    assert (await agent.put(PATH, json={"prices": []})).status_code == 403
    assert (await editor.post(f"{PATH}/reprice", json={"since": "2026-01-01T00:00:00Z"})).status_code == 403


@pytest.mark.one_database
async def test_the_commands_import_list_and_reprice(owner, cli, tmp_path):
    await send(owner, traces(chat(1200, 300)))
    (file := tmp_path / "prices.csv").write_text("provider,model,discount_percent\nanthropic,claude-*,20\n")
    assert "Saved 1 price." in (await cli("prices", "import", str(file))).out
    file.write_text((await cli("prices", "list", "--csv")).out)
    assert (await cli("prices", "import", str(file), "--json")).json == {"prices": [DISCOUNT]}
    assert (await cli("prices", "reprice", "--since", "2026-08")).out == "Repriced 1 sample, from $0.0081 to $0.0065.\n"
