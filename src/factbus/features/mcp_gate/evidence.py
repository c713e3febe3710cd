"""What the gate records: one execution for its lifetime, and each tool call's steps, with digests for content."""

import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

from factbus.client.digests import digest
from factbus.client.sender import SpoolSender
from factbus.client.spool import SpoolError
from factbus.events import payloads as p
from factbus.events.event import Event
from factbus.events.record import Actor, Context
from factbus.features.approvals.api.decisions import CallDecision
from factbus.features.inputs.client import input_entries
from factbus.ids import new_id
from factbus.tooluse.calls import ToolUse

SOURCE = "mcp-gate"
SEND_SECONDS = 1

log = logging.getLogger("factbus")


class GateRun:
    """The execution begins with its first step, so a session that calls no tool leaves none."""

    def __init__(self, server: str, sender: SpoolSender) -> None:
        self.server = server
        self.id = new_id()
        self.agent: str | None = None
        self._sender = sender
        self._first_event_id: str | None = None
        self._unsaved: list[bytes] = []

    def add_step(self, payload: p.Payload, parent_event_id: str | None, kept_input: object = None) -> str:
        """Returns the event's id. It is in the spool after the next `save`."""
        if self._first_event_id is None:
            self._first_event_id = self._add(p.RequestAccepted(name=f"Calls to {self.server}"), self._context(None))
        event_id = self._add(payload, self._context(parent_event_id or self._first_event_id))
        self._unsaved += input_entries(event_id, kept_input)
        return event_id

    def add_observations(self, payloads: Iterable[p.Payload]) -> None:
        for payload in payloads:
            self._add(payload, None)

    def save(self) -> bool:
        """Write to the spool in one transaction. What could not be written is tried again the next time."""
        try:
            self._sender.spool.add(self._unsaved)
        except SpoolError as error:
            log.warning("%s", error)
            return False
        self._unsaved = []
        self._sender.wake()
        return True

    def send(self) -> None:
        """Wait, briefly, until factbus has what was saved."""
        with suppress(SpoolError):
            self._sender.flush(SEND_SECONDS)

    def _context(self, parent_event_id: str | None) -> Context:
        actor = Actor(type="ai_agent", id=self.agent) if self.agent else None
        return Context(actor=actor, execution_id=self.id, parent_event_id=parent_event_id)

    def _add(self, payload: p.Payload, context: Context | None) -> str:
        event = Event.of(payload, id=new_id(), source=SOURCE, time=datetime.now(UTC), context=context)
        self._unsaved.append(msgspec.json.encode(event))
        return str(event.id)


class CallEvidence:
    """The steps of one tool call, each the child of the one before."""

    def __init__(self, run: GateRun, use: ToolUse) -> None:
        self.operation_id = new_id()
        self.action = use.tool
        self.input_digest = digest(use.input)
        self.approval_id: str | None = None
        self._run = run
        self._input = use.input
        self._authorization: p.Authorization | None = None
        self._last_event_id: str | None = None
        self._began: float | None = None

    def decided(self, decision: CallDecision) -> None:
        self._add(p.ToolProposed, self._input if decision.keep_input else None)
        self._authorization = decision.authorization
        self._add(p.PolicyDecided, reason_code=decision.reason_code)

    def rejected(self, reason_code: str) -> None:
        self._add(p.ToolRejected, attempt=1 if self._began else None, outcome="rejected", reason_code=reason_code)
        self._run.save()

    def attempted(self) -> bool:
        """Whether the attempt is in the spool, as it must be before the server hears of the call."""
        if self._began is None:
            self._began = time.monotonic()
            self._add(p.ToolAttempted, attempt=1)
        return self._run.save()

    def completed(self, result: object) -> None:
        self._end(p.ToolCompleted, outcome="succeeded", result_digest=digest(result))

    def failed(self, error_type: str) -> None:
        self._end(p.ToolFailed, outcome="failed", error_type=error_type)

    def unknown(self, reason_code: str) -> None:
        self._end(p.ToolOutcomeUnknown, outcome="unknown", reason_code=reason_code)

    def _end(self, step: Callable[..., p.Payload], **fields: Any) -> None:
        assert self._began is not None
        self._add(step, attempt=1, duration_ms=round((time.monotonic() - self._began) * 1000), **fields)
        self._run.save()

    def _add(self, step: Callable[..., p.Payload], kept_input: object = None, **fields: Any) -> None:
        payload = step(
            tool=p.Tool(name=self.action),
            operation_id=self.operation_id,
            input_digest=self.input_digest,
            authorization=self._authorization,
            approval_id=self.approval_id,
            **fields,
        )
        self._last_event_id = self._run.add_step(payload, self._last_event_id, kept_input)
