"""An agent's run, recorded as evidence: one event for each decision or effect, with digests in place of content."""

from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager, nullcontext
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, TypedDict, Unpack, overload

import msgspec

from factbus.client.calling import Api
from factbus.client.connection import Connection
from factbus.client.digests import as_arguments, as_json, digest
from factbus.client.modes import Async, BlockingScope, Mode, Sync, scope
from factbus.client.wire import as_plain
from factbus.events import payloads as p
from factbus.events.event import Event
from factbus.events.normalising import normalise
from factbus.events.record import Actor, Context
from factbus.events.schemas import schema_of
from factbus.events.submission import ContextForm
from factbus.features.approvals.api.decisions import CallDecision
from factbus.features.approvals.client.gatekeeper import (
    AgentStoppedError,
    Gatekeeper,
    ToolDeniedError,
    cause_of,
    raise_if_denied,
)
from factbus.features.executions.client.step_sender import StepSender
from factbus.features.executions.client.steps import EventId, ModelCall, OperationRecorder, ToolCall
from factbus.ids import new_id
from factbus.tooluse.calls import ToolUse

_ACTOR_TYPES = {"agent": "ai_agent", "user": "human", "human": "human", "service": "service"}


class RunRecorder(msgspec.Struct):
    """Emits the steps of one execution, with the context that they share."""

    sender: StepSender
    context: Context
    source: str
    first_event_id: str | None = None
    operations: dict[tuple[str, str | None, str | None], OperationRecorder] = {}

    def record(self, payload: p.Payload, parent_event_id: str | None = None, kept_input: object = None) -> EventId:
        context = msgspec.structs.replace(self.context, parent_event_id=parent_event_id or self.first_event_id)
        event = Event.of(payload, source=self.source, time=datetime.now(UTC), context=context)
        return self.sender.emit(event, kept_input)

    @property
    def agent(self) -> str | None:
        actor = self.context.actor
        return actor.id.removeprefix("agent:") if actor and actor.type == "ai_agent" else None


current_run: ContextVar[RunRecorder | None] = ContextVar("factbus_run", default=None)


class RunDetails(TypedDict, total=False):
    """The arguments of `execution()`. `parent` is the id of a run in another process."""

    actor: str | Actor
    name: str
    input: object
    id: str
    parent: str
    source: str
    environment: str
    region: str


@asynccontextmanager
async def open_run(
    connection: Connection,
    mode: type[Mode],
    sender: StepSender,
    parent: RunRecorder | None,
    about: RunDetails,
) -> AsyncGenerator["Run[Mode]", None]:
    if unknown := about.keys() - RunDetails.__optional_keys__:
        raise TypeError(f"execution() got an unexpected keyword argument {unknown.pop()!r}")
    outer = parent or RunRecorder(sender, Context(), "sdk")
    actor = about.get("actor") or outer.context.actor
    if isinstance(actor, str):
        # An address taken for an agent's name would stay in the header, which no erasure reaches.
        otherwise = "human" if "@" in actor else "ai_agent"
        actor = Actor(type=_ACTOR_TYPES.get(actor.partition(":")[0], otherwise), id=actor)
    context = Context(
        actor=actor,
        execution_id=str(about.get("id") or new_id()),
        parent_execution_id=about.get("parent") or outer.context.execution_id,
        environment=about.get("environment") or outer.context.environment,
        region=about.get("region") or outer.context.region,
    )
    recorder = RunRecorder(sender, context, about.get("source") or outer.source)
    accepted = p.RequestAccepted(name=about.get("name") or None, input_digest=_digest(about.get("input")))
    _check(context, ContextForm)
    _check(accepted, p.RequestAccepted)
    recorder.first_event_id = recorder.record(accepted, outer.first_event_id)
    surrounding = current_run.get()
    current_run.set(recorder)
    try:
        yield Run(connection, mode, recorder)
    finally:
        current_run.set(surrounding)


