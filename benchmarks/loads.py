"""What users send: costs, the spans of agents' runs, and the evidence of their tool calls.

Ids are random, as real ones are. Twenty agents use three models, and make ten calls a second between them.
"""

import json
import random
import secrets
import uuid
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

SPANS_PER_RUN = 6
CALLS_PER_RUN = 3
RUNS_PER_EXPORT = 85  # 510 spans, just under the 512 at which OpenTelemetry's SDKs send
STEPS_PER_RUN = 10

_START = datetime(2026, 8, 1, tzinfo=UTC)
_MODELS = ("claude-sonnet-4-5", "claude-haiku-4-5", "claude-opus-4-1")
_TOOLS = ("search_orders", "issue_refund")
_WORDS = "the customer asks why order was late and whether a refund is due under our policy for parcels".split()  # noqa: SIM905
_SALT = secrets.token_bytes(8)

Event = dict[str, Any]


def cost_event(number: int, calls_per_session: int | None = None) -> Event:
    payload = {
        "ProviderRef": "anthropic",
        "ModelRef": _MODELS[number % 3],
        "AgentRef": f"agent-{number % 20}",
        "InputTokens": 1000 + number % 977,
        "OutputTokens": 100 + number % 389,
        "CostMicroUSD": 4500 + number % 4999,
        "OccurredAt": _START + timedelta(seconds=number / 10),
    }
    if calls_per_session:  # A session has one agent and one model.
        session = number // calls_per_session
        payload |= {
            "SessionRef": _uuid("session", session),
            "ModelRef": _MODELS[session % 3],
            "AgentRef": f"agent-{session % 20}",
        }
    return {"ID": str(uuid.uuid4()), "Type": "cost.sampled", "Payload": payload}


def costs_in_sessions(calls_per_session: int) -> Callable[[int], Event]:
    return lambda number: cost_event(number, calls_per_session)


def evidence_event(number: int) -> Event:
    """In the long form. A run is a request, a model call, and four steps for each of two tool calls."""
    run, step = divmod(number, STEPS_PER_RUN)
    type, payload = _run_steps(run)[step]
    return {
        "schema_version": "1.0.0",
        "event_id": str(uuid.uuid4()),
        "event_type": type,
        "event_time": _START + timedelta(seconds=number / 10),
        "source": {"service": "support", "version": "2.4.1"},
        "environment": "production",
        "execution_id": _uuid("run", run),
        "actor": {"type": "ai_agent", "id": f"agent-{run % 20}"},
        "payload": payload,
    }


def _run_steps(run: int) -> list[tuple[str, Event]]:
    model = {"name": _MODELS[run % 3], "provider": "anthropic"}
    usage = {"input_tokens": 1000 + run % 977, "output_tokens": 100 + run % 389}
    steps: list[tuple[str, Event]] = [
        ("request.accepted", {"name": "answer a ticket", "request_id": _uuid("request", run)}),
        ("model.called", {"model": model, "call_ref": f"msg_{_hex('call', run)[:24]}", **usage}),
    ]
    for tool in _TOOLS:
        call = {"tool": {"name": tool}, "operation_id": _uuid(tool, run), "input_digest": f"sha256:{_hex(tool, run)}"}
        effect = {"system": "shop", "type": "order", "id": f"order-{run}"}
        steps += [
            ("tool.proposed", call),
            ("policy.decided", call | {"authorization": {"decision": "allow", "policy_id": "support-tools"}}),
            ("tool.attempted", call | {"attempt": 1}),
            ("tool.completed", call | {"attempt": 1, "outcome": "succeeded", "external_reference": effect}),
        ]
    return steps


def span_exports(count: int, *, start: int = 0) -> list[bytes]:
    """OTLP requests in protobuf. A run is an agent's span over three model calls and two tool calls."""
    resource = {"service.name": "support", "service.instance.id": "support-0", "deployment.environment.name": "prod"}
    exports = []
    for first in range(start * RUNS_PER_EXPORT, (start + count) * RUNS_PER_EXPORT, RUNS_PER_EXPORT):
        spans = [span for run in range(first, first + RUNS_PER_EXPORT) for span in _run_spans(run)]
        scoped = {"scope": {"name": "support.agent"}, "spans": spans}
        group = {"resource": {"attributes": _attributes(resource)}, "scope_spans": [scoped]}
        exports.append(ExportTraceServiceRequest(resource_spans=[group]).SerializeToString())
    return exports


def _run_spans(run: int) -> list[Event]:
    """In the order in which they end. Only the agent's span names the agent."""
    trace, root, agent = secrets.token_bytes(16), secrets.token_bytes(8), f"agent-{run % 20}"
    began = int(_START.timestamp() * 10**9) + run * 300_000_000
    session = {"gen_ai.conversation.id": _uuid("session", run * CALLS_PER_RUN // 20)}

    def span(name: str, values: Event, start: int, end: int, id: bytes | None = None) -> Event:
        return {
            "name": name,
            "trace_id": trace,
            "span_id": id or secrets.token_bytes(8),
            "parent_span_id": b"" if id else root,
            "start_time_unix_nano": began + start * 10**9,
            "end_time_unix_nano": began + end * 10**9,
            "attributes": _attributes(values | session),
        }

    spans: list[Event] = []
    for turn, tool in enumerate((*_TOOLS, None)):
        call, model = f"toolu_{secrets.token_hex(12)}", _MODELS[run % 3]
        chat = _chat(run * CALLS_PER_RUN + turn, model, tool, call)
        spans.append(span(f"chat {model}", chat, 2 * turn, 2 * turn + 1))
        if tool:
            used = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool, "gen_ai.tool.call.id": call}
            spans.append(span(f"execute_tool {tool}", used, 2 * turn + 1, 2 * turn + 2))
    invoked = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": agent}
    return [*spans, span(f"invoke_agent {agent}", invoked, 0, 5, root)]


def _chat(number: int, model: str, tool: str | None, call: str) -> Event:
    """A model call with about 1 KB of messages, which ends by asking for the tool if there is one."""
    asked = [{"type": "tool_call", "id": call, "name": tool, "arguments": {"order": number}}] if tool else []
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": model,
        "gen_ai.response.model": model,
        "gen_ai.response.id": f"msg_{secrets.token_hex(12)}",
        "gen_ai.usage.input_tokens": 1000 + number % 977,
        "gen_ai.usage.output_tokens": 100 + number % 389,
        "gen_ai.input.messages": json.dumps([{"role": "user", "parts": [_text(125)]}]),
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [_text(40), *asked]}]),
    }


def _text(words: int) -> Event:
    return {"type": "text", "content": " ".join(random.choices(_WORDS, k=words))}


def _attributes(values: Event) -> list[Event]:
    return [
        {"key": key, "value": {"int_value" if isinstance(value, int) else "string_value": value}}
        for key, value in values.items()
    ]


def _hex(*of: object) -> str:
    return sha256(_SALT + repr(of).encode()).hexdigest()


def _uuid(*of: object) -> str:
    return str(uuid.UUID(_hex(*of)[:32], version=4))
