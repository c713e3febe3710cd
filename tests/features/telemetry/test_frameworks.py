"""Agent frameworks and model clients are each read by their own conventions."""

import json
from itertools import permutations

import pytest

from tests.support.captures import check_capture, load_capture, payloads
from tests.support.otlp import amounts, chat, send, span, standing, traces

CAPTURES = [
    "google-adk",
    "langgraph-openinference",
    "litellm",
    "openai-agents-openinference",
    "strands",
    "vercel-ai",
    "vercel-ai-legacy",
]
LANGCHAIN = "openinference.instrumentation.langchain"


@pytest.mark.parametrize("name", CAPTURES)
async def test_a_capture_gives_its_answers_in_any_order_and_sent_twice(server, shared, name):
    await check_capture(server, *load_capture(shared / "agents" / name))


async def counted(owner, *spans):
    """The input, output and cache reads of the one call that these spans report."""
    await send(owner, traces(*spans))
    [sample] = await standing(owner)
    assert not sample.get("Unpriced")
    return sample["InputTokens"], sample["OutputTokens"], amounts(sample)["cache_read_tokens"]


async def tools(owner, type="tool.completed"):
    return [it["tool"]["name"] for it in await payloads(owner, type)]


def vercel(provider, model, added, **usage):
    values = {"ai.operationId": "ai.generateText.doGenerate", "ai.model.provider": provider, "ai.model.id": model}
    counts = {f"ai.usage.{name}": count for name, count in usage.items()}
    return span(values | counts | {"ai.response.providerMetadata": json.dumps(added)}, scope="ai")


@pytest.mark.parametrize(
    ("provider", "model", "added", "right"),
    [
        (
            "anthropic.messages",
            "claude-haiku-4-5",
            {"usage": {"input_tokens": 900, "cache_read_input_tokens": 50}},
            950,
        ),
        (
            "anthropic.messages",
            "claude-haiku-4-5",
            {"usage": {"input_tokens": 850, "cache_read_input_tokens": 50}},
            900,
        ),
        ("anthropic.messages", "claude-haiku-4-5", {"cacheReadInputTokens": 50, "cacheCreationInputTokens": 7}, 957),
        ("amazon-bedrock", "amazon.nova-pro-v1:0", {"usage": {"cacheReadInputTokens": 50}}, 950),
        ("openai.chat", "gpt-4o", {"cachedPromptTokens": 50}, 900),
        ("google.generative-ai", "gemini-2.5-flash", {"usageMetadata": {"cachedContentTokenCount": 50}}, 900),
    ],
)
@pytest.mark.one_database
async def test_older_vercel_spans_have_each_providers_own_counts(owner, provider, model, added, right):
    call = vercel(provider, model, {provider: added}, promptTokens=900, completionTokens=10)
    assert await counted(owner, call) == (right, 10, 50)


@pytest.mark.one_database
async def test_a_vercel_stream_whose_counts_are_nan_is_an_unpriced_call(owner):
    call = vercel("openai.chat", "gpt-4o", {})
    call[1]["attributes"].append({"key": "ai.usage.promptTokens", "value": {"doubleValue": "NaN"}})
    await send(owner, traces(call))
    assert [it["Unpriced"] for it in await standing(owner)] == [True]


@pytest.mark.one_database
async def test_vercel_keeps_googles_thinking_in_its_metadata(owner):
    added = {"google": {"usageMetadata": {"candidatesTokenCount": 10, "thoughtsTokenCount": 300}}}
    call = vercel("google.vertex.chat", "gemini-2.5-flash", added, promptTokens=900, completionTokens=10)
    assert await counted(owner, call) == (900, 310, 0)


@pytest.mark.parametrize("input", [900, 950])
@pytest.mark.one_database
async def test_strands_on_bedrock_is_priced_as_bedrock_whether_or_not_its_input_has_the_cache(owner, input):
    more = {"gen_ai.usage.cache_read_input_tokens": 50, "gen_ai.usage.total_tokens": 960}
    model = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
    assert await counted(owner, chat(input, 10, provider="strands-agents", model=model, more=more)) == (950, 10, 50)
    [sample] = await standing(owner)
    assert (sample["ProviderRef"], sample["CostMicroUSD"]) == ("aws", 3152)


@pytest.mark.one_database
async def test_version_1_of_the_adk_counts_thinking_and_the_cache_on_the_outer_span(owner):
    more = {
        "gen_ai.usage.experimental.reasoning_tokens": 300,
        "gcp.vertex.agent.llm_response": json.dumps({"usage_metadata": {"cached_content_token_count": 50}}),
    }
    same = {"scope": "gcp.vertex.agent", "model": "gemini-2.5-flash"}
    outer = chat(900, 10, provider="gcp.vertex.agent", more=more, **same)
    assert await counted(owner, chat(900, 10, provider="gemini", parent=outer, **same), outer) == (900, 310, 50)


