"""Claude Code."""

from collections.abc import Iterator

from factbus.connectors.otlp import claude_code
from factbus.connectors.otlp.counters import map_point
from factbus.connectors.otlp.facts import Fact, Options
from factbus.connectors.otlp.items import Item, LogRecord, Point, Span


def claims(item: Item) -> bool:
    if isinstance(item, LogRecord):
        return claude_code.event_name(item) is not None
    return item.name.startswith(claude_code.PREFIX)


def facts_of(item: Item, options: Options) -> Iterator[Fact]:
    match item:
        case Span():
            return claude_code.map_span(item, options)
        case LogRecord():
            return claude_code.map_event(claude_code.event_name(item) or "", item, options)
        case Point():
            return map_point(item, options)
