"""Miscounts that other trace viewers have shipped, and the twins that cause them."""

import asyncio
from itertools import permutations

import pytest
import sqlalchemy as sa

from factbus.features.telemetry.calls.expiry import delete_expired
from factbus.features.telemetry.calls.tables import call_reports, call_tallies
from tests.support.facts import an_event, eventually
from tests.support.otlp import (
    SONNET,
    START_NS,
    chat,
    claude_counter,
    claude_event,
    send,
    span,
    standing,
    totals,
    traces,
)

READ = "gen_ai.usage.cache_read.input_tokens"
WRITE = "gen_ai.usage.cache_creation.input_tokens"
SDK = "com.anthropic.sdk.python"
OPENLLMETRY = "opentelemetry.instrumentation.anthropic"


async def spend(caller):
    found = await totals(caller)
    return found["calls"], found["input_tokens"], found["output_tokens"]


async def in_every_order(server, *exports):
    """A new tenant's owner for each order in which the exports can arrive."""
    for order in permutations(exports):
        owner = await server.tenant(f"t{len((await server.owner.ok('GET', '/v1/tenants'))['items'])}")
        await send(owner, *order)
        yield owner


@pytest.mark.one_database
async def test_cached_input_is_counted_once_and_priced_at_its_own_rate(owner):
    for_an_hour = {WRITE: 8000, "anthropic.usage.cache_creation.ephemeral_1h_input_tokens": 8000}
    inference = {
        "openinference.span.kind": "LLM",
        "llm.token_count.prompt": 17_903,
        "llm.token_count.prompt_details.cache_read": 17_817,
    }
    await send(
        owner,
        traces(
            chat(130_213, 1, more={READ: 128_955, WRITE: 1253}),
            chat(5, 1, more={READ: 128_955, WRITE: 1253}),
            span(inference),
            chat(19, 0, more={READ: 39_000}),
            chat(10_060, 300, more={READ: 10_000}),
            chat(8020, 100, model="claude-haiku-4-5", more=for_an_hour),
        ),
    )
    samples = await standing(owner)
    assert [it["InputTokens"] for it in samples] == [130_213, 130_213, 17_903, 39_019, 10_060, 8020]
    assert [it["CostMicroUSD"] for it in samples[3:]] == [19 * 3 + 11_700, 7680, 16_520]


@pytest.mark.one_database
async def test_an_unknown_model_is_unpriced_unless_its_span_says_what_it_cost(owner):
    await send(owner, traces(chat(9, 9, model="ours-1"), chat(9, 9, model="ours-1", more={"operation.cost": 0.25})))
    assert [(it.get("Unpriced"), it["CostMicroUSD"]) for it in await standing(owner)] == [(True, 0), (None, 250_000)]


@pytest.mark.one_database
@pytest.mark.parametrize("operation", ["invoke_agent", "chat"])
async def test_a_parent_that_repeats_its_children_adds_nothing(server, operation):
    parent = chat(29_899, 4, scope="framework", more={"gen_ai.operation.name": operation})
    children = [chat(tokens, 1, parent=parent) for tokens in (3031, 4421, 10_709, 11_738)]
    async for owner in in_every_order(server, traces(parent), traces(children[0]), traces(*children[1:])):
        assert await spend(owner) == (4, 29_899, 4)


async def test_the_providers_own_span_corrects_a_miscounted_stream(server):
    miscounted, right = chat(430, 151, id="msg_1", scope=OPENLLMETRY), chat(430, 150, id="msg_1", scope=SDK)
    async for owner in in_every_order(server, traces(miscounted), traces(right)):
        assert await spend(owner) == (1, 430, 150)
        assert sum(event["Payload"]["OutputTokens"] for event in await owner.events("cost.sampled")) == 150


@pytest.mark.one_database
async def test_a_span_without_a_response_id_is_the_same_call_as_the_model_span_around_it(server):
    outer = chat(400, 20, id="msg_1", scope="framework", more={"gen_ai.agent.name": "policy_agent"})
    inner, sibling = chat(400, 20, parent=outer, more={READ: 300}), chat(400, 20, id="msg_1", scope="x", parent=outer)
    async for owner in in_every_order(server, traces(outer), traces(inner), traces(sibling)):
        [sample] = await standing(owner)
        assert (sample["AgentRef"], sample["CallRef"], sample["CacheReadTokens"]) == ("policy_agent", "msg_1", 300)