@pytest.mark.one_database
async def test_spans_that_stand_for_other_tools_or_for_a_handoff_are_no_tool_calls(owner):
    merged = span({"gen_ai.operation.name": "execute_tool"}, name="execute_tool (merged)", scope="gcp.vertex.agent")
    scope = "openinference.instrumentation.openai_agents"
    await send(owner, traces(merged, span({"openinference.span.kind": "TOOL"}, name="handoff to billing", scope=scope)))
    assert await tools(owner) == []


@pytest.mark.one_database
async def test_a_langchain_tool_with_agent_in_its_name_is_still_a_tool(owner):
    values = {"openinference.span.kind": "AGENT", "tool.name": "ask_agent"}
    refused = {"output.mime_type": "application/json", "output.value": json.dumps({"data": {"status": "error"}})}
    await send(owner, traces(span(values, scope=LANGCHAIN), span(values | refused, scope=LANGCHAIN)))
    assert await tools(owner) == await tools(owner, "tool.failed") == ["ask_agent"]


@pytest.mark.one_database
async def test_litellm_counts_any_kind_of_call_at_its_own_cost_and_no_answer_from_its_cache(owner):
    def call(**more):
        values = {"litellm.call_id": "c", "gen_ai.operation.name": "aimage_generation", "gen_ai.cost.total_cost": 0.04}
        return span(values | {"llm.request.type": "aimage_generation"} | more, scope="the-callers-own")

    await send(owner, traces(call(), call(**{"litellm.cache_hit": True})))
    assert [(it["CostMicroUSD"], it["PriceSource"]) for it in await standing(owner)] == [(40_000, "stated")]


@pytest.mark.one_database
async def test_a_streamed_chat_completion_of_the_openai_agents_sdk_has_its_cache_in_the_response(owner):
    response = {"id": "__fake_id__", "usage": {"input_tokens_details": {"cached_tokens": 50}}}
    more = {"output.mime_type": "application/json", "output.value": json.dumps([response])}
    calls = [chat(900, 10, more=more, scope="openinference.instrumentation.openai_agents") for _ in range(2)]
    await send(owner, traces(*calls))
    assert [it["CacheReadTokens"] for it in await standing(owner)] == [50, 50]


@pytest.mark.one_database
async def test_a_frameworks_span_without_an_id_is_the_call_that_litellm_reports_in_another_trace(owner):
    proxied = chat(900, 10, id="chatcmpl-made-up", scope="litellm", traceId="1" * 32)
    assert await counted(owner, chat(900, 10, provider="strands-agents"), proxied) == (900, 10, 0)


@pytest.mark.one_database
async def test_fetching_a_response_again_is_no_new_call_even_with_outputs_hidden(owner):
    def response(asked):
        more = {"llm.invocation_parameters": json.dumps(asked)}
        return chat(900, 10, more=more, name="Response", scope="openinference.instrumentation.openai")

    assert await counted(owner, response({"model": "m"}), response({})) == (900, 10, 0)


def mcp_call(name="lookup"):
    """The framework's span, the MCP client's and the server's, each as an export."""
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "lookup"}
    agent = span(tool | {"gen_ai.tool.name": name, "gen_ai.agent.name": "triage"})
    client = span(tool | {"mcp.method.name": "tools/call"}, parent=agent, scope="mcp", kind=3)
    served = span(tool | {"mcp.method.name": "tools/call"}, parent=client, scope="mcp", kind=2)
    return traces(agent), traces(client), traces(served, resource={"service.name": "tickets"})


async def test_an_mcp_call_counts_once_whoever_traces_it_and_in_any_order(server):
    first, second = mcp_call(), mcp_call("tickets_lookup")
    for number, order in enumerate(permutations(range(3))):
        owner = await server.tenant(f"order-{number}")
        exports = [call[place] for place in order for call in (first, second)]
        await send(owner, *exports, *exports)
        assert len(await tools(owner)) == 2
        assert [edge["OriginRef"] for edge in await payloads(owner, "edge.observed")] == ["triage", "triage"]


@pytest.mark.one_database
async def test_an_mcp_call_that_only_the_server_traces_counts(owner):
    await send(owner, mcp_call()[2], mcp_call()[2])
    assert await tools(owner) == ["lookup", "lookup"]


async def test_an_mcp_server_with_its_own_token_leaves_the_access_to_the_agent(server):
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "lookup"}
    agent = span({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "triage"})
    asked = span(tool, parent=agent)
    await send(await server.caller("producer"), traces(span(tool | {"mcp.method.name": "tools/call"}, parent=asked)))
    await send(server.owner, traces(asked), traces(agent))
    assert await tools(server.owner) == ["lookup"]
    assert [edge["OriginRef"] for edge in await payloads(server.owner, "edge.observed")] == ["triage"]
