"""Captures of real instrumentations give their known answers, however they are delivered."""

import json
import random
from collections import Counter

import pytest

from tests.support.otlp import amounts, metric_totals, one_by_one, recorded, send, standing, totals

SPAN_CASES = [
    "node-openai-json",
    "openai-v2",
    "openai-v2-latest",
    "openinference-openai",
    "openllmetry-anthropic",
    "openllmetry-anthropic-only",
    "pydantic-ai",
    "pydantic-ai-double-instrumented",
    "pydantic-ai-parent-usage",
]
CLAUDE_CASES = ["delta-json", "cumulative-protobuf-defaults", "old-string-numbers"]


@pytest.fixture
def case(shared):
    def load(name):
        folder = shared / "samples" / ("otlp" if name in SPAN_CASES else "claude-code") / name
        return recorded(folder), json.loads((folder / "expected.json").read_text())

    return load


def shuffled(exports, seed):
    singles = [single for export in exports for single in one_by_one(export)]
    random.Random(seed).shuffle(singles)
    return singles


async def payloads(caller, type):
    return [event["Payload"] for event in await caller.events(type)]


async def assert_edges(caller, expected):
    seen = Counter((it["OriginRef"], it["ResourceRef"], it["Mode"]) for it in await payloads(caller, "edge.observed"))
    assert seen == {(edge["origin"], edge["resource"], edge["mode"]): edge["count"] for edge in expected}


async def assert_span_answers(caller, expected):
    samples = await standing(caller)
    used = [sample for sample in samples if sample["InputTokens"]]
    unpriced = sum("Unpriced" in sample for sample in used)
    assert amounts(*used) | {"calls": len(used), "unpriced_calls": unpriced} == expected["cost"]["totals"]
    for call in expected["cost"]["calls"]:
        [sample] = [sample for sample in used if sample.get("CallRef") == call["response_id"]]
        assert amounts(sample).items() <= call.items()
        assert (sample["ProviderRef"], sample["ModelRef"]) == (call["provider"], call["model"])
        assert sample["AgentRef"] == call.get("agent", expected["service"])
    assert [it["Unpriced"] for it in samples if it not in used] == [True] * expected["calls_without_usage"]
    outcomes = Counter(call["outcome"] for call in await payloads(caller, "model.called"))
    assert outcomes == Counter(succeeded=len(samples), failed=expected["failed_calls"])
    await assert_edges(caller, expected["tool_edges"])


async def assert_claude_spend(caller, expected, *, calls=True):
    found = await totals(caller)
    found["cache_write_tokens"] = found["cache_write_5m_tokens"]
    wanted = {name: total for name, total in expected["cost"]["totals"].items() if calls or name != "calls"}
    assert {name: found[name] for name in wanted} == wanted


async def assert_claude_answers(caller, expected):
    await assert_claude_spend(caller, expected)
    samples = await standing(caller)
    assert {it["CallRef"] for it in samples} == {call["request_id"] for call in expected["cost"]["calls"]}
    assert {it["SessionRef"] for it in samples} == {expected["session"]}
    sums = await metric_totals(caller)
    assert {name: sums[name] for name in expected["metric_totals"]} == expected["metric_totals"]
    await assert_edges(caller, expected["edges"])
    by_people = [(it["reason_code"], it["decision"] == "approve") for it in await payloads(caller, "approval.recorded")]
    rulings = [it["authorization"] for it in await payloads(caller, "policy.decided")]
    by_rules = [(it["policy_id"], it["decision"] == "allow") for it in rulings]
    for found, is_person in ((by_people, True), (by_rules, False)):
        decisions = [it for it in expected["decisions"] if bool(it["decided_by"]) == is_person]
        assert sorted(found) == sorted((it["source"], it["decision"] == "accept") for it in decisions)
    ends = [len(await caller.events(type)) for type in ("tool.completed", "tool.failed", "tool.rejected")]
    assert ends == [6, 1, 1]


def assert_nothing_kept(server, values):
    for file in filter(lambda path: path.is_file(), server.data.rglob("*")):
        assert not [value for value in values if value.encode() in file.read_bytes()], file