@pytest.mark.one_database
async def test_a_retry_inside_one_framework_span_is_a_call_of_its_own(server):
    outer = chat(500, 30, id="msg_2", scope="framework")
    first, second = chat(400, 20, parent=outer), chat(500, 30, parent=outer)
    async for owner in in_every_order(server, traces(outer), traces(first), traces(second)):
        assert await spend(owner) == (2, 900, 50)


@pytest.mark.one_database
async def test_calls_that_only_look_alike_are_kept_apart(owner):
    agent = span({"gen_ai.operation.name": "invoke_agent"})
    same_id_elsewhere = chat(10, 1, id="r1"), chat(10, 1, id="r1", provider="openai")
    from_ollama = chat(10, 1, id="chatcmpl-7"), chat(10, 1, id="chatcmpl-7")
    await send(owner, traces(chat(10, 1, parent=agent), chat(10, 1, parent=agent), agent))
    await send(owner, traces(*same_id_elsewhere, *from_ollama))
    assert await spend(owner) == (6, 60, 6)


async def test_twins_that_race_to_any_server_count_once(server, start_server, database_kind):
    other = (await start_server()).owner if database_kind == "postgres" else server.owner
    exports = [traces(chat(500, 80, id=f"msg_{n % 4}", scope=f"s{n}")) for n in range(24)]
    await asyncio.gather(*(send((server.owner, other)[n % 3 % 2], export) for n, export in enumerate(exports)))
    assert await spend(server.owner) == (4, 2000, 320)


async def test_a_published_sample_and_a_span_with_its_call_ref_count_once(owner):
    published = an_event(CallRef="msg_1", AgentRef="recorder", ModelRef=SONNET, Unpriced=True, CostMicroUSD=0)
    await owner.publish(published)
    await send(owner, traces(chat(1200, 300, id="msg_1"), chat(1200, 300, id="msg_2")))
    [twin] = await owner.publish(an_event(CallRef="msg_2", AgentRef="recorder"))
    [again] = await owner.publish(published)
    assert (twin["status"], again["status"]) == ("accepted", "duplicate")
    assert [(it["AgentRef"], it["CostMicroUSD"]) for it in await standing(owner)] == [("recorder", 8100)] * 2


@pytest.mark.one_database
async def test_published_twins_merge_but_a_bill_and_an_estimate_do_not(server):
    producer = await server.caller("producer")
    await producer.publish(*(an_event(CallRef="c") for _ in range(40)), an_event(CallRef="c", Provenance="billed"))
    await producer.publish(an_event(CallRef="c"))
    assert [sample.get("Provenance") for sample in await standing(server.owner)] == [None, "billed"]


@pytest.mark.one_database
async def test_a_running_total_that_is_exported_sixty_times_is_spent_once(owner):
    await send(owner, *(claude_counter("cost.usage", 2.0, at=minute, model=SONNET) for minute in range(1, 61)))
    assert [sample["CostMicroUSD"] for sample in await standing(owner)] == [2_000_000]


@pytest.mark.one_database
async def test_spend_whose_log_events_were_lost_is_entered_from_the_metrics_and_marked(owner):
    await send(
        owner,
        claude_event("api_request", model=f"{SONNET}[1m]", input_tokens=5_797_429, cost_usd=17.0),
        claude_counter("token.usage", 22_994_009.0, type="input", model=SONNET),
        claude_counter("cost.usage", 69.0, model=SONNET),
    )
    assert [(it["InputTokens"], it["CostMicroUSD"], it.get("Labels")) for it in await standing(owner)] == [
        (5_797_429, 17_000_000, None),
        (17_196_580, 52_000_000, {"counted_from": "metrics"}),
    ]


@pytest.mark.one_database
async def test_claude_codes_log_span_and_sessionless_metric_are_one_call(server):
    used = {"model": SONNET, "input_tokens": 7, "output_tokens": 3, "request_id": "req_1"}
    beta = span({**used, "session.id": "s1", "user.id": "laptop"}, name="claude_code.llm_request")
    metric = claude_counter("cost.usage", 0.5, model=SONNET, session=None)
    async for owner in in_every_order(server, claude_event("api_request", cost_usd=0.5, **used), traces(beta), metric):
        assert [(it["InputTokens"], it["CostMicroUSD"]) for it in await standing(owner)] == [(7, 500_000)]


