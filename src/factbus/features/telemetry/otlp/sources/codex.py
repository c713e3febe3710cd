"""Codex.

- Usage is read from the log event `codex.sse_event`. Input includes the cache, and output includes reasoning.
- There is no response id and no cost. Spans and metrics repeat the usage without its session, and are not counted.
- A command that exits with an error is a call that ran. Paths are as the model wrote them, often relative.
- A call that a hook blocks is not logged at all.
- A subagent is a conversation of its own. Only the result of `spawn_agent` says whose it is.
"""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from factbus.connectors.coding_agents import CODEX, mcp_action
from factbus.connectors.pricing import priced
from factbus.connectors.providers import UNKNOWN
from factbus.events.payloads import RequestAccepted
from factbus.features.telemetry.otlp.facts import (
    Fact,
    FallbackEvent,
    MappingOptions,
    ReportedCall,
    SkipReason,
    code,
    event,
    fact_id,
)
from factbus.features.telemetry.otlp.items import Item, LogRecord, OtlpSpan, Point, member
from factbus.features.telemetry.otlp.sources.sessions import LoggedToolCall, SessionItem, is_false

_PREFIX = "codex."
_PROVIDER = "openai"
_FILE_TOOLS = ("apply_patch", "view_image")
# Later calls that an earlier answer covers are logged as the user's `approved_for_session` too.
_MAY_BE_REMEMBERED = "approved_for_session"
# These have nobody to ask, and log their automatic refusals as the user's.
_UNATTENDED = ("codex_exec", "codex_sdk")
_REFUSAL = re.compile(r"Rejected\(|rejected by user|patch rejected")


def claims(item: Item) -> bool:
    match item:
        case LogRecord():
            return _event_name(item).startswith(_PREFIX)
        case OtlpSpan():
            return str(item.attributes.own.get("code.module.name")).startswith("codex_")
        case Point():
            return item.name.startswith(_PREFIX)


def facts_of(item: Item, options: MappingOptions) -> Iterator[Fact]:
    match item:
        case LogRecord():
            yield from _map_event(item, options)
        case OtlpSpan():
            has_usage = "gen_ai.usage.input_tokens" in item.attributes.own
            yield SkipReason.REPEATED_USAGE if has_usage else SkipReason.OTHER_SPAN
        case Point():
            yield SkipReason.REPEATED_METRIC if "token_usage" in item.name else SkipReason.OTHER_METRIC


def _event_name(record: LogRecord) -> str:
    return str(record.attributes.own.get("event.name") or record.name)


def _map_event(record: LogRecord, options: MappingOptions) -> Iterator[Fact]:
    name, attributes = _event_name(record), record.attributes
    item = SessionItem(CODEX, name, record.time_ns, attributes, options)
    match name.removeprefix(_PREFIX):
        case "sse_event" | "websocket_event" if attributes.get("input_token_count") is not None:
            yield _model_call(item)
        case "api_request" if _has_failed(item):
            status = code(attributes.get("http.response.status_code"))
            yield item.call(item.empty_sample(_PROVIDER), failed=True, error_type=status)
        case "user_prompt":
            yield item.request(None)
            yield from item.excerpts("input", attributes.get("prompt"))
        case "tool_decision":
            yield from _decision(item)
        case "tool_result":
            yield from _result(item)
            yield from item.excerpts("tool_args", attributes.get("arguments"), attributes.text("tool_name"))
        case _:
            yield SkipReason.OTHER_LOG


def _model_call(item: SessionItem) -> ReportedCall:
    attributes = item.attributes
    sample = replace(
        item.empty_sample(_PROVIDER),
        input_tokens=attributes.count("input_token_count") or 0,
        output_tokens=attributes.count("output_token_count") or 0,
        cache_read_tokens=attributes.count("cached_token_count"),
        cache_creation_5m_tokens=attributes.count("cache_write_token_count") or None,
        reasoning_tokens=attributes.count("reasoning_token_count"),
        service_tier=attributes.text("service_tier"),
    )
    return item.call(priced(sample))


def _has_failed(request: SessionItem) -> bool:
    attributes = request.attributes
    is_to_model = (attributes.text("endpoint") or "/responses").startswith("/responses")
    status = attributes.count("http.response.status_code") or 0
    return is_to_model and (status >= 400 or bool(attributes.get("error.message")))


def _decision(item: SessionItem) -> Iterator[Fact]:
    attributes = item.attributes
    decision, source = attributes.text("decision") or "", (code(attributes.get("source")) or UNKNOWN).lower()
    call = LoggedToolCall(item, attributes.text("tool_name"), attributes.text("call_id"))
    if decision == _MAY_BE_REMEMBERED:
        source = decision
    elif source == "user" and (attributes.text("originator") or "").startswith(_UNATTENDED):
        source = "unattended"
    return call.decided(allowed=decision.startswith("approved"), source=source, by_person=source == "user")


def _result(item: SessionItem) -> Iterator[Fact]:
    attributes, tool = item.attributes, item.attributes.text("tool_name") or UNKNOWN
    call = LoggedToolCall(item, tool, attributes.text("call_id"))
    if is_false(attributes.get("success")):
        yield call.rejected(None) if _REFUSAL.search(str(attributes.get("output"))[:200]) else call.failed(None)
        return
    yield call.completed()
    if tool == "spawn_agent":
        yield from _subagent_run(item)
    server, arguments = attributes.text("mcp_server"), attributes.document("arguments")
    action = mcp_action(server, tool.removeprefix(f"mcp__{server}__")) if server else tool
    # A patch is sent as plain text.
    edges = call.edges(action, arguments if isinstance(arguments, dict) else {"input": attributes.get("arguments")})
    # This record can overtake the hook's report, which alone has a file's full path.
    proposed = CODEX.event_id(item.session or "", attributes.text("call_id") or "", "tool.proposed")
    yield from (FallbackEvent(edge, proposed) for edge in edges) if tool in _FILE_TOOLS else edges


def _subagent_run(spawned: SessionItem) -> Iterator[Fact]:
    """A first step for the subagent's run, which puts it under its parent's."""
    result = spawned.attributes.document("output")
    if child := code(member(result, "agent_id")):
        context = replace(spawned.context, execution_id=child, parent_execution_id=spawned.session)
        request = RequestAccepted(name=code(member(result, "nickname")))
        yield event("request.accepted", request, fact_id(spawned.time, spawned.key), spawned.time, context)
