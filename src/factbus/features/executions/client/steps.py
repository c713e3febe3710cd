"""What the body of a recorded tool call or model call can say about it."""

import re
import sys
import time
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

from factbus.client.digests import digest
from factbus.connectors.pricing import priced
from factbus.errors import InvalidError
from factbus.events import payloads as p
from factbus.events.record import Context

_CODE = re.compile(r"[\w.:/-]{1,128}", re.ASCII)
_ERROR_MARKS = ("is_error", "isError")


class EventId(str):
    """The id of an event that is already in the spool. Asyncio code may await it, and need not."""

    def __await__(self) -> Generator[None, None, str]:
        yield from ()
        return str(self)


# Emits a step of a run, under the id of its parent event.
RecordStep = Callable[..., EventId]


@dataclass
class OperationRecorder:
    """One use of a tool, over however many attempts."""

    id: str
    tool: p.Tool
    idempotency_key: str | None
    input_digest: str | None
    record: RecordStep
    attempts: int = 0
    authorization: p.Authorization | None = None
    approval_id: str | None = None
    # The caller's policy and the server's rules under which it was let through. A success uses that up.
    allowed_under: object = None
    last_event_id: str | None = None
    is_reserved: bool = False

    @property
    def identity(self) -> tuple[str, str | None, str | None]:
        """What a retry has in common with it."""
        return self.tool.name, self.idempotency_key, self.input_digest

    @contextmanager
    def reserved(self) -> Generator[None]:
        """While one attempt waits for its approval, or runs under it."""
        self.is_reserved = True
        try:
            yield
        finally:
            self.is_reserved = False

    def propose(self, kept_input: object) -> None:
        """Begin a new decision, to which no earlier approval applies."""
        self.authorization = self.approval_id = self.allowed_under = None
        self.record_step(p.ToolProposed, kept_input)

    def record_step(self, step: Callable[..., p.Payload], kept_input: object = None, **fields: Any) -> EventId:
        """Record a step, as the child of this operation's last one."""
        payload = step(
            tool=self.tool,
            operation_id=self.id,
            idempotency_key=self.idempotency_key,
            input_digest=self.input_digest,
            authorization=self.authorization,
            approval_id=self.approval_id,
            **fields,
        )
        event_id = self.record(payload, self.last_event_id, kept_input)
        self.last_event_id = str(event_id)
        return event_id


class _TimedCall:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._earlier_error = sys.exception()
        self._result_digest: str | None = None

    def result(self, value: object) -> None:
        """Record the digest of what came back."""
        self._result_digest = digest(value)

    def _duration_ms(self) -> int:
        return round((time.monotonic() - self._began) * 1000)

    def _why_unknown(self, error: BaseException | None) -> str | None:
        """Why this error leaves the outcome unknown, or None if it is a plain failure."""
        # A retry made inside `except TimeoutError:` has that timeout as its context, and is not to blame for it.
        if error is None or error is self._earlier_error:
            return None
        if isinstance(error, BaseExceptionGroup):
            return next(filter(None, map(self._why_unknown, error.exceptions)), None)
        if isinstance(error, CancelledError) or not isinstance(error, Exception):
            return "canceled"
        # Libraries have timeouts of their own, which share no base class.
        names = " ".join(kind.__name__ for kind in type(error).__mro__)
        if "Timeout" in names or "DeadlineExceeded" in names:
            return "timeout"
        if "ConnectionReset" in names or "RemoteProtocolError" in names or "ServerDisconnected" in names:
            return "connection_lost"
        return self._why_unknown(error.__cause__ or error.__context__)


