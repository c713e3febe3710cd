"""Saving and running workflows."""

from collections.abc import AsyncGenerator, Mapping
from typing import Any

from factbus.client.calling import Api
from factbus.client.modes import Mode, call, stream
from factbus.features.workflows import api
from factbus.features.workflows.api import DryRun, RunStatus, Workflow, WorkflowRun

WorkflowDefinition = Mapping[str, Any] | str
"""A workflow's `name` and `steps`, as a mapping or as YAML or JSON text."""
RunInputs = Mapping[str, str] | None


class Workflows(Api[Mode]):
    """`client.workflows`."""

    @call
    async def create(self, definition: WorkflowDefinition) -> Workflow:
        return await self._call(api.CREATE, **_body(definition))

    @call
    async def replace(self, id: str, definition: WorkflowDefinition) -> Workflow:
        return await self._call(api.REPLACE, id, **_body(definition))

    @call
    async def get(self, id: str) -> Workflow:
        return await self._call(api.GET, id)

    @stream
    def list(self) -> AsyncGenerator[Workflow, None]:
        return self._each(api.LIST)

    @call
    async def delete(self, id: str) -> None:
        await self._call(api.DELETE, id)

    @call
    async def dry_run(self, id: str, inputs: RunInputs = None) -> DryRun:
        """What a run would do. Nothing is changed."""
        return await self._call(api.DRY_RUN, id, inputs=inputs)

    @call
    async def run(self, id: str, inputs: RunInputs = None, *, idempotency_key: str | None = None) -> WorkflowRun:
        """Start a run, whose steps act as this token, and return at once."""
        return await self._call(api.START_RUN, id, inputs=inputs, idempotency_key=idempotency_key)

    @call
    async def get_run(self, id: str, *, wait: float = 0) -> WorkflowRun:
        """With `wait`, as soon as it has ended, or after that many seconds."""
        return await self._call(api.GET_RUN, id, wait=wait)

    @stream
    def runs(
        self, *, workflow_id: str | None = None, status: RunStatus | None = None, limit: int | None = None
    ) -> AsyncGenerator[WorkflowRun, None]:
        """Newest first."""
        return self._each(api.LIST_RUNS, workflow_id=workflow_id, status=status, limit=limit)

    @call
    async def cancel_run(self, id: str) -> WorkflowRun:
        return await self._call(api.CANCEL_RUN, id)


def _body(definition: WorkflowDefinition) -> dict[str, Any]:
    if isinstance(definition, str):
        return {"body": definition.encode(), "body_media_type": "application/yaml"}
    return {"body": dict(definition)}
