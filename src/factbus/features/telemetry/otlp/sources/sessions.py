"""What the coding agents' log records have in common. Each belongs to a session, and the session is the run."""

from collections.abc import Iterator, Mapping
from hashlib import sha256
from typing import Literal

from msgspec.structs import replace

from factbus.connectors.coding_agents import CodingAgent, accesses_of
from factbus.connectors.providers import UNKNOWN
from factbus.events.event import Event
from factbus.events.masking import excerpt
from factbus.events.payloads import CostSample, EdgeObservation, FindingReport, evidence
from factbus.events.payloads.fields import Payload
from factbus.events.record import Actor
from factbus.features.telemetry.calls.reports import CallReport, Trust, key_of, ref_of
from factbus.features.telemetry.otlp.facts import (
    SOURCE,
    MappingOptions,
    ReportedCall,
    event,
    fact_id,
    model_call,
    run_context,
)
from factbus.features.telemetry.otlp.items import Attributes, Point, Value, as_time, one_line
from factbus.features.telemetry.otlp.messages import Surface, observed

MAX_RESOURCE_CHARS = 4096

HookFault = Literal["hook_failed", "hook_timed_out"]
_HOOK_FAULTS: dict[HookFault, str] = {"hook_failed": "failed", "hook_timed_out": "timed out or was interrupted"}


class SessionItem:
    """A log record, span or point from a coding agent. `key` is the same whenever the item is sent again."""

    def __init__(
        self, agent: CodingAgent, name: str, time_ns: int, attributes: Attributes, options: MappingOptions
    ) -> None:
        self.agent, self.attributes, self.options = agent, attributes, options
        self.time = as_time(time_ns)
        # Not `gen_ai.conversation.id`, where a subagent puts its own id.
        session = attributes.text("conversation.id", "session.id")
        self.session = excerpt(session)[:200] if session and "@" in session else session
        # Sequence numbers start again when a session is resumed, and old versions have none.
        self.key = key_of(name, time_ns, self.session, sorted(attributes.own.items()))
        self.context = run_context(attributes, self.session, agent.name)

    def empty_sample(self, provider: str) -> CostSample:
        """Who used which model, and when."""
        return CostSample(
            provider_ref=provider,
            model_ref=self.attributes.text("model") or UNKNOWN,
            session_ref=self.session,
            input_tokens=0,
            output_tokens=0,
            cost_micro_usd=0,
            occurred_at=self.time,
            actor=self.options.person(self.attributes),
            provenance="estimated",
            labels=self.options.labels(self.attributes),
            agent_ref=self.agent.name,
        )

    def call(
        self,
        sample: CostSample,
        *,
        accounts: tuple[str, ...] = (),
        named_by: str | None = None,
        trust: Trust = Trust.FIRST_HAND,
        failed: bool = False,
        error_type: str | None = None,
    ) -> ReportedCall:
        """`accounts` are the agent's running totals that include the call. `named_by` is a `SpanLink`'s key."""
        report = CallReport(
            key=self.key,
            ref=ref_of(sample),
            reporter=self.agent.name,
            trust=trust,
            parent=named_by,
            names_agent=not named_by,
            failed=failed,
            accounts=() if failed else accounts,
            sample=sample,
        )
        return model_call(report, self.context, duration_ms=self.attributes.count("duration_ms"), error_type=error_type)

    def request(self, id: str | None) -> Event:
        accepted = evidence.RequestAccepted(request_id=id)
        return event("request.accepted", accepted, fact_id(self.time, self.key), self.time, self.context)

    def excerpts(self, surface: Surface, text: Value, tool: str | None = None) -> Iterator[Event]:
        if self.options.observe_text and text not in ("<REDACTED>", "[REDACTED]"):
            yield from observed(surface, text, self.attributes, self.key, self.time, self.context, tool)

    def hook_fault(self, fault: HookFault, hook: str) -> Iterator[Event]:
        """A gap for each hook that did not finish, and one finding for each session, hook and fault."""
        gap = evidence.GapReported(reason_code=fault, subject=hook)
        yield event("gap.reported", gap, f"otel:gap:{key_of(self.key, fault)}", self.time, self.context)
        gating = hook == self.agent.before_tool
        effect = "may have run without passing the gate" if gating else "may be missing from the record"
        finding = FindingReport(
            kind="forensic",
            severity="high" if gating else "medium",
            subject_kind="session" if self.session else "agent",
            subject_ref=self.session or self.agent.name,
            title=f"A {hook} hook of {self.agent.name} {_HOOK_FAULTS[fault]}: a tool call {effect}",
            detail_hash=sha256(self.key.encode()).hexdigest(),
            occurred_at=self.time,
        )
        id = f"otel:finding:{key_of(self.session or self.key, hook, fault)}"
        yield event("finding.reported", finding, id, self.time, self.context)


