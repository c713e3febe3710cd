"""Which mapping reads an item: the first coding agent that claims it, or else the one for its signal."""

from collections.abc import Iterator

from factbus.features.telemetry.otlp.facts import Fact, Options, Skipped
from factbus.features.telemetry.otlp.items import Item, LogRecord, Point, Span
from factbus.features.telemetry.otlp.messages import map_message_log
from factbus.features.telemetry.otlp.sources.coding_agents import CODING_AGENTS
from factbus.features.telemetry.otlp.spans import map_span
from factbus.features.telemetry.otlp.usage import names_usage

_METRICS_OF_SPANS = ("gen_ai.", "llm.", "operation.cost", "strands.", "adk.", "litellm.")


def facts_of(item: Item, options: Options) -> Iterator[Fact]:
    """Raises `UnusableItemError` for an item that we would read, but cannot."""
    for source in CODING_AGENTS:
        if source.claims(item):
            return source.facts_of(item, options)
    match item:
        case Span():
            return map_span(item, options)
        case LogRecord():
            return map_message_log(item, options)
        case Point():
            return _map_point(item)


def _map_point(point: Point) -> Iterator[Fact]:
    if point.name.startswith(_METRICS_OF_SPANS):
        yield Skipped.REPEATED_METRIC
    else:
        yield Skipped.UNREAD_USAGE if names_usage([point.name]) else Skipped.OTHER_METRIC
