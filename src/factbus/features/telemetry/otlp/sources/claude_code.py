"""Claude Code.

- `input_tokens` leaves the cache out. Cache writes are split by lifetime in the logs, but not in spans or metrics.
- A call is in the log event `api_request`, and again in the beta span `llm_request`. They share `request_id`.
- Its cost is Claude Code's own reading of the list price, and zero for a model that it does not know.
- A subagent's calls carry the parent's `session.id`, and the subagent's name.
- Its counters arrive as deltas or as running totals.
"""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from factbus.connectors.coding_agents import CLAUDE_CODE, mcp_action
from factbus.connectors.pricing import micro_usd, priced
from factbus.connectors.providers import UNKNOWN
from factbus.events.payloads import CostSample, MetricSample
from factbus.features.telemetry.calls.accounts import NANO_USD, TOKEN_KINDS
from factbus.features.telemetry.calls.reports import Trust, key_of
from factbus.features.telemetry.otlp.facts import (
    CounterReading,
    Fact,
    MappingOptions,
    MeteredSpend,
    ReportedCall,
    SkipReason,
    code,
    event,
)
from factbus.features.telemetry.otlp.items import (
    MAX_AMOUNT,
    Attributes,
    Item,
    LogRecord,
    OtlpSpan,
    Point,
    as_amount,
    one_line,
)
from factbus.features.telemetry.otlp.sources.sessions import (
    MAX_RESOURCE_CHARS,
    LoggedToolCall,
    SessionItem,
    is_false,
    series_of,
)
from factbus.features.telemetry.otlp.spans import span_key

_PREFIX = "claude_code."
_CONTEXT_WINDOW = re.compile(r"(.+)\[(\w+)\]")
_COST = f"{_PREFIX}cost.usage"
_TOKENS = f"{_PREFIX}token.usage"
_UNITS = {
    f"{_PREFIX}session.count": "sessions",
    f"{_PREFIX}lines_of_code.count": "lines",
    f"{_PREFIX}commit.count": "commits",
    f"{_PREFIX}active_time.total": "s",
    _TOKENS: "tokens",
}
_DIMENSIONS = (
    "type",
    "model",
    "query_source",
    "speed",
    "effort",
    "start_type",
    "decision",
    "source",
    "tool_name",
    "language",
    "agent.name",
    "skill.name",
    "plugin.name",
    "mcp_server.name",
    "mcp_tool.name",
)
_SCOPE = "com.anthropic.claude_code"
# What can still be read from a tool's input when the JSON around it has been cut short.
_ARGUMENT = re.compile(r'"(file_path|notebook_path|path|url)": ?("(?:[^"\\]|\\.){1,4096}")')
_SUBAGENT = re.compile(r"agent[:.](?:(?:builtin|custom)[:.])?(.+)")


def claims(item: Item) -> bool:
    return _event_name(item) is not None if isinstance(item, LogRecord) else item.name.startswith(_PREFIX)


def facts_of(item: Item, options: MappingOptions) -> Iterator[Fact]:
    match item:
        case OtlpSpan():
            return _map_span(item, options)
        case LogRecord():
            return _map_event(item, options)
        case Point():
            return _map_point(item, options)


def _event_name(record: LogRecord) -> str | None:
    for name in (record.body, record.name, record.attributes.get("event.name")):
        if isinstance(name, str) and name.startswith(_PREFIX):
            return name.removeprefix(_PREFIX)
    return record.attributes.text("event.name") if record.scope.startswith(_SCOPE) else None


