"""An A2A agent, over JSON-RPC or HTTP+JSON, in version 1.0 or 0.3."""

import json
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress

import httpx2
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.helpers import new_data_part
from a2a.types import a2a_pb2 as a2a
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict

from factbus.features.peers.calls import Peer, PeerCallError, PeerRequest
from factbus.features.peers.lifecycle import PeerStatus
from factbus.features.peers.tables import StoredBinding, StoredSpec

MAX_ID_LENGTH = 1000

_STATES = {
    a2a.TASK_STATE_SUBMITTED: ("working", "working"),
    a2a.TASK_STATE_WORKING: ("working", "working"),
    a2a.TASK_STATE_INPUT_REQUIRED: ("waiting", "input_required"),
    a2a.TASK_STATE_AUTH_REQUIRED: ("waiting", "auth_required"),
    a2a.TASK_STATE_COMPLETED: ("succeeded", "completed"),
    a2a.TASK_STATE_FAILED: ("failed", "failed"),
    a2a.TASK_STATE_REJECTED: ("failed", "rejected"),
    a2a.TASK_STATE_CANCELED: ("canceled", "canceled"),
}
# Errors that come before any work is done, as an internal error may not.
_REFUSALS = (
    errors.ContentTypeNotSupportedError,
    errors.ExtensionSupportRequiredError,
    errors.InvalidParamsError,
    errors.InvalidRequestError,
    errors.MethodNotFoundError,
    errors.UnsupportedOperationError,
    errors.VersionNotSupportedError,
)


@asynccontextmanager
async def connect(http: httpx2.AsyncClient, url: str, spec: StoredSpec, binding: StoredBinding) -> AsyncIterator[Peer]:
    """The URL is the agent's base, or that of its card if it ends in `.json`."""
    config = ClientConfig(
        streaming=False, polling=True, httpx_client=http, supported_protocol_bindings=["JSONRPC", "HTTP+JSON"]
    )
    factory, is_card = ClientFactory(config), httpx2.URL(url).path.endswith(".json")
    resolver = A2ACardResolver(http, url, "") if is_card else A2ACardResolver(http, url)
    yield _Agent(factory.create(await resolver.get_agent_card()), spec, binding)


class _Agent:
    def __init__(self, client: Client, spec: StoredSpec, binding: StoredBinding) -> None:
        self._client = client
        self._spec = spec
        self._binding = binding

    async def send(self, work: PeerRequest) -> PeerStatus:
        binding = self._binding
        message = a2a.Message(
            message_id=f"{binding.id}-{binding.turn}",
            role=a2a.ROLE_USER,
            parts=[a2a.Part(text=work.text), *([new_data_part(work.arguments)] if work.arguments else [])],
            task_id=binding.external_id,
            # By this we find the task if the reply that names it is lost.
            context_id=binding.id if self._spec.send_context_id and not binding.external_id else None,
        )
        request = a2a.SendMessageRequest(message=message, configuration={"history_length": 0})
        try:
            [answer] = [answer async for answer in self._client.send_message(request)]
        except _REFUSALS:
            raise PeerCallError("refused", certain=True) from None
        if answer.HasField("task"):
            return _observation(answer.task)
        if binding.external_id:  # a bare message says nothing of the task, so it is asked for later
            return PeerStatus("working", "working")
        return PeerStatus("succeeded", "completed", reply=_text(answer.message.parts))

    async def ask(self) -> PeerStatus:
        """How the task stands, having first asked the agent to stop if the binding is being canceled."""
        try:
            id = self._binding.external_id or await self._find_task()
            if self._binding.cancel_requested_at:
                with suppress(errors.TaskNotCancelableError, errors.UnsupportedOperationError):
                    return _observation(await self._client.cancel_task(a2a.CancelTaskRequest(id=id)))
            return _observation(await self._client.get_task(a2a.GetTaskRequest(id=id, history_length=0)))
        except errors.TaskNotFoundError:
            return PeerStatus("ambiguous", "task_not_found")

    async def _find_task(self) -> str:
        context_id = self._binding.id
        listed = await self._client.list_tasks(a2a.ListTasksRequest(context_id=context_id, history_length=0))
        # Checked again here: an agent that ignored the filter would hand us someone else's success.
        match [task.id for task in listed.tasks if task.context_id == context_id]:
            case [id]:
                return str(id)
        raise errors.TaskNotFoundError


def _observation(task: a2a.Task) -> PeerStatus:
    if not (0 < len(task.id) <= MAX_ID_LENGTH and task.id.isprintable()):
        raise PeerCallError("bad_answer")
    state, code = _STATES.get(task.status.state, ("ambiguous", "bad_answer"))
    parts = [*(part for artifact in task.artifacts for part in artifact.parts), *task.status.message.parts]
    return PeerStatus(state, code, task.id, _text(parts))


def _text(parts: Iterable[a2a.Part]) -> str:
    """A file is named and not fetched."""

    def written(part: a2a.Part) -> str:
        if part.HasField("data"):
            return json.dumps(MessageToDict(part.data), ensure_ascii=False)
        if part.HasField("raw"):
            return f"[{part.filename or 'file'}, {len(part.raw):,} bytes, not kept]"
        return part.text or part.url

    return "\n".join(map(written, parts))
