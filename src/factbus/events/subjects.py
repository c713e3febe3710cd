"""What a record is about: its actors, run, sessions, resource, effect and approval.

- An actor is named by the envelope or by the payload. `agent:billing` and `billing` are one actor.
- A hook's accesses have no envelope. Their source is the agent, and their session is the run.
- Of a tenant's own types, only the envelope is read.
"""

import re
from collections.abc import Callable, Iterator
from typing import Literal

import msgspec
from msgspec import Struct

from factbus.events.catalog import EVIDENCE_TYPES
from factbus.events.record import Record

SubjectKind = Literal["actor", "run", "session", "resource", "effect", "approval"]

_ACTOR_KINDS = frozenset({"agent", "identity", "developer", "user", "person"})
# A word with a digit in it, such as the invoice in "Review INV-7731".
_REFERENCE = re.compile(r"(?<![\w-])(?=[\w-]*\d)\w[\w-]+\w")
_MAX_REFERENCES = 4


class EventSubject(Struct, frozen=True, gc=False):
    """`names` are what search finds it by. One that has none can only be filtered by."""

    kind: SubjectKind
    id: str
    names: tuple[str, ...] = ()


class _ObservationNames(Struct, rename="pascal", gc=False):
    actor: str | None = None
    agent_ref: str | None = None
    session_ref: str | None = None
    resource_ref: str | None = None
    origin_kind: str | None = None
    origin_ref: str | None = None
    subject_kind: str | None = None
    subject_ref: str | None = None
    source: str | None = None


class _ApprovalNames(Struct, gc=False):
    id: str = msgspec.field(name="ApprovalID")
    action: str = msgspec.field(name="Action")


class _EffectNames(Struct, gc=False):
    system: str
    id: str


class _ToolName(Struct, gc=False):
    name: str


class _StepNames(Struct, gc=False):
    external_reference: _EffectNames | None = None
    tool: _ToolName | None = None


class _RequestNames(Struct, gc=False):
    name: str | None = None
    request_id: str | None = None


class _LeaseNames(Struct, gc=False):
    holder_agent_ref: str | None = None
    holder_sid: str | None = None
    holder_run_ref: str | None = None


def actor_id(name: str) -> str:
    return name.removeprefix("agent:")


def tool_resource(tool: str) -> str:
    """A tool's name as a resource: `mcp__erp__refund` is `erp/refund`."""
    return tool.removeprefix("mcp__").replace("__", "/", 1) if tool.startswith("mcp__") else tool


def subjects_of(record: Record) -> list[EventSubject]:
    """One may come twice, with different names."""
    header, found = record.header, []
    if actor := header.actor:
        found.append(EventSubject("actor", actor.id) if actor.id.startswith("tok_") else _agent(actor.id))
    if run := header.execution_id:
        found.append(EventSubject("run", run, (run,) if header.event_type in EVIDENCE_TYPES else ()))
    if record.payload and (read := _READERS.get(header.event_type)):
        try:
            found += read(record, record.payload)
        except msgspec.ValidationError:  # An admin may publish work events, with any further fields.
            return found
    return found


def _agent(name: str) -> EventSubject:
    id = actor_id(name)
    return EventSubject("actor", id, (id, f"agent:{id}"))


def _session(id: str) -> EventSubject:
    return EventSubject("session", id, (id,))


def _resource(name: str) -> EventSubject:
    """A path is also found by its file's name, and `schema.table` by the table's."""
    path = name.replace("\\", "/").rstrip("/")
    return EventSubject("resource", name, (name, path.rpartition("/" if "/" in path else ".")[2]))


def _in_observation(record: Record, payload: bytes) -> Iterator[EventSubject]:
    named = _decode_observation(payload)
    if named.actor:
        yield EventSubject("actor", actor_id(named.actor))
    if named.agent_ref:
        yield _agent(named.agent_ref)
    if named.session_ref:
        yield _session(named.session_ref)
    if named.resource_ref:
        yield _resource(named.resource_ref)
    kind, name = named.origin_kind or named.subject_kind, named.origin_ref or named.subject_ref
    if name and kind in _ACTOR_KINDS:
        yield _agent(name) if kind == "agent" else EventSubject("actor", actor_id(name))
    elif name and kind == "session":
        yield _session(name)
        if named.source == "hook":
            yield from (_agent(record.source), EventSubject("run", name))


def _in_approval(record: Record, payload: bytes) -> Iterator[EventSubject]:
    approval = msgspec.json.decode(payload, type=_ApprovalNames)
    yield EventSubject("approval", approval.id, (approval.id, approval.action))


def _in_request(record: Record, payload: bytes) -> Iterator[EventSubject]:
    request = msgspec.json.decode(payload, type=_RequestNames)
    if run := record.header.execution_id:
        references = _REFERENCE.findall(request.name or "")[:_MAX_REFERENCES]
        yield EventSubject("run", run, tuple(filter(None, (request.name, request.request_id, *references))))


def _in_attempt(record: Record, payload: bytes) -> Iterator[EventSubject]:
    if tool := _decode_step(payload).tool:
        resource = _resource(tool_resource(tool.name))
        yield EventSubject("resource", resource.id, (*resource.names, tool.name))


def _in_outcome(record: Record, payload: bytes) -> Iterator[EventSubject]:
    if made := _decode_step(payload).external_reference:
        number = made.id[len(made.id.rstrip("0123456789")) :]
        yield EventSubject("effect", f"{made.system}:{made.id}", (made.id, f"{made.system}:{made.id}", number))
        yield EventSubject("resource", made.id)


def _in_lease(record: Record, payload: bytes) -> Iterator[EventSubject]:
    lease = msgspec.json.decode(payload, type=_LeaseNames)
    if lease.holder_agent_ref:
        yield _agent(lease.holder_agent_ref)
    if lease.holder_sid:
        yield _session(lease.holder_sid)
    if lease.holder_run_ref:
        yield EventSubject("run", lease.holder_run_ref)


_decode_observation = msgspec.json.Decoder(_ObservationNames).decode
_decode_step = msgspec.json.Decoder(_StepNames).decode

_READERS: dict[str, Callable[[Record, bytes], Iterator[EventSubject]]] = {
    "cost.sampled": _in_observation,
    "edge.observed": _in_observation,
    "finding.reported": _in_observation,
    "metric.sampled": _in_observation,
    "guardrail.observed": _in_observation,
    "approval.requested": _in_approval,
    "approval.resolved": _in_approval,
    "request.accepted": _in_request,
    "tool.attempted": _in_attempt,
    "tool.completed": _in_outcome,
    "effect.confirmed": _in_outcome,
    "work.lease.acquired": _in_lease,
    "work.lease.ended": _in_lease,
}