class ToolCall(_TimedCall):
    """One attempt to use a tool."""

    def __init__(self, operation: OperationRecorder) -> None:
        super().__init__()
        operation.attempts += 1
        self._operation = operation
        self._reference: p.ExternalReference | None = None
        self._failure: str | None = None
        self.operation_id = operation.id
        self.attempt = operation.attempts
        self.idempotency_key = operation.idempotency_key
        self.approval_id = operation.approval_id

    def result(self, value: object) -> None:
        """Record the digest of what came back. An MCP result that is marked as an error makes the attempt a failure."""
        super().result(value)
        marks = (value.get(name) if isinstance(value, Mapping) else getattr(value, name, None) for name in _ERROR_MARKS)
        if any(mark is True for mark in marks):
            self._failure = self._failure or "tool_error"

    def fail(self, code: str | int) -> None:
        """Record that the attempt failed, although nothing is raised. `code` is a name or a number, not a message."""
        if not _CODE.fullmatch(str(code)):
            self._failure = "tool_error"  # the attempt failed, even if the caller catches this
            raise InvalidError(
                "A failure's code is at most 128 letters, digits and _.:/- characters.",
                field="code",
                hint="Give a name such as card_declined. A message could hold what must stay out of the log.",
            )
        self._failure = str(code)

    def confirm(self, *, system: str, id: object, type: str | None = None) -> EventId:
        """Record that another system confirmed the effect, and what it calls the thing that was made or changed."""
        self._reference = p.ExternalReference(system=system, type=type, id=str(id))
        self._operation.allowed_under = None
        return self._operation.record_step(p.EffectConfirmed, attempt=self.attempt, external_reference=self._reference)

    def _end(self, error: BaseException | None) -> None:
        record = partial(self._operation.record_step, attempt=self.attempt, duration_ms=self._duration_ms())
        if self._failure and not self._why_unknown(error):
            record(p.ToolFailed, outcome="failed", error_type=self._failure)
        elif error is None:
            self._operation.allowed_under = None
            record(
                p.ToolCompleted,
                outcome="succeeded",
                external_reference=self._reference,
                result_digest=self._result_digest,
            )
        elif reason := self._why_unknown(error):
            record(p.ToolOutcomeUnknown, outcome="unknown", error_type=type(error).__name__, reason_code=reason)
        else:
            record(p.ToolFailed, outcome="failed", error_type=type(error).__name__)


class ModelCall(_TimedCall):
    """One call to a model."""

    def __init__(
        self, model: p.Model, input_digest: str | None, context: Context, record: RecordStep, agent: str | None = None
    ) -> None:
        super().__init__()
        self._model = model
        self._input_digest = input_digest
        self._agent = agent
        self._context = context
        self._record = record
        self._sample: p.CostSample | None = None

    def usage(
        self,
        *,
        input_tokens: int,
        output_tokens: int,
        call_ref: str | None = None,
        cache_read_tokens: int | None = None,
        cache_creation_5m_tokens: int | None = None,
        cache_creation_1h_tokens: int | None = None,
        reasoning_tokens: int | None = None,
        audio_input_tokens: int | None = None,
        audio_output_tokens: int | None = None,
        image_input_tokens: int | None = None,
        image_output_tokens: int | None = None,
        service_tier: str | None = None,
        cost_micro_usd: int | None = None,
        labels: dict[str, str] | None = None,
    ) -> None:
        """Record what the call used. The other counts are parts of `input_tokens` and `output_tokens`.

        The cost defaults to the tenant's price, else the list price.
        `call_ref` is the provider's id for the response. With it, a call that OpenTelemetry also reports counts once.
        """
        self._sample = p.CostSample(
            provider_ref=str(self._model.provider),
            model_ref=self._model.name,
            agent_ref=self._agent,
            session_ref=self._context.execution_id,
            occurred_at=datetime.now(UTC),
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cache_read_tokens=cache_read_tokens,
            cache_creation_5m_tokens=cache_creation_5m_tokens,
            cache_creation_1h_tokens=cache_creation_1h_tokens,
            reasoning_tokens=reasoning_tokens,
            audio_input_tokens=audio_input_tokens,
            audio_output_tokens=audio_output_tokens,
            image_input_tokens=image_input_tokens,
            image_output_tokens=image_output_tokens,
            service_tier=service_tier,
            cost_micro_usd=cost_micro_usd or 0,
            price_source=None if cost_micro_usd is None else "stated",
            unpriced=cost_micro_usd is None or None,
            call_ref=call_ref,
            labels=labels,
        )

    def _end(self, error: BaseException | None) -> None:
        sample = self._sample
        called = p.ModelCalled(
            model=self._model,
            call_ref=sample.call_ref if sample else None,
            input_digest=self._input_digest,
            result_digest=self._result_digest,
            input_tokens=sample.input_tokens if sample else None,
            output_tokens=sample.output_tokens if sample else None,
            outcome="succeeded" if error is None else "unknown" if self._why_unknown(error) else "failed",
            error_type=None if error is None else type(error).__name__,
            duration_ms=self._duration_ms(),
        )
        event_id = self._record(called, None)
        if sample:
            self._record(priced(sample) if sample.unpriced else sample, event_id)