def _map_event(record: LogRecord, options: MappingOptions) -> Iterator[Fact]:
    name, attributes = _event_name(record) or "", record.attributes
    item = SessionItem(CLAUDE_CODE, name, record.time_ns, attributes, options)
    match name:
        case "api_request" | "api_error":
            yield _model_call(item, Trust.FIRST_HAND, failed=name == "api_error")
        case "user_prompt":
            yield item.request(attributes.text("prompt.id"))
            yield from item.excerpts("input", attributes.get("prompt"))
        case "assistant_response":
            yield SkipReason.OTHER_LOG
            yield from item.excerpts("output", attributes.get("response"))
        case "tool_decision":
            yield from _decision(item)
        case "tool_result":
            yield from _result(item)
            yield from item.excerpts("tool_args", attributes.get("tool_input"), attributes.text("tool_name"))
        case "hook_execution_complete":
            yield from list(_hook_faults(item)) or [SkipReason.OTHER_LOG]
        case _:
            yield SkipReason.OTHER_LOG


def _map_span(span: OtlpSpan, options: MappingOptions) -> Iterator[Fact]:
    if span.name != f"{_PREFIX}llm_request":
        yield SkipReason.OTHER_SPAN
    elif not span.attributes.text("request_id"):
        yield SkipReason.NO_REQUEST_ID
    else:
        item = SessionItem(CLAUDE_CODE, span.name, span.end_ns, span.attributes, options)
        item.key = span_key(span)
        yield _model_call(item, Trust.ORDINARY, failed=span.failed)


def _model_call(item: SessionItem, trust: Trust, *, failed: bool) -> ReportedCall:
    attributes = item.attributes
    read, written = attributes.count("cache_read_tokens"), attributes.count("cache_creation_tokens")
    for_an_hour = min(attributes.count("cache_creation_1h_tokens") or 0, written or 0)
    sample = replace(
        _empty_sample(item),
        input_tokens=(attributes.count("input_tokens") or 0) + (read or 0) + (written or 0),
        output_tokens=attributes.count("output_tokens") or 0,
        cache_read_tokens=read,
        cache_creation_5m_tokens=written and written - for_an_hour,
        cache_creation_1h_tokens=for_an_hour or None,
        speed=attributes.text("speed"),
        call_ref=attributes.text("request_id"),
        agent_ref=_subagent(attributes) or CLAUDE_CODE.name,
    )
    cost = attributes.count("cost_usd_micros") or ((dollars := attributes.amount("cost_usd")) and micro_usd(dollars))
    sample = replace(sample, cost_micro_usd=cost, price_source="list") if cost else priced(sample)
    error_type = code(attributes.get("status_code")) if failed else None
    accounts = _accounts_of(item, sample.model_ref)
    return item.call(sample, accounts=accounts, trust=trust, failed=failed, error_type=error_type)


def _subagent(attributes: Attributes) -> str | None:
    source = _SUBAGENT.fullmatch(attributes.text("query_source", "query_source_safe") or "")
    return attributes.text("agent.name") or (source[1] if source else None)


def _decision(item: SessionItem) -> Iterator[Fact]:
    attributes = item.attributes
    source = code(attributes.get("source"))
    call = LoggedToolCall(item, _tool_name(attributes), attributes.text("tool_use_id"))
    allowed = attributes.text("decision") == "accept"
    return call.decided(allowed=allowed, source=source, by_person=_is_by_person(source or "", attributes))


def _is_by_person(source: str, attributes: Attributes) -> bool:
    """Under `claude -p` and the Agent SDK, a saved rule or a program's answer may be reported as the user's."""
    terminal = attributes.text("terminal.type")
    unattended = (attributes.text("app.entrypoint") or "").startswith("sdk") or terminal == "non-interactive"
    if source == "user_permanent" and not terminal:
        return False
    return source.startswith("user") and not unattended


def _result(item: SessionItem) -> Iterator[Fact]:
    attributes, tool = item.attributes, _tool_name(item.attributes)
    call = LoggedToolCall(item, tool, attributes.text("tool_use_id"))
    if is_false(attributes.get("success")):
        yield call.failed(code(attributes.get("error_type")))
        return
    yield call.completed()
    parameters = _arguments(attributes, "tool_parameters")
    tool_input = {
        "command": parameters.get("bash_command"),
        **parameters.own,
        **_arguments(attributes, "tool_input").own,
    }
    if command := parameters.get("full_command"):  # `tool_input` shortens a long one
        tool_input["command"] = command
    edges = call.edges(tool, tool_input)
    yield from edges
    if not edges and attributes.get("tool_input") is None:
        # No vaguer edge in its place: that would take the id under which a hook may yet report the real one.
        yield SkipReason.NO_TOOL_DETAILS