class LoggedToolCall:
    """The events for a tool call, under the ids that the hooks give them too. With no id, the record's key serves."""

    def __init__(self, item: SessionItem, tool: str | None, call_id: str | None) -> None:
        self._item = item
        self._tool = evidence.Tool(name=tool or UNKNOWN)
        self._id = call_id or item.key

    def decided(self, *, allowed: bool, source: str | None, by_person: bool) -> Iterator[Event]:
        item, tool = self._item, self._tool
        if by_person:
            person = item.options.person(item.attributes)
            context = replace(item.context, actor=Actor(type="human", id=person) if person else None)
            approval = evidence.ApprovalRecorded(
                decision="approve" if allowed else "reject", tool=tool, operation_id=self._id, reason_code=source
            )
            yield replace(self._event("approval.recorded", approval), context=context)
        else:
            verdict = evidence.Authorization(decision="allow" if allowed else "deny", policy_id=source)
            ruling = evidence.PolicyDecided(authorization=verdict, tool=tool, operation_id=self._id)
            yield self._event("policy.decided", ruling)
        if not allowed:
            yield self.rejected(source)

    def rejected(self, reason: str | None) -> Event:
        refusal = evidence.ToolRejected(tool=self._tool, operation_id=self._id, outcome="rejected", reason_code=reason)
        return self._event("tool.rejected", refusal)

    def failed(self, error_type: str | None) -> Event:
        took = self._item.attributes.count("duration_ms")
        failure = evidence.ToolFailed(
            tool=self._tool, operation_id=self._id, outcome="failed", duration_ms=took, error_type=error_type
        )
        return self._event("tool.failed", failure)

    def completed(self) -> Event:
        took = self._item.attributes.count("duration_ms")
        success = evidence.ToolCompleted(tool=self._tool, operation_id=self._id, outcome="succeeded", duration_ms=took)
        return self._event("tool.completed", success)

    def edges(self, action: str, tool_input: Mapping[str, object]) -> list[Event]:
        """`action` is the tool's name as `accesses_of` takes it."""
        item = self._item
        edges = (
            EdgeObservation(
                origin_kind="session" if item.session else "agent",
                origin_ref=item.session or item.agent.name,
                resource_kind=access.resource_kind,
                resource_ref=one_line(access.resource, MAX_RESOURCE_CHARS),
                mode=access.mode,
                source=SOURCE,
                confidence="attributed" if item.session else "approximate",
                tool_ref=self._tool.name,
                observed_at=item.time,
                labels=item.options.labels(item.attributes),
            )
            for access in accesses_of(action, tool_input)
        )
        return [self._event("edge.observed", edge, index) for index, edge in enumerate(edges)]

    def _event(self, type: str, payload: Payload, index: int = 0) -> Event:
        item = self._item
        id = item.agent.event_id(item.session or "", self._id, type, index)
        return event(type, payload, id, item.time, item.context)


def series_of(point: Point, session: str | None) -> str:
    """The key of the running total that the point reads."""
    # Resumed and parallel processes share all their attributes, so only the start tells their totals apart.
    # A delta is a total that is read once: sending it again then adds nothing either.
    period = point.start_ns, None if point.cumulative else point.time_ns
    return key_of(point.name, period, session, sorted(point.attributes.own.items()))


def is_false(value: Value) -> bool:
    """Some agents send their booleans as strings."""
    return str(value).lower() == "false"
