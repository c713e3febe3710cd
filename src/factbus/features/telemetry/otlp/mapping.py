"""Which mapping reads an item: the first coding agent that claims it, or else the one for its signal."""

from collections.abc import Iterator
from typing import Protocol

from factbus.features.telemetry.otlp.facts import Fact, MappingOptions, SkipReason
from factbus.features.telemetry.otlp.items import Item, LogRecord, OtlpSpan, Point
from factbus.features.telemetry.otlp.messages import map_message_log
from factbus.features.telemetry.otlp.sources import claude_code, codex, gemini_cli
from factbus.features.telemetry.otlp.spans import map_span
from factbus.features.telemetry.otlp.usage import names_usage

_CODING_AGENTS: tuple["_CodingAgentSource", ...] = (claude_code, codex, gemini_cli)
_METRICS_OF_SPANS = ("gen_ai.", "llm.", "operation.cost", "strands.", "adk.", "litellm.")


class _CodingAgentSource(Protocol):
    """A module that reads everything which one program sends."""

    def claims(self, item: Item) -> bool:
        """Whether the item came from this program."""

    def facts_of(self, item: Item, options: MappingOptions) -> Iterator[Fact]: ...


def facts_of(item: Item, options: MappingOptions) -> Iterator[Fact]:
    """Raises `UnusableItemError` for an item that we would read, but cannot."""
    for source in _CODING_AGENTS:
        if source.claims(item):
            return source.facts_of(item, options)
    match item:
        case OtlpSpan():
            return map_span(item, options)
        case LogRecord():
            return map_message_log(item, options)
        case Point():
            return _map_point(item)


def _map_point(point: Point) -> Iterator[Fact]:
    if point.name.startswith(_METRICS_OF_SPANS):
        yield SkipReason.REPEATED_METRIC
    else:
        yield SkipReason.UNREAD_USAGE if names_usage([point.name]) else SkipReason.OTHER_METRIC
