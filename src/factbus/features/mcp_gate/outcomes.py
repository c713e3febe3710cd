"""Reading a tool call's outcome from the server's answers. Two kinds of answer are not yet one:

- A task. The outcome is in a later answer to `tasks/result` or `tasks/get`.
- `input_required`. The client sends the call again with that input, and this continues the same attempt.
"""

from typing import Any

from factbus.features.approvals.api.decisions import CallDecision
from factbus.features.mcp_gate.evidence import CallEvidence
from factbus.features.mcp_gate.messages import RpcMessage, as_object


class CallOutcomes:
    def __init__(self) -> None:
        self._tasks: dict[str, CallEvidence] = {}
        self._awaiting_input: list[tuple[object, CallEvidence]] = []

    def on_call_answer(self, call: CallEvidence, answer: RpcMessage) -> None:
        result = answer.result
        task = result if result.get("resultType") == "task" else as_object(result.get("task"))
        if isinstance(task_id := task.get("taskId"), str):
            self._tasks[task_id] = call
        elif result.get("resultType") == "input_required":
            self._awaiting_input.append((result.get("requestState"), call))
        else:
            _record(call, answer.fields)

    def on_task_answer(self, request: RpcMessage, answer: RpcMessage) -> None:
        task_id, status = str(request.params.get("taskId")), answer.result.get("status")
        if task_id not in self._tasks:
            return
        if request.method == "tasks/result":
            _record(self._tasks.pop(task_id), answer.fields)
        elif status == "completed" and "result" in answer.result:
            _record(self._tasks.pop(task_id), answer.result)
        elif status == "failed":
            self._tasks.pop(task_id).failed("task_failed")
        elif status == "cancelled":
            self._tasks.pop(task_id).unknown("canceled")

    def continued_by(self, request: RpcMessage, call: CallEvidence, decision: CallDecision) -> CallEvidence | None:
        """The attempt for which this request brings input. Each request for input can be answered once."""
        if not {"inputResponses", "requestState"} & request.params.keys():
            return None
        wanted = request.params.get("requestState"), call.action, call.input_digest
        for index, (state, earlier) in enumerate(self._awaiting_input):
            if (state, earlier.action, earlier.input_digest) == wanted and (
                earlier.approval_id or decision.verdict == "allow"
            ):
                return self._awaiting_input.pop(index)[1]
        return None

    def abandon(self) -> None:
        for call in self._tasks.values():
            call.unknown("task_not_collected")
        for _, call in self._awaiting_input:
            call.unknown("input_not_given")


def _record(call: CallEvidence, answer: dict[str, Any]) -> None:
    if answer.get("error") is not None:
        code = as_object(answer["error"]).get("code")
        call.failed(f"jsonrpc_{code}"[:64] if isinstance(code, int) else "jsonrpc_error")
    elif not isinstance(result := answer.get("result"), dict):
        call.unknown("unreadable_answer")
    elif result.get("isError") is True:
        call.failed("tool_error")
    else:
        call.completed(result)
