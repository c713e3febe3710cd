"""`factbus policies try`: what an approval policy would do, by the decision that the gates make."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from factbus.api import events
from factbus.api.queries import MAX_LIMIT
from factbus.cli import UsageError
from factbus.cli.operator import call
from factbus.connectors.coding_agents import CODING_AGENTS
from factbus.features.approvals.api.rules import TOOL, PolicySpec, strictest
from factbus.tooluse.calls import ToolUse
from factbus.tooluse.tools import purpose_of

_DECISIONS = {"approve": "hold", "deny": "deny"}


class CallTrial(Struct, kw_only=True):
    decision: str
    explanation: str
    risk_tier: str | None = None
    required_approvals: int | None = None


class RecordedCall(NamedTuple):
    action: str
    agent: str | None
    time: datetime


class PastTrial(Struct, kw_only=True):
    """One agent's calls of one tool. `depends_on` is what the policy reads and the log does not hold."""

    action: str
    agent: str | None
    decision: str
    depends_on: str | None
    calls: int
    last_at: datetime


def read_use(action: str, input: str | None) -> ToolUse:
    """Text that is not JSON is the tool's path, URL or command."""
    folder = str(Path.cwd())
    if input is None:
        return ToolUse(action, {}, folder, has_named_arguments=False)
    if input.lstrip().startswith("{"):
        try:
            return ToolUse(action, msgspec.json.decode(input, type=dict[str, Any]), folder)
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            hint = """Write, say, --input '{"amount": 5000}'."""
            raise UsageError(f"--input is not a JSON object: {error}.", field="input", hint=hint) from None
    if purpose_of(action) in {"read", "write"}:
        return ToolUse(action, {"file_path": input}, folder)
    if purpose_of(action) == "search":
        return ToolUse(action, {"path": input}, folder)
    if purpose_of(action) != "shell" and input.startswith(("http://", "https://")):
        return ToolUse(action, {"url": input}, folder)
    return ToolUse(action, {"command": input}, folder, has_named_arguments=purpose_of(action) == "shell")


def try_call(spec: PolicySpec, use: ToolUse, subject_kind: str, agent: str | None) -> CallTrial:
    match = spec.match
    if agent is None and not match.covers_agent(None):
        raise UsageError("This policy is only for some agents.", field="agent", hint="Name one with --agent.")
    if not match.matches(use, subject_kind, agent):
        if not match.covers(use.tool, subject_kind, agent):
            field = "action or subject_kind" if match.covers_agent(agent) else "agent"
        else:
            field = "input" if match.matches_arguments(use) else "arguments"
        return CallTrial(decision="allow", explanation=f"It would allow this call: its match on {field} does not hold.")
    if spec.effect == "deny":
        return CallTrial(decision="deny", explanation="It would deny this call.")
    terms = strictest(spec)
    people = "1 person approves" if terms.required_approvals == 1 else f"{terms.required_approvals} people approve"
    among = f", from among {', '.join(spec.approvers)}" if spec.approvers else ""
    return CallTrial(
        decision="hold",
        explanation=f"It would hold this call until {people}{among}.",
        risk_tier=terms.risk_tier,
        required_approvals=terms.required_approvals,
    )


def try_past(spec: PolicySpec, calls: Iterable[RecordedCall]) -> list[PastTrial]:
    """The calls that it covers, most frequent first."""
    found: dict[tuple[str, str | None], PastTrial] = {}
    any_agent = msgspec.structs.replace(spec.match, agent="*")
    for action, agent, time in calls:
        # The log names the run's actor, not the token's agent, and a coding agent's actor is only its product.
        is_unsure = (agent is None or agent in CODING_AGENTS) and spec.match.agent != "*"
        if (any_agent if is_unsure else spec.match).covers(action, TOOL, agent):
            unknown = ["input"] * spec.match.reads_input + ["token's agent"] * is_unsure
            first = PastTrial(
                action=action,
                agent=agent,
                decision=_DECISIONS[spec.effect],
                depends_on=", ".join(unknown) or None,
                calls=0,
                last_at=time,
            )
            trial = found.setdefault((action, agent), first)
            trial.calls, trial.last_at = trial.calls + 1, max(trial.last_at, time)
    return sorted(found.values(), key=lambda trial: -trial.calls)


def recorded_calls(since: datetime) -> Iterator[RecordedCall]:
    """Each use of a tool once, however many steps and attempts it has."""
    seen, from_seq, has_more = set(), 1, True
    while has_more:
        page = call(events.LIST, type="tool.*", since=since, from_seq=from_seq, limit=MAX_LIMIT)
        from_seq, has_more = page.next_seq, page.has_more
        for event in page.items:
            step, context = event.get("Payload") or {}, event.get("Context") or {}
            operation = context.get("execution_id"), step.get("operation_id")
            if isinstance(step.get("tool"), dict) and operation not in seen:
                seen.add(operation)
                actor = context.get("actor") or {}
                agent = actor["id"].removeprefix("agent:") if actor.get("type") == "ai_agent" else None
                yield RecordedCall(step["tool"]["name"], agent, datetime.fromisoformat(event["Time"]))
