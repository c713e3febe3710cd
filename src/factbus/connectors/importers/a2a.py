"""A2A tasks, in protocol 1.0 and 0.3: who gave work to which agent. Messages and artifacts are not recorded."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from factbus.connectors.importers.files import name_beside
from factbus.connectors.importers.importer import Importer, Options, Skipped, event_id
from factbus.errors import InvalidError
from factbus.events.event import Event
from factbus.events.payloads import EdgeObservation, Tool, ToolFailed, ToolRejected
from factbus.events.record import Context

SOURCE = "a2a"
_UNFINISHED = {"submitted", "working", "unknown", "unspecified"}
_MAX_UNFINISHED = 10_000


class _Status(Struct):
    state: str = "unknown"
    timestamp: datetime | None = None


class _Task(Struct, rename="camel"):
    """A task, or an update of its status."""

    status: _Status
    id: str = ""
    task_id: str = ""
    context_id: str = ""

    @property
    def key(self) -> str:
        return self.task_id or self.id

    @property
    def state(self) -> str:
        return self.status.state.removeprefix("TASK_STATE_").lower().replace("_", "-")[:40]

    @property
    def time(self) -> datetime:
        time = self.status.timestamp or datetime.now(UTC)
        return time if time.tzinfo else time.replace(tzinfo=UTC)  # the protocol's times are in UTC


class A2aTasks(Importer):
    def __init__(self, path: Path, options: Options) -> None:
        super().__init__(path, options)
        self._agent: str | None = None
        # A stream reports a task before anyone knows whether it will be rejected.
        self._unfinished: dict[str, Event] = {}

    def convert(self, record: dict[str, Any]) -> Iterator[Event | Skipped]:
        if name := _card_name(record):
            self._agent = name
            yield Skipped("an agent card, which names the agent and is no access")
        elif not (tasks := _tasks_in(record)):
            yield Skipped("a request, message, artifact or error, not a task")
        else:
            for task in msgspec.convert(tasks, list[_Task]):
                yield from self._advance(task)

    def finish(self) -> Iterator[Event]:
        yield from self._unfinished.values()

    def _advance(self, task: _Task) -> Iterator[Event]:
        if not task.key:
            raise InvalidError("The task has no id.")
        event = self._event(task, self.options.server or self._agent or self._agent_beside())
        self._unfinished.pop(task.key, None)
        if task.state not in _UNFINISHED:
            yield event
            return
        self._unfinished[task.key] = event
        if len(self._unfinished) > _MAX_UNFINISHED:
            yield self._unfinished.pop(next(iter(self._unfinished)))

    def _event(self, task: _Task, agent: str) -> Event:
        session, caller = task.context_id or task.key, self.options.origin
        if task.state in ("rejected", "failed", "canceled", "cancelled"):
            step = ToolRejected if task.state == "rejected" else ToolFailed
            return Event.of(
                step(tool=Tool(name=f"a2a:{agent}"), operation_id=task.key, attempt=1, outcome=task.state),
                id=event_id(SOURCE, session, task.key, task.state),
                source=SOURCE,
                time=task.time,
                context=Context(execution_id=session),
            )
        edge = EdgeObservation(
            origin_kind="agent" if caller else "session",
            origin_ref=caller or session,
            resource_kind="a2a.agent",
            resource_ref=agent,
            mode="unknown",
            source="a2a",
            confidence="attributed" if caller else "approximate",
            observed_at=task.time,
            labels={"task_id": task.key, "context_id": session, "task_state": task.state},
        )
        return Event.of(edge, id=event_id(SOURCE, session, task.key), source=SOURCE)

    def _agent_beside(self) -> str:
        cards = (self.path.with_name(name) for name in ("agent-card.json", "agent.json"))
        given = self.options.paths
        self._agent = name_beside(self.path, given, _card_name) or name_beside(self.path, cards, _card_name)
        if self._agent:
            return self._agent
        raise InvalidError(
            "Nothing says which agent ran this task.",
            hint="Name it with --server, or import its agent card together with it.",
        )


def _card_name(record: dict[str, Any]) -> str | None:
    match record:
        case {"name": str(name), "skills": _} | {"name": str(name), "capabilities": _}:
            return name
    return None


def _tasks_in(message: dict[str, Any]) -> Any:
    match message.get("result", message):
        case {"task": task} | {"statusUpdate": task}:
            return [task]
        case {"tasks": tasks}:
            return tasks
        case ({"kind": "task" | "status-update"} | {"status": dict()}) as task:
            return [task]
    return None
