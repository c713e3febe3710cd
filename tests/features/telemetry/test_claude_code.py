"""Reading Claude Code's tool calls the same way from hooks and from telemetry."""

import json
from collections import Counter

import pytest

from tests.support.otlp import recorded, send

pytestmark = pytest.mark.one_database


@pytest.mark.parametrize("telemetry", ["delta-json", "cumulative-protobuf-defaults"])
async def test_a_tool_call_seen_by_hooks_and_by_telemetry_counts_once(server, cli, shared, telemetry):
    samples = shared / "samples/claude-code"
    expected = json.loads((samples / "hooks/expected.json").read_text())
    for hooks_first in (True, False):
        owner = await server.tenant(f"hooks-first-{hooks_first}".lower())
        await send(owner, *([] if hooks_first else recorded(samples / telemetry)))
        assert (await cli("import", "claude-hooks", samples / "hooks/hooks.jsonl", token=owner.token)).code == 0
        await send(owner, *recorded(samples / telemetry))
        edges = Counter(event["Payload"]["ResourceRef"] for event in await owner.events("edge.observed"))
        assert edges == {edge["resource"]: edge["count"] for edge in expected["edges"]}
        assert len(await owner.events("tool.completed")) == 6
