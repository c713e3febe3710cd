"""What mapping an item yields, and what every mapping needs to know."""

import re
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from typing import NamedTuple

from factbus.connectors.coding_agents import CodingAgent
from factbus.events.event import Event
from factbus.events.payloads import MetricSample
from factbus.events.payloads.evidence import Model, ModelCalled
from factbus.events.payloads.fields import Payload
from factbus.events.record import Actor, Context
from factbus.features.telemetry.calls.reports import CallReport, SpanLink
from factbus.features.telemetry.otlp.items import Attributes, Value
from factbus.ids import derived_id

SOURCE = "otel"

_CODE = re.compile(r"[A-Za-z0-9_.:/-]{1,128}")


class SkipReason(Enum):
    """Why something that arrived is not in the log."""

    MALFORMED = "A time, an id or a number was unusable. The exporter was told which."
    FORBIDDEN = "A policy does not let the token publish what it would have become."
    UNREAD_USAGE = "Token counts in a form that factbus does not read. Spend may be missing them."
    REPEATED_USAGE = "It repeats a call that is counted from another span or log record."
    OTHER_SPAN = "Neither a model call nor a tool call."
    AGENT_SPAN = "An agent's own span. Its usage repeats that of its model calls."
    OTHER_LOG = "A log record that tells of no model call, tool call or decision."
    REPEATED_METRIC = "A model client's metric, which repeats its spans."
    OTHER_METRIC = "A metric that is not one of a coding agent's counters."
    NO_TOOL_DETAILS = "A coding agent's telemetry did not say what a tool touched. Its hooks do, if they are set up."
    NO_REQUEST_ID = "A Claude Code span that cannot be matched with its log event, which is counted instead."


class ReportedCall(NamedTuple):
    """A report of a model call: its cost if it turns out to be believed, and its evidence if it is the first."""

    report: CallReport
    cost: Event
    evidence: Event


class MeteredSpend(NamedTuple):
    """`like` is an empty cost sample that says who used which model, and when. A `sign` of -1 subtracts."""

    account: str
    kind: str
    like: Event
    sign: int = 1


class CounterReading(NamedTuple):
    """A counter's value so far. `metric` is for its increase, and `spend` for what that adds to an account."""

    series: str
    cumulative: bool
    time_ns: int
    value: int
    metric: MetricSample | None
    spend: MeteredSpend | None


class UnnumberedCall(NamedTuple):
    """A tool call that came with no id. `events` are its outcome and then its edges, and `key` names its record."""

    agent: CodingAgent
    session: str
    tool: str
    key: str
    events: list[Event]


class ToolReport(NamedTuple):
    """A span of a tool call. `reporter` tells one MCP client or server from another, and is empty for a framework."""

    trace: str
    span_id: str
    reporter: str
    tool: str
    end_ns: int
    event_ids: list[str]


class FallbackEvent(NamedTuple):
    """An event that a hook reports better. It is left out if the log has the id `unless`, from that hook."""

    event: Event
    unless: str


Fact = Event | FallbackEvent | ReportedCall | ToolReport | UnnumberedCall | CounterReading | SpanLink | SkipReason


@dataclass(frozen=True)
class MappingOptions:
    """`user` is the person that the sender's token names."""

    user: str | None = None
    label_attributes: tuple[str, ...] = ()
    observe_text: bool = False

    def person(self, attributes: Attributes) -> str | None:
        # Never `user.id`, where frameworks put the agent's customer.
        return self.user or attributes.text("user.email", "enduser.id")

    def labels(self, attributes: Attributes) -> dict[str, str] | None:
        return {name: text for name in self.label_attributes if (text := attributes.text(name))} or None


def fact_id(time: datetime, key: str) -> str:
    return derived_id(time, bytes.fromhex(key))


def event(type: str, payload: Payload, id: str, time: datetime, context: Context | None = None) -> Event:
    return Event(id=id, type=type, source=SOURCE, time=time, payload=payload, context=context)


def run_context(attributes: Attributes, run: str | None, agent: str) -> Context:
    return Context(
        actor=Actor(type="ai_agent", id=agent),
        execution_id=run,
        environment=attributes.text("deployment.environment.name", "deployment.environment"),
    )


def session_of(attributes: Attributes) -> str | None:
    return attributes.text("gen_ai.conversation.id", "session.id")


def code(value: Value) -> str | None:
    """The value if it looks like an identifier. Error types and the names that a model makes up can be any text."""
    return str(value) if isinstance(value, str | int) and _CODE.fullmatch(str(value)) else None


def model_call(
    report: CallReport, context: Context, *, duration_ms: int | None, error_type: str | None = None
) -> ReportedCall:
    sample, time = report.sample, report.sample.occurred_at
    evidence = ModelCalled(
        model=Model(name=sample.model_ref, provider=sample.provider_ref),
        call_ref=sample.call_ref,
        input_tokens=sample.input_tokens if any(report.usage) else None,
        output_tokens=sample.output_tokens if any(report.usage) else None,
        outcome="failed" if report.failed else "succeeded",
        error_type=error_type,
        duration_ms=duration_ms,
    )
    return ReportedCall(
        report,
        event("cost.sampled", sample, fact_id(time, report.key), time, context),
        event("model.called", evidence, fact_id(time, report.key[::-1]), time, context),
    )