class Run(Api[Mode]):
    """One execution of an agent."""

    def __init__(self, connection: Connection, mode: type[Mode], trail: RunRecorder) -> None:
        super().__init__(connection, mode)
        self._recorder = trail
        self._gatekeeper = Gatekeeper(connection, Async, trail.sender.send_costs)
        self.id = str(trail.context.execution_id)

    @overload
    def execution(self: "Run[Sync]", **about: Unpack[RunDetails]) -> AbstractContextManager["Run[Sync]", None]: ...
    @overload
    def execution(self: "Run[Async]", **about: Unpack[RunDetails]) -> AbstractAsyncContextManager["Run[Async]"]: ...
    def execution(self, **about: Unpack[RunDetails]) -> Any:
        """A child run, such as a sub-agent's. It inherits what is not given."""
        child = open_run(self._connection, self._mode, self._recorder.sender, self._recorder, about)
        return BlockingScope(child) if issubclass(self._mode, Sync) else child

    @scope
    async def tool(
        self,
        name: str,
        *,
        input: object = None,
        idempotency_key: object = None,
        retry_of: ToolCall | None = None,
        version: str | None = None,
        policy: str | None = None,
        allowed: bool = True,
        approval: bool = False,
        approval_timeout: float | None = None,
        reason: str | None = None,
        preview: str | None = None,
        keep_input: bool = False,
    ) -> AsyncGenerator[ToolCall, None]:
        """Record one attempt to use a tool: the block is the attempt. The server's rules may first hold or deny it.

        The same name, `idempotency_key` and `input` again in this run is a retry, and so is a call with `retry_of`.
        `policy` names the rule of yours that decided, and `allowed` is what it said. With `approval` the block waits
        for a person even if no rule says so. They are shown `reason` and `preview` (by default the input).
        With `keep_input` the server keeps the input too, outside the log.
        """
        tool, key = p.Tool(name=name, version=version), None if idempotency_key in (None, "") else str(idempotency_key)
        ruling = p.Authorization(decision="allow", policy_id=policy or None)
        _check(p.PolicyDecided(tool=tool, idempotency_key=key, authorization=ruling), p.PolicyDecided)
        use, agent = _as_use(name, input), self._recorder.agent
        decision = await self._gatekeeper.decide(use, agent=agent, session=self.id)
        operation, needs_approval = self._operation(tool, input, key, retry_of), approval or decision.verdict == "hold"
        grounds = policy, approval, keep_input, decision.verdict, decision.rules
        with operation.reserved() if needs_approval else nullcontext():
            if not allowed or operation.allowed_under != grounds:
                operation.propose(input if keep_input or decision.keep_input else None)
                _record_decision(operation, decision, policy, allowed=allowed, approval=approval)
                if needs_approval:
                    if preview is None and input is not None:
                        preview = as_json(input).decode()
                    await self._await_approval(operation, use, decision, reason, preview, approval_timeout)
                operation.allowed_under = grounds
            call = ToolCall(operation)
            operation.record_step(p.ToolAttempted, attempt=call.attempt)
            try:
                yield call
            except BaseException as error:
                call._end(error)
                raise
            call._end(None)

    @scope
    async def model(self, name: str, *, provider: str, input: object = None) -> AsyncGenerator[ModelCall, None]:
        """Record the block as one call to a model. Raises `AgentStoppedError` if the agent may make none."""
        try:
            facts = {"agent": self._recorder.agent, "session": self.id, "model": name, "provider": provider}
            await self._gatekeeper.require_running(**facts)
        except AgentStoppedError as stop:
            denial = p.PolicyDecided(authorization=p.Authorization(decision="deny"), reason_code=stop.reason_code)
            self._recorder.record(denial)
            raise
        # Charged to no agent, its cost would escape the budget of the token's agent.
        agent = self._recorder.agent or self._gatekeeper.agent
        call = ModelCall(
            p.Model(name=name, provider=provider), _digest(input), self._recorder.context, self._recorder.record, agent
        )
        try:
            yield call
        except BaseException as error:
            call._end(error)
            raise
        call._end(None)

    def _operation(self, tool: p.Tool, input: object, key: str | None, retry_of: ToolCall | None) -> OperationRecorder:
        """An earlier one only for the same input, and not while it is reserved: no other call shares its approval."""
        input_digest = _digest(input)
        key = key or (retry_of.idempotency_key if retry_of else None)
        fresh = OperationRecorder(new_id(), tool, key, input_digest, self._recorder.record)
        if retry_of and retry_of._operation.identity == fresh.identity:
            found = retry_of._operation
        else:
            found = self._recorder.operations.setdefault(fresh.identity, fresh) if key else fresh
        return fresh if found.is_reserved else found

    async def _await_approval(
        self,
        operation: OperationRecorder,
        use: ToolUse,
        decision: CallDecision,
        reason: str | None,
        preview: str | None,
        timeout: float | None,
    ) -> None:
        try:
            granted = await self._gatekeeper.hold(
                use,
                decision,
                agent=self._recorder.agent,
                subject_ref=operation.idempotency_key or operation.id,
                input_digest=operation.input_digest,
                preview=preview,
                reason=reason,
                execution_id=self.id,
                operation_id=operation.id,
                timeout=timeout,
            )
        except BaseException as error:
            reason_code, operation.approval_id = cause_of(error)
            operation.record_step(p.ToolRejected, outcome="rejected", reason_code=reason_code)
            raise
        operation.approval_id = granted.id


def _as_use(name: str, input: object) -> ToolUse:
    arguments = as_arguments(input)
    if isinstance(arguments, dict):
        return ToolUse(name, arguments)
    return ToolUse(name, {"command": arguments} if isinstance(arguments, str) else {}, has_named_arguments=False)


def _record_decision(
    operation: OperationRecorder, decision: CallDecision, policy: str | None, *, allowed: bool, approval: bool
) -> None:
    """Record the stricter of the server's decision and the caller's, and raise if that is a denial."""
    ruled, reason_code = decision.authorization, None
    if decision.verdict != "deny" and not allowed:
        ruled = p.Authorization(decision="deny", policy_id=policy or None)
    elif decision.verdict in {"allow", "unchecked"} and approval:
        ruled = p.Authorization(decision="require_approval", policy_id=policy or None)
    elif decision.verdict != "allow":
        reason_code = decision.reason_code
    elif policy:
        ruled, reason_code = p.Authorization(decision="allow", policy_id=policy), decision.reason_code
    else:
        return  # Nothing authorised it, and no decision is made up: the timeline then shows an unauthorised effect.
    operation.authorization = ruled
    operation.record_step(p.PolicyDecided, reason_code=reason_code)
    if ruled.decision == "deny":
        operation.record_step(p.ToolRejected, outcome="rejected", reason_code=reason_code or "policy_denied")
        raise_if_denied(decision)
        raise ToolDeniedError(f"{policy or 'A policy'} does not allow {operation.tool.name}.")


def _check(said: msgspec.Struct, shape: type[p.Payload]) -> None:
    """Raise now what the server would refuse later, when the work is done and its evidence lost."""
    normalise(as_plain(said), schema_of(shape), "")


def _digest(content: object) -> str | None:
    return None if content is None else digest(content)
