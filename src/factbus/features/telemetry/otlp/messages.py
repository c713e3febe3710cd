"""The little that is taken from a call's messages: which tools the model asked for, and excerpts if they are on."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from factbus.connectors.providers import UNKNOWN
from factbus.events.event import Event
from factbus.events.masking import excerpt
from factbus.events.payloads import ObservedText
from factbus.events.payloads.evidence import Tool, ToolProposed
from factbus.events.record import Context
from factbus.features.telemetry.calls.reports import key_of
from factbus.features.telemetry.otlp.facts import Fact, MappingOptions, SkipReason, code, event, run_context, session_of
from factbus.features.telemetry.otlp.items import Attributes, LogRecord, Value, as_time, member, members
from factbus.features.telemetry.otlp.usage import names_usage

Surface = Literal["input", "output", "tool_args"]

_FLAT_CONTENT: dict[Surface, re.Pattern[str]] = {
    "input": re.compile(r"(?:llm\.input_messages\.(\d{1,6})\.message|gen_ai\.prompt\.(\d{1,6}))\.content"),
    "output": re.compile(r"(?:llm\.output_messages\.(\d{1,6})\.message|gen_ai\.completion\.(\d{1,6}))\.content"),
}
_SURFACE_OF_LOG: dict[str, Surface] = {
    "gen_ai.user.message": "input",
    "gen_ai.tool.message": "input",
    "gen_ai.choice": "output",
}
_ARGUMENTS = ("gen_ai.tool.call.arguments", "input.value", "ai.toolCall.args")
_RESULT = ("gen_ai.tool.call.result", "output.value", "ai.toolCall.result")
_STRUCTURE = {"type", "role", "id", "index", "finish_reason"}
_UNIQUE_ID_CHARS = 16
_MAX_DEPTH = 16


def excerpts(attributes: Attributes, call: str, time: datetime, context: Context) -> Iterator[Event]:
    """Only the last message of each side: those before it were seen with earlier calls."""
    for surface, pattern in _FLAT_CONTENT.items():
        flat = {int(it[1] or it[2]): value for name, value in attributes.own.items() if (it := pattern.fullmatch(name))}
        last = members(attributes.document(f"gen_ai.{surface}.messages"))[-1:] or flat.get(max(flat, default=0))
        yield from observed(surface, last, attributes, key_of(call, surface), time, context)


def tool_excerpts(attributes: Attributes, tool: str, key: str, time: datetime, context: Context) -> Iterator[Event]:
    """A tool's result is the model's next input, and the usual way in for an injection."""
    sides: dict[Surface, Value] = {
        "tool_args": next(filter(None, map(attributes.get, _ARGUMENTS)), None),
        "input": next(filter(None, map(attributes.get, _RESULT)), None),
    }
    for surface, content in sides.items():
        yield from observed(surface, content, attributes, key_of(key, surface), time, context, resource=tool)


def map_message_log(record: LogRecord, options: MappingOptions) -> Iterator[Fact]:
    """The older `gen_ai` conventions send each message as a log record."""
    attributes = record.attributes
    surface = _SURFACE_OF_LOG.get(record.name or attributes.text("event.name") or "")
    tool_calls = members(record.body, "message", "tool_calls") if surface == "output" else []
    if surface is None or not (tool_calls or options.observe_text):
        yield _why_skipped(record)
        return
    time = as_time(record.time_ns)
    context = run_context(attributes, code(record.trace_id), attributes.text("service.name") or UNKNOWN)
    for call in tool_calls:
        yield from proposal(member(call, "function", "name"), member(call, "id"), time, context)
    if options.observe_text:
        key = key_of(record.trace_id, record.time_ns, record.body)
        yield from observed(surface, record.body, attributes, key, time, context)


def observed(
    surface: Surface,
    content: Value,
    attributes: Attributes,
    key: str,
    time: datetime,
    context: Context,
    resource: str | None = None,
) -> Iterator[Event]:
    if text := excerpt("\n".join(_strings(content))):
        agent = context.actor.id if context.actor else None
        seen = ObservedText(
            surface=surface, text=text, agent_ref=agent, session_ref=session_of(attributes), resource_ref=resource
        )
        yield event("guardrail.observed", seen, f"otel:text:{key}", time, context)


def proposal(name: Value, id: Value, time: datetime, context: Context) -> Iterator[Event]:
    if (tool := code(name)) and (operation := code(id)):
        # Two reports of a call can be in different traces, but a short id such as `call_0` is unique only within one.
        key = key_of(tool, operation, context.execution_id if len(operation) < _UNIQUE_ID_CHARS else None)
        proposed = ToolProposed(tool=Tool(name=tool), operation_id=operation)
        yield event("tool.proposed", proposed, f"otel:proposal:{key}", time, context)


def _why_skipped(record: LogRecord) -> SkipReason:
    if not (names_usage(record.attributes.own) or (isinstance(record.body, dict) and names_usage(record.body))):
        return SkipReason.OTHER_LOG
    # The conventions have this event repeat the span in which it was made.
    is_details = (record.name or record.attributes.text("event.name")) == "gen_ai.client.inference.operation.details"
    return SkipReason.REPEATED_USAGE if is_details and record.trace_id.strip("0") else SkipReason.UNREAD_USAGE


def _strings(value: Value, name: str = "", depth: int = 0) -> Iterator[str]:
    if isinstance(value, str):
        # Masking knows a password only by the name in front of it.
        yield value if name in ("", "content", "text") else f"{name}={value}"
    elif isinstance(value, list | dict) and depth < _MAX_DEPTH:
        for key, inner in value.items() if isinstance(value, dict) else ((name, inner) for inner in value):
            if key not in _STRUCTURE:
                yield from _strings(inner, key, depth + 1)