@pytest.mark.one_database
@pytest.mark.parametrize("name", SPAN_CASES)
async def test_a_capture_gives_its_answers_and_a_resend_after_a_restart_adds_nothing(server, case, name, capfd):
    exports, expected = case(name)
    await send(await server.caller("producer"), *exports)
    await assert_span_answers(server.owner, expected)
    events = await server.owner.events(source="otel")
    assert not [event for event in events if "Reverses" in event["Payload"]]
    callers = {event["Context"]["actor"]["id"] for event in events if event["Type"] == "model.called"}
    assert callers == set(expected.get("by_agent", [expected["service"]]))
    proposed = [it["tool"]["name"] for it in await payloads(server.owner, "tool.proposed")]
    if name != "node-openai-json":  # which records no messages
        assert sorted(proposed) == sorted(
            expected["proposed_only_not_edges"] + [edge["resource"] for edge in expected["tool_edges"]]
        )
    await server.restart()
    await send(server.owner, *exports)
    assert await server.owner.events(source="otel") == events
    assert_nothing_kept(server, expected["must_not_be_stored"])
    assert "canary" not in "".join(capfd.readouterr())


async def test_spans_may_arrive_one_at_a_time_in_any_order(server, case):
    for seed, name in enumerate(["pydantic-ai-double-instrumented"] * 3 + ["openllmetry-anthropic"] * 2):
        exports, expected = case(name)
        owner = await server.tenant(f"order-{seed}")
        await send(owner, *shuffled(exports[:1], seed))
        await assert_span_answers(owner, expected)


@pytest.mark.one_database
async def test_numbers_as_strings_and_upper_case_ids_are_the_same_spans(owner, case, shared):
    exports, expected = case("node-openai-json")
    variant = (shared / "samples/otlp/node-openai-json/variants/01-traces.json").read_bytes()
    await send(owner, ("/v1/traces", variant, {"Content-Type": "application/json"}), *exports)
    await assert_span_answers(owner, expected)


@pytest.mark.one_database
@pytest.mark.parametrize("name", CLAUDE_CASES)
async def test_a_claude_code_session_gives_its_answers_across_a_restart(server, case, name, capfd):
    exports, expected = case(name)
    producer = await server.caller("producer")
    await send(producer, *exports[:4])
    await server.restart()
    await send(producer, *exports[4:], *exports)
    assert {sample["Actor"] for sample in await standing(server.owner)} == {expected["actor"]}
    await assert_claude_answers(server.owner, expected)
    assert_nothing_kept(server, expected["must_not_be_stored"])
    assert "canary" not in "".join(capfd.readouterr())
    for event in await server.owner.events():
        others = event | {"Payload": event["Payload"] | {"Actor": None, "SubjectRef": None}}
        assert expected["identity_only"] not in json.dumps(others)


@pytest.mark.one_database
@pytest.mark.parametrize("name", CLAUDE_CASES)
async def test_logs_or_metrics_alone_give_the_total_and_the_other_then_adds_nothing(server, case, name):
    exports, expected = case(name)
    for first in ("logs", "metrics"):
        owner = await server.tenant(first)
        await send(owner, *(export for export in exports if first in export[0]))
        await assert_claude_spend(owner, expected, calls=first == "logs")
        await send(owner, *(export for export in reversed(exports) if first not in export[0]))
        await assert_claude_answers(owner, expected)


@pytest.mark.parametrize("name", CLAUDE_CASES[:2])
async def test_claude_code_records_may_arrive_one_at_a_time_in_any_order(owner, case, name):
    exports, expected = case(name)
    await send(owner, *shuffled(exports, seed=5))
    await assert_claude_answers(owner, expected)


@pytest.mark.one_database
async def test_a_public_capture_without_cost_or_request_ids_is_priced_and_counted_once(owner, case):
    exports, expected = case("public-2.1.220")
    await send(owner, *exports, *exports)
    await assert_claude_spend(owner, expected)
    await assert_edges(owner, expected["edges"])
    assert (await totals(owner))["cost_micro_usd"] > 0


@pytest.mark.one_database
@pytest.mark.settings(observe_text=True)
async def test_excerpts_are_kept_without_their_secrets_when_turned_on(server, case):
    for name in [*SPAN_CASES[1:], "delta-json"]:
        exports, expected = case(name)
        owner = await server.tenant(name)
        await send(owner, *exports)
        assert "[redacted:anthropic_key]" in json.dumps(await payloads(owner, "guardrail.observed")), name
    assert_nothing_kept(server, expected["must_not_be_stored"])
