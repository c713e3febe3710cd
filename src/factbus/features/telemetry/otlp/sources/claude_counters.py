"""Claude Code's counters, whether they arrive as deltas or as running totals."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from factbus.connectors.coding_agents import CLAUDE_CODE
from factbus.events.payloads import CostSample, MetricSample
from factbus.features.telemetry.calls.accounts import NANO_USD, TOKEN_KINDS
from factbus.features.telemetry.calls.reports import key_of
from factbus.features.telemetry.otlp.facts import Fact, Options, Reading, Skipped, Spend, event
from factbus.features.telemetry.otlp.items import MAX_AMOUNT, Point, as_amount, one_line
from factbus.features.telemetry.otlp.sources.sessions import SessionItem, series_of

PREFIX = "claude_code."

_CONTEXT_WINDOW = re.compile(r"(.+)\[(\w+)\]")
_COST = f"{PREFIX}cost.usage"
_TOKENS = f"{PREFIX}token.usage"
_UNITS = {
    f"{PREFIX}session.count": "sessions",
    f"{PREFIX}lines_of_code.count": "lines",
    f"{PREFIX}commit.count": "commits",
    f"{PREFIX}active_time.total": "s",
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


def empty_sample(item: SessionItem) -> CostSample:
    sample = item.empty_sample("anthropic")
    suffixed = _CONTEXT_WINDOW.fullmatch(sample.model_ref)
    return replace(sample, model_ref=suffixed[1], context_window=suffixed[2]) if suffixed else sample


def accounts_of(item: SessionItem, model: str) -> tuple[str, ...]:
    """The totals that this usage is part of, narrowest first. Metrics are often stripped of their session."""
    installation = key_of("installation", item.attributes.text("user.id"), model)
    return (key_of("session", item.session, model), installation) if item.session else (installation,)


def map_point(point: Point, options: Options) -> Iterator[Fact]:
    if point.value is None:
        yield Skipped.OTHER_METRIC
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
        sample = empty_sample(item)
        like = event("cost.sampled", sample, series, item.time, item.context)
        spend = Spend(accounts_of(item, sample.model_ref)[0], kind, like)
    metric = None if point.name == _COST else _metric(item, point.name, value, "ms" if unit == "s" else unit)
    yield Reading(series, point.cumulative, point.time_ns, value, metric, spend)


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
