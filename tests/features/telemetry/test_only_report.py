"""A call's only report skips the comparing of reports, and leaves the same log as if it had not."""

import random

import pytest

from factbus.features.telemetry.calls.merging import _Merger
from tests.support.otlp import SONNET, START_NS, chat, claude_counter, claude_event, send, span, traces

pytestmark = pytest.mark.one_database


def some_reports(pick):
    """Exports and published samples. Few ids and token counts, so that some of them are of one call."""
    for number in range(40):
        id, tokens = pick.choice([None, *(f"msg_{n}" for n in range(30))]), pick.choice([None, 100, 100 + number])
        run = span({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": pick.choice([None, "triage"])})
        more = {"error.type": pick.choice([None, None, "timeout"]), "session.id": pick.choice([None, "", "s1"])}
        call = chat(tokens, tokens, id=id, parent=run, more=more, endTimeUnixNano=str(START_NS + number * 10**9))
        usage = {"model": SONNET, "input_tokens": tokens or 0, "output_tokens": 5, "request_id": id}
        sample = {"ProviderRef": "anthropic", "ModelRef": SONNET, "InputTokens": tokens or 0, "OutputTokens": 5}
        sample |= {"CostMicroUSD": 9, "CallRef": id, "Actor": pick.choice([None, "", "ana"])}
        yield from pick.choice(
            [
                [traces(call, run)],
                [traces(call), traces(run)],
                [claude_event("api_request", at=number, **usage)],
                [claude_counter("token.usage", 200 * number, at=number, type="input", model=SONNET)],
                [{"Type": "cost.sampled", "Payload": sample | {"OccurredAt": f"2026-08-23T10:00:{number:02}Z"}}],
            ]
        )


async def log_after(caller, reports):
    for report in reports:
        await (caller.publish(report) if isinstance(report, dict) else send(caller, report))
    events = await caller.events("cost.sampled") + await caller.events("model.called")
    # The ids of corrections follow from the tenant's key.
    return [(it["Payload"] | {"Reverses": "Reverses" in it["Payload"]}, it.get("Context")) for it in events]


async def test_the_shortcut_changes_nothing(server, monkeypatch):
    reports = list(some_reports(random.Random(3)))
    short = await log_after(await server.tenant("short"), reports)
    monkeypatch.setattr(_Merger, "_is_only_report", lambda *_: False)
    assert await log_after(await server.tenant("thorough"), reports) == short
    assert len(short) > 40
