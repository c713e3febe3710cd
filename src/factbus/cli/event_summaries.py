"""An event in one line."""

from collections.abc import Iterator
from typing import Any

from factbus.events.catalog import EVIDENCE_TYPES
from factbus.text import dollars

LONGEST_SUMMARY = 120

_SUMMARIES = {
    "cost.sampled": "{ModelRef}, {InputTokens:,} in, {OutputTokens:,} out, {cost}",
    "edge.observed": "{OriginRef} {Mode} {ResourceKind} {ResourceRef}",
    "finding.reported": "{Severity}: {Title} ({SubjectRef})",
    "metric.sampled": "{Name} = {Value:,} for {SubjectRef}",
    "admin.recorded": "{action} {subject_id}",
}


def summary(event: dict[str, Any]) -> str:
    payload = event["Payload"]
    if event["Type"] in EVIDENCE_TYPES:
        return step_summary(event["Type"], payload)
    if event["Type"] == "cost.sampled":
        payload = payload | {"cost": "unpriced" if payload.get("Unpriced") else dollars(payload["CostMicroUSD"])}
    try:
        text = _SUMMARIES[event["Type"]].format_map(payload)
    except KeyError:
        # Short values say most: the long ones are ids and hashes.
        members = sorted(_flattened(payload), key=lambda member: len(member[1]) > 32)
        text = " ".join(f"{name}={value}" for name, value in members)
    return text if len(text) <= LONGEST_SUMMARY else f"{text[: LONGEST_SUMMARY - 3]}..."


def step_summary(type: str, payload: dict[str, Any]) -> str:
    match type:
        case "request.accepted":
            return joined(payload.get("name"))
        case "model.called":
            counts = {"in": payload.get("input_tokens"), "out": payload.get("output_tokens")}
            tokens = (f"{count:,} {way}" for way, count in counts.items() if count is not None)
            return joined(payload["model"]["name"], *tokens, payload.get("error_type"))
        case "approval.recorded":
            return joined(tool_name(payload) or payload.get("action"), payload["decision"])
        case "policy.decided":
            return joined(tool_name(payload), ruling(payload["authorization"]))
        case "tool.proposed":
            return joined(tool_name(payload), key_name(payload))
    made = payload.get("external_reference") if type in {"effect.confirmed", "tool.completed"} else None
    attempt = f"attempt {payload['attempt']}" if "attempt" in payload else None
    why = payload.get("error_type") or payload.get("reason_code")
    return joined(tool_name(payload), attempt, made and f"{made['system']} {made['id']}", why)


def joined(*parts: object) -> str:
    return ", ".join(str(part) for part in parts if part)


def tool_name(item: dict[str, Any]) -> str | None:
    return item["tool"]["name"] if item.get("tool") else None


def key_name(item: dict[str, Any]) -> str | None:
    return f"key {item['idempotency_key']}" if item.get("idempotency_key") else None


def ruling(decision: dict[str, Any]) -> str:
    return f"{decision['decision']} ({decision['policy_id']})" if decision.get("policy_id") else decision["decision"]


def _flattened(members: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in members.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, str(value)
