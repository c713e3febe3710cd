"""The accesses that evidence implies: a tool that was attempted, and an effect that another system confirmed.

Telemetry and hooks send edges of their own and neither of these types, so no call is counted twice.
"""

import msgspec

from factbus.events.payloads import EdgeObservation, EffectConfirmed, ToolAttempted
from factbus.events.record import Header, Record
from factbus.events.subjects import tool_resource

SIGNAL = "evidence"
TYPES = ("tool.attempted", "effect.confirmed")

_decode_attempt = msgspec.json.Decoder(ToolAttempted).decode
_decode_effect = msgspec.json.Decoder(EffectConfirmed).decode


def agent_of(header: Header) -> str | None:
    actor = header.actor
    return actor.id.removeprefix("agent:") if actor and actor.type == "ai_agent" else None


def implied_edge(record: Record) -> EdgeObservation:
    header, is_effect = record.header, record.type == "effect.confirmed"
    if is_effect:
        effect = _decode_effect(record.payload or b"")
        tool, made = effect.tool and effect.tool.name, effect.external_reference
        kind, resource = f"{made.system}.{made.type}" if made.type else made.system, made.id
    else:
        tool = _decode_attempt(record.payload or b"").tool.name
        kind, resource = "mcp.tool" if tool.startswith("mcp__") else "tool", tool_resource(tool)
    agent = agent_of(header)
    return EdgeObservation(
        origin_kind="identity" if header.actor and not agent else "agent",
        origin_ref=agent or (header.actor.id if header.actor else record.source),
        resource_kind=kind,
        resource_ref=resource,
        mode="write" if is_effect else "unknown",
        source=SIGNAL,
        confidence="attributed" if header.actor else "approximate",
        tool_ref=tool or None,
        observed_at=header.event_time,
    )
