"""Replaying a capture of a real agent, and comparing what was recorded with all of its `expected.json`."""

import json
import random
from collections import Counter

from tests.support.otlp import amounts, one_by_one, recorded, send, standing

_TOOL_ENDS = {"tools_failed": "tool.failed", "tools_denied": "tool.rejected"}


def load_capture(folder):
    """Its exports, and what they should give. A test may adjust that for what the source never sends."""
    return recorded(folder), json.loads((folder / "expected.json").read_text())


def shuffled(exports, seed, most=200):
    """The same items in a random order: one to a request, or whole exports if there are more than `most` items."""
    singles = [single for export in exports for single in one_by_one(export)]
    pieces = singles if len(singles) <= most else list(exports)
    random.Random(seed).shuffle(pieces)
    return pieces


async def check_capture(server, exports, expected, *, main=None, seeds=(1,)):
    """Sends the exports as they came and shuffled, each to a new tenant and twice. `main` is the main agent's name."""
    for number, order in enumerate([exports, *(shuffled(exports, seed) for seed in seeds)]):
        owner = await server.tenant(f"order-{number}")
        await send(owner, *order)
        await assert_expected(owner, expected, main=main)
        events = await owner.events(source="otel")
        await send(owner, *exports)
        assert await owner.events(source="otel") == events
    assert_nothing_kept(server, expected["must_not_be_stored"])


async def assert_expected(caller, expected, *, main=None):
    samples, cost = await standing(caller), expected["cost"]
    tolerance = cost["tolerance_micro_usd"]
    assert not [sample for sample in samples if sample.get("Unpriced")]
    _assert_totals(samples, cost["totals"], tolerance)
    found = Counter((it["ProviderRef"], it["InputTokens"], it["OutputTokens"]) for it in samples)
    assert found == Counter((it["provider"], it["input_tokens"], it["output_tokens"]) for it in cost["calls"])
    for agent, totals in expected.get("by_agent", {}).items():
        name = main if agent == "main" else agent
        _assert_totals([sample for sample in samples if sample["AgentRef"] == name], totals, tolerance)
    await _assert_tools(caller, expected)
    await _assert_accesses(caller, expected)


def assert_nothing_kept(server, values):
    for file in filter(lambda path: path.is_file(), server.data.rglob("*")):
        content = file.read_bytes()
        assert not [value for value in values if value.encode() in content], file


async def payloads(caller, type):
    return [event["Payload"] for event in await caller.events(type)]


def _assert_totals(samples, wanted, tolerance):
    found = amounts(*samples) | {"calls": len(samples)}
    if abs(found["cost_micro_usd"] - wanted.get("cost_micro_usd", 0)) <= tolerance:
        found["cost_micro_usd"] = wanted.get("cost_micro_usd")
    assert {name: found[name] for name in wanted} == wanted


async def _assert_tools(caller, expected):
    async def named(type):
        return Counter(payload["tool"]["name"] for payload in await payloads(caller, type))

    for key, type in _TOOL_ENDS.items():
        assert await named(type) == Counter(expected.get(key, [])), type
    ended = await named("tool.completed") + await named("tool.failed") + await named("tool.rejected")
    only_proposed = Counter(expected.get("proposed_only_not_edges", []))
    assert only_proposed <= await named("tool.proposed")
    assert ended + only_proposed == expected["tools_called"]


async def _assert_accesses(caller, expected):
    edges = await payloads(caller, "edge.observed")
    if "tool_edges" in expected:
        found = Counter((it["OriginRef"], it["ResourceKind"], it["ResourceRef"], it["Mode"]) for it in edges)
        wanted = expected["tool_edges"]
        assert found == {(it["origin"], it["resource_kind"], it["resource"], it["mode"]): it["count"] for it in wanted}
    if "resources_touched" in expected:
        found = {(it["ResourceKind"], it["ResourceRef"], it["Mode"]) for it in edges}
        wanted = {(it["resource_kind"], it["resource"], it["mode"]) for it in expected["resources_touched"]}
        assert wanted <= found if wanted else not found
