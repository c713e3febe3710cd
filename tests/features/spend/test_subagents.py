"""A Claude Code subagent's spend is its own, within its parent's run."""

import pytest

from tests.support.captures import load_capture
from tests.support.otlp import send

SPEND = "/v1/m/finops/spend"
COUNTS = "calls", "input_tokens", "output_tokens", "cache_read_tokens"


@pytest.mark.parametrize("name", ["claude-code", "claude-code-traces"])
async def test_a_subagents_spend_is_its_own_within_its_parents_run(owner, shared, name):
    exports, expected = load_capture(shared / "agents" / name)
    await send(owner, *exports)
    [run] = (await owner.ok("GET", "/v1/executions"))["items"]
    groups = (await owner.ok("GET", SPEND, group_by="agent,session"))["groups"]

    assert [group["key"] for group in groups] == [
        {"agent": "claude-code", "session": run["id"]},
        {"agent": "general-purpose", "session": run["id"]},
    ]
    main, total = expected["by_agent"]["main"], expected["cost"]["totals"]
    costs = main["cost_micro_usd"], total["cost_micro_usd"] - main["cost_micro_usd"]
    for group, wanted, cost in zip(groups, (main, expected["by_agent"]["general-purpose"]), costs, strict=True):
        assert [group[count] for count in COUNTS] == [wanted[count] for count in COUNTS]
        assert group["cost_micro_usd"] == pytest.approx(cost, abs=expected["cost"]["tolerance_micro_usd"])

    steps = (await owner.ok("GET", f"/v1/executions/{run['id']}"))["steps"]
    calls = [step["payload"] for step in steps if step["type"] == "model.called"]
    assert (len(calls), sum(call["output_tokens"] for call in calls)) == (total["calls"], total["output_tokens"])