def _hook_faults(item: SessionItem) -> Iterator[Fact]:
    """Claude Code runs the tool after a hook that fails or times out. It does not say whose hook that was."""
    hook = item.attributes.text("hook_event")
    if hook and hook in (CLAUDE_CODE.before_tool, *CLAUDE_CODE.after_tool):
        if item.attributes.count("num_non_blocking_error"):
            yield from item.hook_fault("hook_failed", hook)
        if item.attributes.count("num_cancelled"):
            yield from item.hook_fault("hook_timed_out", hook)


def _tool_name(attributes: Attributes) -> str:
    parameters = _arguments(attributes, "tool_parameters")
    server, tool = parameters.text("mcp_server_name"), parameters.text("mcp_tool_name")
    return mcp_action(server, tool) if server and tool else attributes.text("tool_name") or UNKNOWN


def _arguments(attributes: Attributes, name: str) -> Attributes:
    if isinstance(whole := attributes.document(name), dict):
        return Attributes(whole, {})
    found = Attributes(dict(reversed(_ARGUMENT.findall(str(attributes.get(name))[: 2 * MAX_RESOURCE_CHARS]))), {})
    return Attributes({argument: found.document(argument) for argument in found.own}, {})


def _empty_sample(item: SessionItem) -> CostSample:
    sample = item.empty_sample("anthropic")
    suffixed = _CONTEXT_WINDOW.fullmatch(sample.model_ref)
    return replace(sample, model_ref=suffixed[1], context_window=suffixed[2]) if suffixed else sample


def _accounts_of(item: SessionItem, model: str) -> tuple[str, ...]:
    """The totals that this usage is part of, narrowest first. Metrics are often stripped of their session."""
    installation = key_of("installation", item.attributes.text("user.id"), model)
    return (key_of("session", item.session, model), installation) if item.session else (installation,)


def _map_point(point: Point, options: MappingOptions) -> Iterator[Fact]:
    if point.value is None:
        yield SkipReason.OTHER_METRIC
        return
    item = SessionItem(CLAUDE_CODE, point.name, point.time_ns, point.attributes, options)
    # What is derived inside the transaction must fit the log's numbers, or one point would fail the whole export.
    amount = as_amount(point.value, "a point's value", most=MAX_AMOUNT // 10**6 if point.name == _COST else MAX_AMOUNT)
    unit = _UNITS.get(point.name) or one_line(point.unit)
    value = round(amount * (10**9 if point.name == _COST else 1000 if unit == "s" else 1))
    series = series_of(point, item.session)
    kind = NANO_USD if point.name == _COST else point.attributes.text("type") if point.name == _TOKENS else None
    spend = None
    if kind and kind in (NANO_USD, *TOKEN_KINDS):
        sample = _empty_sample(item)
        like = event("cost.sampled", sample, series, item.time, item.context)
        spend = MeteredSpend(_accounts_of(item, sample.model_ref)[0], kind, like)
    metric = None if point.name == _COST else _metric(item, point.name, value, "ms" if unit == "s" else unit)
    yield CounterReading(series, point.cumulative, point.time_ns, value, metric, spend)


def _metric(item: SessionItem, name: str, value: int, unit: str) -> MetricSample:
    attributes, person = item.attributes, item.options.person(item.attributes)
    return MetricSample(
        name=one_line(name),
        value=value,
        additive=True,
        unit=unit or None,
        subject_kind="developer" if person else "session" if item.session else "agent",
        subject_ref=person or item.session or CLAUDE_CODE.name,
        occurred_at=item.time,
        dimensions={name: text for name in _DIMENSIONS if (text := attributes.text(name))} or None,
        labels=item.options.labels(attributes),
    )
