"""The hook inputs of Claude Code, Codex and Gemini CLI: each tool call as evidence, and as edges once it has run.

Content is not recorded.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from factbus.connectors.coding_agents import CODEX, CodingAgent, accesses_of, mcp_action
from factbus.errors import InvalidError
from factbus.events import payloads as p
from factbus.events.event import Event
from factbus.events.record import Actor, Context

HookStep = Literal["proposed", "completed", "failed", "rejected"]

_Name = Annotated[str, Meta(min_length=1, max_length=512)]


class _McpContext(Struct):
    server_name: str
    tool_name: str


class ToolHook(Struct):
    """What the three agents' inputs about a tool call have between them."""

    hook_event_name: str
    tool_name: _Name
    session_id: _Name | None = None
    tool_use_id: _Name | None = None
    tool_input: Any = None
    tool_response: Any = None
    cwd: str | None = None
    timestamp: str | None = None
    duration_ms: Annotated[float, Meta(ge=0, le=1e15)] | None = None
    is_interrupt: bool | None = None
    mcp_context: _McpContext | None = None

    @property
    def action(self) -> str:
        """The tool's name in policies and approvals."""
        mcp = self.mcp_context
        return mcp_action(mcp.server_name, mcp.tool_name) if mcp else self.tool_name

    @property
    def arguments(self) -> dict[str, Any]:
        return self.tool_input if isinstance(self.tool_input, dict) else {}

    @property
    def step(self) -> HookStep:
        if self.hook_event_name in {"PreToolUse", "BeforeTool"}:
            return "proposed"
        response = self.tool_response if isinstance(self.tool_response, dict) else {}
        failed = response.get("error") if self.hook_event_name == "AfterTool" else response.get("isError") is True
        return "failed" if failed or self.hook_event_name == "PostToolUseFailure" else "completed"


def read_tool_hook(agent: CodingAgent, hook_input: object) -> ToolHook | None:
    """None if it is not one of this agent's hooks about a tool call."""
    if not isinstance(hook_input, dict) or "hook_event_name" not in hook_input:
        raise InvalidError("This is not a hook's input: it has no `hook_event_name`.")
    is_about_a_tool = hook_input["hook_event_name"] in (agent.before_tool, *agent.after_tool)
    return msgspec.convert(hook_input, ToolHook) if is_about_a_tool else None


@dataclass(frozen=True)
class HookedCall:
    """A tool call with the ids that it is recorded under."""

    agent: CodingAgent
    hook: ToolHook
    session: str
    operation_id: str

    @classmethod
    def as_named(cls, agent: CodingAgent, hook: ToolHook) -> "HookedCall":
        if not (hook.session_id and hook.tool_use_id):
            raise InvalidError("A tool call's hook needs a `session_id` and a `tool_use_id`.")
        return cls(agent, hook, hook.session_id, hook.tool_use_id)

    @property
    def tool(self) -> p.Tool:
        """Under the name that the agent's telemetry uses, since either may be the first to report it."""
        name = self.hook.tool_name
        if self.agent is CODEX:
            name = "exec_command" if name == "Bash" else name.split("__", 2)[-1] if name.startswith("mcp__") else name
        return p.Tool(name=name)

    def events(self, now: datetime, key: str | None = None) -> Iterator[Event]:
        """`key` stands for the call in the ids of its events, where that is not its operation's id."""
        hook = self.hook
        step: dict[str, Any] = {"tool": self.tool, "operation_id": self.operation_id, "attempt": 1}
        took_ms = None if hook.duration_ms is None else round(hook.duration_ms)
        if hook.step == "proposed":
            yield self._event("tool.proposed", p.ToolProposed(**step), now, key)
        elif hook.step == "failed":
            error_type = "interrupted" if hook.is_interrupt else None
            failure = p.ToolFailed(**step, outcome="failed", error_type=error_type, duration_ms=took_ms)
            yield self._event("tool.failed", failure, now, key)
        else:
            yield self._event(
                "tool.completed", p.ToolCompleted(**step, outcome="succeeded", duration_ms=took_ms), now, key
            )
            yield from self._edges(now, key)

    def rejection(self, reason_code: str, approval_id: str | None, now: datetime, key: str | None = None) -> Event:
        payload = p.ToolRejected(
            tool=self.tool,
            operation_id=self.operation_id,
            outcome="rejected",
            approval_id=approval_id,
            reason_code=reason_code,
        )
        return self._event("tool.rejected", payload, now, key)

    def _edges(self, now: datetime, key: str | None) -> Iterator[Event]:
        for index, access in enumerate(accesses_of(self.hook.action, self.hook.arguments, self.hook.cwd)):
            edge = p.EdgeObservation(
                origin_kind="session",
                origin_ref=self.session,
                resource_kind=access.resource_kind,
                resource_ref=access.resource,
                mode=access.mode,
                source="hook",
                confidence="attributed",
                tool_ref=self.tool.name,
                observed_at=now,
            )
            id = self.agent.event_id(self.session, key or self.operation_id, "edge.observed", index)
            yield Event(id=id, type="edge.observed", source=self.agent.name, time=now, payload=edge)

    def _event(self, type: str, payload: p.Payload, now: datetime, key: str | None) -> Event:
        id = self.agent.event_id(self.session, key or self.operation_id, type)
        run = Context(actor=Actor(type="ai_agent", id=self.agent.name), execution_id=self.session)
        return Event(id=id, type=type, source=self.agent.name, time=now, payload=payload, context=run)
