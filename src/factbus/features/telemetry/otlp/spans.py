"""Spans of model and tool calls become costs, accesses and evidence. `sources/` knows how each library writes them."""

import re
from collections.abc import Iterator
from functools import lru_cache

from msgspec.structs import replace

from factbus.connectors.pricing import micro_usd, priced
from factbus.connectors.providers import UNKNOWN
from factbus.events.masking import scrub
from factbus.events.payloads import CostSample, EdgeObservation
from factbus.events.payloads.evidence import Tool, ToolCompleted, ToolFailed
from factbus.events.record import Context
from factbus.features.telemetry.calls.reports import (
    MATCH_PERIOD_SECONDS,
    CallReport,
    MatchKey,
    ReporterKind,
    SpanLink,
    Trust,
    key_of,
    ref_of,
)
from factbus.features.telemetry.otlp import messages
from factbus.features.telemetry.otlp.facts import (
    SOURCE,
    Fact,
    MappingOptions,
    SkipReason,
    ToolReport,
    code,
    event,
    fact_id,
    model_call,
    run_context,
    session_of,
)
from factbus.features.telemetry.otlp.items import OtlpSpan, UnusableItemError, as_time
from factbus.features.telemetry.otlp.sources.bedrock import BedrockSpan
from factbus.features.telemetry.otlp.sources.gen_ai import GenAiSpan, SpanRole
from factbus.features.telemetry.otlp.sources.google_adk import GoogleAdkSpan
from factbus.features.telemetry.otlp.sources.litellm import LiteLlmSpan
from factbus.features.telemetry.otlp.sources.openinference import LangChainSpan, OpenAiAgentsSpan, OpenInferenceSpan
from factbus.features.telemetry.otlp.sources.strands import StrandsSpan
from factbus.features.telemetry.otlp.sources.vercel_ai import VercelAiSpan
from factbus.features.telemetry.otlp.usage import TokenUsage, names_usage

# The first that claims a span reads it. Each departs from the `gen_ai` conventions.
_LIBRARIES = (
    LiteLlmSpan,
    VercelAiSpan,
    StrandsSpan,
    GoogleAdkSpan,
    BedrockSpan,
    LangChainSpan,
    OpenAiAgentsSpan,
    OpenInferenceSpan,
)
_TRUST = {"com.anthropic.sdk": Trust.FIRST_HAND, "opentelemetry.instrumentation.anthropic": Trust.MISCOUNTS}
_IDS = re.compile(r"(?!0{32})[0-9a-f]{32} (?!0{16})[0-9a-f]{16}")


def map_span(span: OtlpSpan, options: MappingOptions) -> Iterator[Fact]:
    reading = _reading_of(span)
    role, agent = reading.role(), reading.agent()
    if key := _key(span.trace_id, span.span_id):
        yield SpanLink(key=key, parent=_parent_key(span), agent=agent)
    match role:
        case SpanRole.MODEL:
            yield from _model_call(reading, agent, options)
        case SpanRole.TOOL:
            yield from _tool_call(reading, agent, options)
        case SpanRole.AGENT:
            yield SkipReason.AGENT_SPAN
        case SpanRole.REPEAT:
            yield SkipReason.REPEATED_USAGE
        case SpanRole.OTHER:
            yield SkipReason.UNREAD_USAGE if names_usage(span.attributes.own) else SkipReason.OTHER_SPAN
        case SpanRole.FREE:
            yield SkipReason.OTHER_SPAN


def span_key(span: OtlpSpan) -> str:
    if (key := _key(span.trace_id, span.span_id)) is None:
        raise UnusableItemError("a trace id is not 16 bytes, or a span id is not 8 (in JSON, both are hex)")
    return key


def _reading_of(span: OtlpSpan) -> GenAiSpan:
    for library in _LIBRARIES:
        if library.claims(span):
            return library(span)
    return GenAiSpan(span)


def _model_call(reading: GenAiSpan, agent: str | None, options: MappingOptions) -> Iterator[Fact]:
    span, attributes, key = reading.span, reading.attributes, span_key(reading.span)
    usage, failed = reading.usage(), reading.has_failed()
    sample = _with_cost(_sample(reading, usage, agent, options), usage, reading)
    report = CallReport(
        key=key,
        parent=_parent_key(span),
        ref=ref_of(sample) or (_failure_ref(reading) if failed and not sample.input_tokens else None),
        match_key=_match_key(reading, sample),
        reporter=key_of(span.scope)[:8],
        trust=next((trust for scope, trust in _TRUST.items() if span.scope.startswith(scope)), Trust.ORDINARY),
        names_agent=agent is not None,
        failed=failed,
        sample=sample,
    )
    context = _context(span, agent)
    yield model_call(report, context, duration_ms=_duration_ms(span), error_type=code(attributes.get("error.type")))
    if usage.unexplained or (not (failed or any(report.usage)) and names_usage(reading.unread_attributes())):
        yield SkipReason.UNREAD_USAGE
    for name, id in reading.proposals():
        yield from messages.proposal(name, id, sample.occurred_at, context)
    if options.observe_text:
        yield from messages.excerpts(attributes, sample.call_ref or key, sample.occurred_at, context)


