"""A call gets its whole list price, the cost that its reporter states, or none."""

import json
import random
from datetime import UTC, datetime

import pytest
from genai_prices.data import providers

from factbus.connectors import pricing
from factbus.events.payloads import CostSample
from tests.support.captures import payloads
from tests.support.otlp import amounts, chat, claude_event, send, span, standing, traces

pytestmark = pytest.mark.one_database

DECEMBER_2026 = str(1_798_000_000 * 10**9)
AUDIO_IN, IMAGE_OUT = "gen_ai.usage.audio.input_tokens", "gen_ai.usage.image.output_tokens"
CACHED, TIER = "gen_ai.usage.cache_read.input_tokens", "openai.response.service_tier"


@pytest.mark.parametrize("number", ["01", "02", "03", "04", "05", "06", "07", "11", "23", "24"])
async def test_a_known_case_gives_its_answer(owner, shared, number):
    [folder] = (shared / "cases").glob(f"{number}-*")
    case = json.loads((folder / "case.json").read_text())
    content_type = "application/json" if case["file"].endswith("json") else "application/x-protobuf"
    await send(owner, ("/v1/traces", (folder / case["file"]).read_bytes(), {"Content-Type": content_type}))
    samples = await standing(owner)
    found = amounts(*samples) | {
        "calls": len(samples),
        "unpriced_calls": sum("Unpriced" in sample for sample in samples),
        "tools_completed": len(await payloads(owner, "tool.completed")),
        "sessions": len({sample.get("SessionRef") for sample in samples}),
    }
    assert {name: found[name] for name in case["right"]} == case["right"]


async def test_each_call_is_priced_in_full_or_not_at_all(owner):
    rows = [
        ("openai", "gpt-4o", {TIER: "batch"}, 1750),
        ("openai", "gpt-4o", {TIER: "default"}, 3500),
        ("openai", "gpt-4o", {TIER: "scale"}, None),
        ("openai", "gpt-4o", {AUDIO_IN: 500}, None),
        ("openai", "gpt-4o", {IMAGE_OUT: 50}, None),
        ("openai", "gpt-4o", {"gen_ai.usage.total_tokens": 5000}, None),
        ("openai", "gpt-4o", {"operation.cost": 0.002}, 2000),
        ("openai", "gpt-4o", {"operation.cost": 0.0}, 3500),
        ("openai", "gpt-audio-mini", {}, None),
        ("openai", "whisper-1", {}, None),
        ("openai", "anthropic/claude-haiku-4.5", {}, 1500),
        ("openai", "deepseek-r1:7b", {}, None),
        ("ollama", "gpt-4o", {}, None),
        ("gateway", "openai/gpt-4o", {}, 3500),
        ("langchain", "gpt-4o", {}, 3500),
        ("azure.ai.openai", "gpt-4o", {}, 3500),
        ("gcp.vertex_ai", "publishers/google/models/gemini-2.5-flash", {}, 550),
        ("gcp.gemini", "gemini-2.5-flash", {AUDIO_IN: 500, CACHED: 300}, None),
        ("gcp.gemini", "gemini-2.5-flash-image", {}, None),
        ("gcp.gemini", "gemini-2.5-flash-image", {"gen_ai.usage.text.output_tokens": 100}, 550),
    ]
    calls = [
        chat(1000, 100, id=str(number), provider=provider, model=model, more=more, endTimeUnixNano=DECEMBER_2026)
        for number, (provider, model, more, _) in enumerate(rows)
    ]
    await send(owner, traces(*calls))
    found = {int(it["CallRef"]): None if it.get("Unpriced") else it["CostMicroUSD"] for it in await standing(owner)}
    assert [(*row[:3], found[number]) for number, row in enumerate(rows)] == rows


async def test_a_stated_cost_that_is_only_the_list_price_stays_the_list_price(owner):
    calls = [chat(1000, 100, id=str(it), more={"operation.cost": it}) for it in (0.0045, 0.004)]
    await send(owner, traces(*calls))
    assert {it["CostMicroUSD"]: it["PriceSource"] for it in await standing(owner)} == {4500: "list", 4000: "stated"}


async def test_usage_in_another_form_is_counted_as_unread(owner):
    path, log = claude_event("", promptTokens=5)
    log["resourceLogs"][0]["scopeLogs"][0]["logRecords"][0]["body"] = {"stringValue": "answered"}
    remote_agent = span({"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 5}, kind=3)
    unread = remote_agent, span({"acme.usage.prompt_tokens": 5}), chat(more={"acme.token_count": 5})
    harmless = span({"auth.token": "t", "max_output_tokens": 5}), chat(more={"gen_ai.request.max_tokens": 5})
    await send(owner, traces(*unread, *harmless), (path, log))
    skipped = (await owner.get("/v1/m/telemetry/skipped")).json()["items"]
    assert {row["reason"]: row["count"] for row in skipped} == {"unread_usage": 4, "other_span": 1}


def test_text_is_priced_as_the_library_prices_it_for_every_model():
    pick = random.Random(1)
    for provider in providers:
        for model in provider.models:
            size = pick.choice([1000, 128_000, 200_000, 200_001, 272_001, pick.randrange(10**6)])
            read, written, for_an_hour = (pick.choice([0, pick.randrange(size // 3)]) for _ in range(3))
            sample = CostSample(
                provider_ref=provider.id,
                model_ref=model.id,
                input_tokens=size,
                output_tokens=pick.randrange(5000),
                cache_read_tokens=read,
                cache_creation_5m_tokens=written,
                cache_creation_1h_tokens=for_an_hour,
                cost_micro_usd=0,
                occurred_at=datetime(2026, pick.randint(1, 12), 1, pick.randrange(24), tzinfo=UTC),
            )
            counts = pricing._text_counts(sample)
            if (dollars := pricing._text_price(counts, vars(model.get_prices(sample.occurred_at)))) is not None:
                assert dollars == pricing._library_price(sample, counts, provider, model).dollars, sample