async def test_merge_state_names_nobody_and_is_forgotten_in_time(server, clock):
    def kept(tx):
        return [tx.rows(sa.select(table)) for table in (call_reports, call_tallies)]

    laptop, store = await server.caller("producer", user="dana"), server.services.store
    exports = traces(chat(5, 5, id="msg_1")), claude_counter("commit.count", 3.0)
    await send(laptop, *exports)
    assert "dana" not in str(await store.read(kept))
    clock.advance(days=8)
    await store.write(delete_expired)
    assert list(map(len, await store.read(kept))) == [0, 1]
    await send(laptop, *exports)
    assert len(await server.owner.events(source="otel")) == 3
    clock.advance(days=91)
    await store.write(delete_expired)
    assert await store.read(kept) == [[], []]


@pytest.mark.settings(retain="1h")
async def test_erasure_and_retention_reach_merge_state_and_a_late_twin_brings_nobody_back(server, cli, clock):
    async def agents():
        twins = await server.services.store.read(lambda tx: tx.scalars(sa.select(call_reports.c.twin)))
        return {twin.sample.agent_ref for twin in twins}

    charged = chat(5, 151, id="msg_1", scope=OPENLLMETRY, more={"user.email": "dana"})
    producer = await server.caller("producer")
    await send(producer, traces(charged, chat(5, 5, more={"gen_ai.agent.name": "agent of dana"})))
    assert (await cli("erase", "dana")).code == 0
    await send(producer, traces(chat(5, 150, id="msg_1", scope=SDK)))
    assert (await agents(), await server.owner.events("cost.sampled")) == ({"support"}, [])
    clock.advance(hours=2)

    async def is_forgotten():
        return not await agents()

    await eventually(is_forgotten)


def hidden_output(input, output, library="anthropic", **fields):
    values = {
        "openinference.span.kind": "LLM",
        "llm.provider": "anthropic",
        "llm.model_name": SONNET,
        "llm.token_count.prompt": input,
        "llm.token_count.completion": output,
    }
    return span(values, scope=f"openinference.instrumentation.{library}", **fields)


async def test_a_span_with_no_id_and_no_parent_is_the_call_that_ended_with_it_and_used_as_much(server):
    streams = [chat(430, 150, id=f"msg_{n}", scope=SDK) for n in (1, 2)]
    later = hidden_output(430, 150, endTimeUnixNano=str(START_NS + 4 * 10**9))
    exports = traces(*streams), traces(hidden_output(430, 150)), traces(hidden_output(430, 150), later)
    async for owner in in_every_order(server, *exports):
        assert await spend(owner) == (3, 3 * 430, 3 * 150)


@pytest.mark.one_database
async def test_a_call_takes_one_lookalike_and_none_from_another_process(owner):
    outer = hidden_output(430, 150)
    await send(owner, traces(outer, chat(430, 150, id="msg_1", scope=SDK, parent=outer), hidden_output(430, 150)))
    await send(owner, traces(chat(430, 150, id="msg_2", scope=SDK), resource={"service.name": "billing"}))
    assert await spend(owner) == (3, 3 * 430, 3 * 150)


@pytest.mark.one_database
async def test_langchain_the_client_and_the_sdk_may_each_report_a_call_in_a_trace_of_their_own(server):
    langchain = traces(*(hidden_output(430, 150, "langchain") for _ in range(2)))
    client = traces(*(hidden_output(430, 150) for _ in range(2)))
    async for owner in in_every_order(server, langchain, client, traces(chat(430, 150, id="msg_1", scope=SDK))):
        assert await spend(owner) == (2, 2 * 430, 2 * 150)


@pytest.mark.one_database
async def test_counting_tokens_is_no_model_call(owner):
    await send(owner, traces(hidden_output(None, None, name="messages.count_tokens")))
    assert await standing(owner) == []


@pytest.mark.one_database
async def test_reports_that_end_on_either_side_of_a_ten_second_boundary_count_once(server):
    boundary = START_NS + 9 * 10**9
    before = chat(430, 150, id="msg_1", scope=SDK, endTimeUnixNano=str(boundary - 10**6))
    after, later = (hidden_output(430, 150, endTimeUnixNano=str(boundary + ns)) for ns in (10**6, 5 * 10**9))
    async for owner in in_every_order(server, traces(before), traces(after), traces(later)):
        assert await spend(owner) == (2, 2 * 430, 2 * 150)
