"""An agent's name comes from the nearest span above the call that has one, whenever that arrives."""

import pytest
import sqlalchemy as sa

from factbus.features.telemetry.calls.tables import span_links, waiting_edges
from factbus.ledger.queries import scan
from tests.features.telemetry.test_counting import in_every_order
from tests.support.facts import eventually
from tests.support.otlp import chat, send, span, standing, traces


def agent(name, **fields):
    return span({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}, **fields)


def tool(**fields):
    return span({"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "lookup"}, **fields)


async def origins(owner):
    return [event["Payload"]["OriginRef"] for event in await owner.events("edge.observed")]


async def test_calls_and_tools_take_the_nearest_name_in_any_order(server):
    outer = agent("triage")
    inner = agent("refunds", parent=outer)
    turn = span({}, parent=inner)
    calls = traces(chat(10, 1, parent=turn), chat(20, 1, parent=outer), tool(parent=turn))
    async for owner in in_every_order(server, calls, traces(turn), traces(inner, outer)):
        await send(owner, calls, traces(inner, outer))
        assert {it["InputTokens"]: it["AgentRef"] for it in await standing(owner)} == {10: "refunds", 20: "triage"}
        assert await origins(owner) == ["refunds"]


@pytest.mark.one_database
async def test_evidence_names_the_agent_whose_span_has_arrived(server, owner):
    above, tenant = agent("triage"), await server.services.ledger.tenant("default")
    await send(owner, traces(chat(10, 1, parent=above), tool(parent=above), above))
    records, _ = await server.services.store.read(lambda tx: scan(tx, tenant, 1, 99, limit=99))
    assert [it.header.actor.id for it in records if it.source == "otel"] == ["triage"] * 4


@pytest.mark.one_database
async def test_another_tokens_span_names_nothing(server):
    above = agent("someone-else")
    await send(await server.caller("producer"), traces(chat(10, 1, parent=above)))
    await send(await server.caller("agent"), traces(above))
    assert [it["AgentRef"] for it in await standing(server.owner)] == ["support"]


async def test_an_edge_waits_for_the_root_of_its_trace_or_ten_minutes(owner, clock):
    root = span({})
    await send(owner, traces(tool(parent=root), tool(parent=span({}))))
    assert await origins(owner) == []
    await send(owner, traces(root))
    assert await origins(owner) == ["support"]

    async def is_recorded():
        clock.advance(minutes=11)
        return await origins(owner) == ["support"] * 2

    await eventually(is_recorded)


async def test_erasure_reaches_the_spans_and_edges_that_wait(server, owner, cli):
    await send(owner, traces(agent("Émile's helper"), tool(parent=span({})), resource={"service.name": "émile"}))
    assert (await cli("erase", "émile")).code == 0
    left = await server.services.store.read(lambda tx: [tx.rows(sa.select(it)) for it in (span_links, waiting_edges)])
    assert ([row.agent for row in left[0]], left[1]) == ([None], [])


@pytest.mark.one_database
async def test_a_trace_that_is_a_loop_still_counts(owner):
    one = span({}, spanId="1" * 16, parentSpanId="2" * 16)
    await send(owner, traces(one, span({}, spanId="2" * 16, parent=one), chat(10, 1, parent=one)))
    assert [it["AgentRef"] for it in await standing(owner)] == ["support"]
