"""Saving and running workflows."""

from collections.abc import AsyncGenerator, Mapping
from typing import Any

import msgspec

from factbus.client.calling import Api
from factbus.client.http import segment
from factbus.client.modes import Mode, call, stream
from factbus.client.polling import poll
from factbus.features.workflows.shapes import DryRun, RunStatus, Workflow, WorkflowRun
from factbus.ids import new_id

__all__ = ["WORKFLOWS", "WorkflowRun", "Workflows"]

WORKFLOWS = "/v1/m/orchestration/workflows"

Definition = Mapping[str, Any] | str
"""A workflow's `name` and `steps`, as a mapping or as YAML or JSON text."""
Inputs = Mapping[str, str] | None


class Workflows(Api[Mode]):
    """`client.workflows`."""

    @call
    async def create(self, definition: Definition) -> Workflow:
        body, headers = _encoded(definition)
        answer = await self._http.post(WORKFLOWS, body, headers=headers | {"Idempotency-Key": new_id()})
        return msgspec.convert(answer, Workflow)

    @call
    async def replace(self, id: str, definition: Definition) -> Workflow:
        body, headers = _encoded(definition)
        return msgspec.convert(await self._http.put(f"{WORKFLOWS}/{segment(id)}", body, headers=headers), Workflow)

    @call
    async def get(self, id: str) -> Workflow:
        return msgspec.convert(await self._http.get(f"{WORKFLOWS}/{segment(id)}"), Workflow)

    @stream
    async def list(self) -> AsyncGenerator[Workflow, None]:
        async for item in self._http.items(WORKFLOWS):
            yield msgspec.convert(item, Workflow)

    @call
    async def delete(self, id: str) -> None:
        await self._http.delete(f"{WORKFLOWS}/{segment(id)}")

    @call
    async def dry_run(self, id: str, inputs: Inputs = None) -> DryRun:
        """What a run would do. Nothing is changed."""
        answer = await self._http.post(f"{WORKFLOWS}/{segment(id)}/dry-run", {"inputs": inputs or {}}, repeatable=True)
        return msgspec.convert(answer, DryRun)

    @call
    async def run(self, id: str, inputs: Inputs = None, *, idempotency_key: str | None = None) -> WorkflowRun:
        """Start a run, whose steps act as this token, and return at once."""
        path, headers = f"{WORKFLOWS}/{segment(id)}/runs", {"Idempotency-Key": idempotency_key or new_id()}
        return msgspec.convert(await self._http.post(path, {"inputs": inputs or {}}, headers=headers), WorkflowRun)

    @call
    async def get_run(self, id: str, *, wait: float = 0) -> WorkflowRun:
        """With `wait`, as soon as it has ended, or after that many seconds."""
        answer = await poll(self._http, f"{WORKFLOWS}/runs/{segment(id)}", wait, lambda run: run["status"] != "running")
        return msgspec.convert(answer, WorkflowRun)

    @stream
    async def runs(
        self, *, workflow_id: str | None = None, status: RunStatus | None = None, limit: int | None = None
    ) -> AsyncGenerator[WorkflowRun, None]:
        """Newest first."""
        async for item in self._http.items(f"{WORKFLOWS}/runs", limit=limit, workflow_id=workflow_id, status=status):
            yield msgspec.convert(item, WorkflowRun)

    @call
    async def cancel_run(self, id: str) -> WorkflowRun:
        answer = await self._http.post(f"{WORKFLOWS}/runs/{segment(id)}/cancel", headers={"Idempotency-Key": new_id()})
        return msgspec.convert(answer, WorkflowRun)


def _encoded(definition: Definition) -> tuple[object, dict[str, str]]:
    if isinstance(definition, str):
        return definition.encode(), {"Content-Type": "application/yaml"}
    return dict(definition), {}
