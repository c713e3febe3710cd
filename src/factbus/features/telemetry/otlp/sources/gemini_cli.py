"""Gemini CLI.

- Usage is read from the log event `gemini_cli.api_response`. Input includes the cache but not what tools added to the
  prompt, and output leaves thinking out. Its `gen_ai` events and spans repeat part of that, and are not counted.
- The counter `gemini_cli.token.usage` shows whether log events were lost. It carries no cost.
- A subagent's `prompt_id` starts with its id, and only `gemini_cli.agent.start` gives its name.
- A tool call has no id, and has arguments only while `logPrompts` is on.
- `accept` is logged whether a person or a rule allowed a call, so it is recorded as neither.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from factbus.connectors.coding_agents import GEMINI, mcp_action
from factbus.connectors.pricing import priced
from factbus.connectors.providers import UNKNOWN
from factbus.events.payloads import CostSample
from factbus.features.telemetry.calls.reports import SpanLink, key_of
from factbus.features.telemetry.otlp.facts import (
    CounterReading,
    Fact,
    MappingOptions,
    MeteredSpend,
    ReportedCall,
    SkipReason,
    UnnumberedCall,
    code,
    event,
)
from factbus.features.telemetry.otlp.items import Item, LogRecord, Point, as_amount
from factbus.features.telemetry.otlp.sources.sessions import LoggedToolCall, SessionItem, is_false, series_of

_PREFIX = "gemini_cli."
_SCOPE = "gemini-cli"
_PROVIDER = "google"
_BLOCKED_EXIT_CODE = 2
# What each type of the counter adds to an account, which keeps cached input apart from the rest.
_ACCOUNT_KINDS = {
    "input": {"input": 1},
    "tool": {"input": 1},
    "cache": {"cacheRead": 1, "input": -1},
    "output": {"output": 1},
    "thought": {"output": 1},
}


def claims(item: Item) -> bool:
    if isinstance(item, Point):
        return item.name.startswith(_PREFIX)
    return item.scope == _SCOPE or str(item.attributes.own.get("event.name")).startswith(_PREFIX)


def facts_of(item: Item, options: MappingOptions) -> Iterator[Fact]:
    if isinstance(item, Point):
        yield from _map_point(item, options)
    elif "gen_ai.usage.input_tokens" in item.attributes.own:
        yield SkipReason.REPEATED_USAGE
    elif isinstance(item, LogRecord):
        yield from _map_event(item, options)
    else:
        yield SkipReason.OTHER_SPAN


def _map_event(record: LogRecord, options: MappingOptions) -> Iterator[Fact]:
    attributes = record.attributes
    name = attributes.text("event.name") or record.name
    item = SessionItem(GEMINI, name, record.time_ns, attributes, options)
    match name.removeprefix(_PREFIX):
        case "api_response":
            yield _model_call(item)
        case "api_error":
            error_type = code(attributes.get("status_code")) or code(attributes.get("error.type"))
            yield item.call(item.empty_sample(_PROVIDER), failed=True, error_type=error_type)
        case "user_prompt":
            yield item.request(attributes.text("prompt_id"))
            yield from item.excerpts("input", attributes.get("prompt"))
        case "tool_call":
            yield from _tool_call(item)
            yield from item.excerpts("tool_args", attributes.get("function_args"), attributes.text("function_name"))
        case "agent.start" | "agent.finish":
            yield SpanLink(key_of(GEMINI.name, attributes.text("agent_id")), None, attributes.text("agent_name"))
        case "hook_call":
            yield from list(_hook_faults(item)) or [SkipReason.OTHER_LOG]
        case _:
            yield SkipReason.OTHER_LOG


def _model_call(item: SessionItem) -> ReportedCall:
    def tokens(kind: str) -> int:
        return item.attributes.count(f"{kind}_token_count") or 0

    sample = replace(
        item.empty_sample(_PROVIDER),
        input_tokens=tokens("input") + tokens("tool"),
        output_tokens=tokens("output") + tokens("thoughts"),
        cache_read_tokens=tokens("cached_content"),
        reasoning_tokens=tokens("thoughts"),
    )
    subagent = None
    if item.attributes.text("role") == "subagent":
        sample = replace(sample, agent_ref=f"{GEMINI.name}-subagent")  # until its name arrives
        subagent = key_of(GEMINI.name, (item.attributes.text("prompt_id") or "").partition("#")[0])
    return item.call(priced(sample), accounts=(_account_of(sample),), named_by=subagent)


def _account_of(sample: CostSample) -> str:
    return key_of(GEMINI.name, sample.session_ref, sample.model_ref)


def _map_point(point: Point, options: MappingOptions) -> Iterator[Fact]:
    kinds = _ACCOUNT_KINDS.get(point.attributes.text("type") or "")
    if point.name != f"{_PREFIX}token.usage" or point.value is None or not kinds:
        yield SkipReason.OTHER_METRIC
        return
    item = SessionItem(GEMINI, point.name, point.time_ns, point.attributes, options)
    sample, value = item.empty_sample(_PROVIDER), round(as_amount(point.value, "a point's value"))
    for kind, sign in kinds.items():
        series = key_of(series_of(point, item.session), kind)
        like = event("cost.sampled", sample, series, item.time, item.context)
        yield CounterReading(
            series, point.cumulative, point.time_ns, value, None, MeteredSpend(_account_of(sample), kind, like, sign)
        )


def _tool_call(item: SessionItem) -> Iterator[Fact]:
    attributes, tool = item.attributes, item.attributes.text("function_name") or UNKNOWN
    call, error_type = LoggedToolCall(item, tool, None), code(attributes.get("error_type"))
    if attributes.text("decision") == "reject":
        events = [call.rejected("user_reject")]
    elif error_type == "policy_violation":  # a rule or a hook
        events = [call.rejected(error_type)]
    elif is_false(attributes.get("success")):
        events = [call.failed(error_type)]
    else:
        server, arguments = attributes.text("mcp_server_name"), attributes.document("function_args")
        action = mcp_action(server, tool.removeprefix(f"mcp_{server}_").removeprefix(f"{server}__")) if server else tool
        events = [call.completed(), *call.edges(action, arguments if isinstance(arguments, dict) else {})]
        if arguments is None and not server:
            yield SkipReason.NO_TOOL_DETAILS
    yield UnnumberedCall(GEMINI, item.session or "", tool, item.key, events)


def _hook_faults(item: SessionItem) -> Iterator[Fact]:
    attributes, hook = item.attributes, item.attributes.text("hook_event_name")
    is_ours = "factbus" in str(attributes.get("hook_name"))
    has_failed = is_false(attributes.get("success")) and attributes.get("exit_code") != _BLOCKED_EXIT_CODE
    if is_ours and has_failed and hook and hook in (GEMINI.before_tool, *GEMINI.after_tool):
        timed_out = "timed out" in str(attributes.get("error"))
        yield from item.hook_fault("hook_timed_out" if timed_out else "hook_failed", hook)