def _sample(reading: GenAiSpan, usage: TokenUsage, agent: str | None, options: MappingOptions) -> CostSample:
    span, attributes = reading.span, reading.attributes
    return CostSample(
        provider_ref=reading.provider(),
        model_ref=reading.model(),
        session_ref=session_of(attributes),
        input_tokens=usage.input,
        output_tokens=usage.output,
        cost_micro_usd=0,
        occurred_at=as_time(span.end_ns or span.start_ns),
        cache_read_tokens=usage.cache_read,
        cache_creation_5m_tokens=usage.cache_write - usage.cache_write_1h or None,
        cache_creation_1h_tokens=usage.cache_write_1h or None,
        reasoning_tokens=usage.reasoning,
        audio_input_tokens=usage.media.get("input_audio_tokens"),
        audio_output_tokens=usage.media.get("output_audio_tokens"),
        image_input_tokens=usage.media.get("input_image_tokens"),
        image_output_tokens=usage.media.get("output_image_tokens"),
        actor=options.person(attributes),
        service_tier=reading.service_tier(),
        provenance="estimated",
        labels=options.labels(attributes),
        call_ref=reading.response_id(),
        agent_ref=agent or _service(span),
    )


def _with_cost(sample: CostSample, usage: TokenUsage, reading: GenAiSpan) -> CostSample:
    listed = replace(sample, unpriced=True) if usage.unexplained else priced(sample, usage.media)
    if (dollars := reading.stated_dollars()) is None:
        return listed
    # A library that only looked up the list price must not override the tenant's own prices. It rounds as a float.
    if not listed.unpriced and abs(micro_usd(dollars) - listed.cost_micro_usd) <= 1:
        return listed
    return replace(sample, cost_micro_usd=micro_usd(dollars), price_source="stated")


def _tool_call(reading: GenAiSpan, agent: str | None, options: MappingOptions) -> Iterator[Fact]:
    span, attributes, key = reading.span, reading.attributes, span_key(reading.span)
    time, duration_ms, context = as_time(span.end_ns or span.start_ns), _duration_ms(span), _context(span, agent)
    tool, operation = Tool(name=reading.tool()), reading.tool_call_id() or span.span_id
    outcome_id, edge_id = fact_id(time, key), fact_id(time, key_of(key, "edge"))
    reporter = key_of(span.scope, span.kind)[:8] if "mcp.method.name" in attributes.own else ""
    trace = key_of("tools", span.trace_id)
    yield ToolReport(trace, span.span_id, reporter, scrub(tool.name), span.end_ns, [outcome_id, edge_id])
    if reading.has_failed():
        error_type = code(attributes.get("error.type"))
        failure = ToolFailed(
            tool=tool, operation_id=operation, outcome="failed", duration_ms=duration_ms, error_type=error_type
        )
        yield event("tool.failed", failure, outcome_id, time, context)
    else:
        success = ToolCompleted(tool=tool, operation_id=operation, outcome="succeeded", duration_ms=duration_ms)
        yield event("tool.completed", success, outcome_id, time, context)
        edge = EdgeObservation(
            origin_kind="agent",
            origin_ref=agent or _service(span),
            resource_kind="tool",
            resource_ref=tool.name,
            mode="unknown",
            source=SOURCE,
            confidence="attributed",
            tool_ref=tool.name,
            observed_at=time,
            labels=options.labels(attributes),
        )
        yield event("edge.observed", edge, edge_id, time, context)
    if options.observe_text:
        yield from messages.tool_excerpts(attributes, tool.name, key, time, context)


def _failure_ref(reading: GenAiSpan) -> str:
    """A call that failed has no response id, so its reports are matched only by where and when it began."""
    return key_of("failure", _process(reading.span), reading.requested_model(), reading.span.start_ns // 10**9)


def _match_key(reading: GenAiSpan, sample: CostSample) -> MatchKey | None:
    """A framework's span, or OpenInference's with outputs hidden, can lack an id and lie outside the client's span."""
    span = reading.span
    if span.scope.endswith(".langchain"):
        kind = ReporterKind.FRAMEWORK
    elif sample.call_ref:
        kind = ReporterKind.IDENTIFIED
    elif reading.IS_FRAMEWORK:
        kind = ReporterKind.FRAMEWORK
    elif span.scope.startswith("openinference."):
        kind = ReporterKind.CLIENT
    else:
        return None
    key = key_of("look", _process(span), sample.input_tokens, sample.output_tokens)
    return MatchKey(key, kind, span.end_ns // (MATCH_PERIOD_SECONDS * 10**9)) if sample.input_tokens else None


def _key(trace_id: str, span_id: str) -> str | None:
    """None if either id is malformed."""
    return _key_of_ids(trace_id, span_id) if len(trace_id) == 32 and len(span_id) == 16 else None


@lru_cache(maxsize=1024)  # A span's key is needed for each of its facts, and for each span below it.
def _key_of_ids(trace_id: str, span_id: str) -> str | None:
    return key_of(trace_id, span_id) if _IDS.fullmatch(f"{trace_id} {span_id}") else None


def _parent_key(span: OtlpSpan) -> str | None:
    if not span.parent_id:
        return None
    return _key(span.trace_id, span.parent_id) or key_of(span.trace_id, span.parent_id)


def _process(span: OtlpSpan) -> str | None:
    return span.attributes.text("service.instance.id", "service.name")


def _service(span: OtlpSpan) -> str:
    return span.attributes.text("service.name") or UNKNOWN


def _context(span: OtlpSpan, agent: str | None) -> Context:
    return run_context(span.attributes, span.trace_id, agent or _service(span))


def _duration_ms(span: OtlpSpan) -> int | None:
    return round((span.end_ns - span.start_ns) / 1e6) if 0 < span.start_ns <= span.end_ns else None
