"""The relay between one client and one server.

- Every line but a `tools/call` is passed on as it came, in both directions.
- Calls are judged in the order in which they came. Only a held call is overtaken.
- A call reaches the server at most once, and only after its attempt is in the spool.
- An id is not used again while a tool call has it, so that no call is given another request's outcome.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from factbus.client.modes import Async
from factbus.connectors.coding_agents import mcp_action
from factbus.errors import FactbusError
from factbus.features.approvals.api.decisions import CallDecision
from factbus.features.approvals.client.gatekeeper import Gatekeeper, cause_of
from factbus.features.mcp_gate import messages as rpc
from factbus.features.mcp_gate.approval_wait import ApprovalWait
from factbus.features.mcp_gate.definitions import ToolDefinitions
from factbus.features.mcp_gate.evidence import CallEvidence, GateRun
from factbus.features.mcp_gate.messages import CANCELLED, TOOL_CALL, RpcId, RpcMessage, UnclearMessageError
from factbus.features.mcp_gate.outcomes import CallOutcomes
from factbus.features.mcp_gate.upstream import LostAnswer, Upstream
from factbus.tooluse.calls import ToolUse

WITHDRAW_SECONDS = 2

log = logging.getLogger("factbus")


@dataclass
class OpenRequest:
    """A request of the client's that has no answer yet. `call` is set once a tool call has been sent."""

    message: RpcMessage
    wait: ApprovalWait | None = None
    call: CallEvidence | None = None
    is_cancelled: bool = False


class McpRelay:
    def __init__(
        self,
        upstream: Upstream,
        write: Callable[[bytes], None],
        keeper: Gatekeeper[Async],
        run: GateRun,
        definitions: ToolDefinitions,
    ) -> None:
        self._upstream = upstream
        self._write = write
        self._keeper = keeper
        self._run = run
        self._definitions = definitions
        self._outcomes = CallOutcomes()
        self._open: dict[RpcId | None, OpenRequest] = {}
        self._holds: set[asyncio.Task[None]] = set()

    @property
    def expects_answers(self) -> bool:
        """A subscription is a request that is open for as long as the client stays."""
        return any(not it.is_cancelled and it.message.method != "subscriptions/listen" for it in self._open.values())

    async def from_client(self, line: bytes) -> None:
        try:
            messages = rpc.read_from_client(line)
        except UnclearMessageError as error:
            self._refuse(error.id, error.code, str(error))
            return
        if len(messages) > 1 and not any(self._needs_attention(message) for message in messages):
            await self._pass_on(rpc.on_one_line(line), messages)
            return
        for message in messages:
            if self._reuses_id(message):
                self._refuse(message.id, rpc.INVALID_REQUEST, "Another request with this id has no answer yet.")
            elif message.method == TOOL_CALL:
                await self._judge(message)
            elif message.method != CANCELLED or self._cancel(message):
                await self._pass_on(message.raw if len(messages) > 1 else rpc.on_one_line(line), [message])

    def from_server(self, raw: bytes) -> list[RpcMessage]:
        messages = rpc.read_leniently(raw)
        for answer in messages:
            request = None if answer.method else self._open.get(answer.id)
            # The server was not sent a call that is still being judged or held, so it cannot answer that.
            if request and (request.call or request.message.method != TOOL_CALL):
                self._on_answer(self._open.pop(answer.id), answer)
        self._write(raw)
        return messages

    def on_lost_answer(self, request: RpcMessage, loss: LostAnswer) -> None:
        lost = self._open.pop(request.id, None)
        if lost is None or lost.is_cancelled:
            return
        if lost.call is None:
            self._write(rpc.error_answer(request.id, rpc.SERVER_ERROR, loss.text))
        elif loss.may_have_run:
            lost.call.unknown(loss.code)
            advice = "The call may or may not have taken effect. Check before you repeat it."
            self._write(rpc.tool_error_answer(request, f"{loss.text} {advice}"))
        else:
            lost.call.failed(loss.code)
            self._write(rpc.tool_error_answer(request, f"{loss.text} The call did not run."))

    async def withdraw_holds(self) -> None:
        for request in self._open.values():
            if request.wait:
                request.wait.withdraw()
        if self._holds:
            await asyncio.wait(self._holds, timeout=WITHDRAW_SECONDS)

    def abandon(self, loss: LostAnswer) -> None:
        """No more answers will come."""
        for request in list(self._open.values()):
            self.on_lost_answer(request.message, loss)
        self._outcomes.abandon()

    def _needs_attention(self, message: RpcMessage) -> bool:
        return message.method in {TOOL_CALL, CANCELLED} or self._reuses_id(message)

    def _reuses_id(self, message: RpcMessage) -> bool:
        earlier = self._open.get(message.id) if message.is_request else None
        return earlier is not None and TOOL_CALL in (message.method, earlier.message.method)

    async def _pass_on(self, raw: bytes, messages: list[RpcMessage]) -> None:
        self._open |= {message.id: OpenRequest(message) for message in messages if message.is_request}
        if any(message.method == "tools/list" for message in messages):
            with suppress(FactbusError):  # Only to learn the agent's name, under which its tools are declared.
                await self._keeper.require_running()
            self._note_agent()
        await self._upstream.send(raw, messages)

    async def _judge(self, message: RpcMessage) -> None:
        name, arguments = message.params.get("name"), message.params.get("arguments")
        if not rpc.is_tool_name(name) or not isinstance(arguments, dict | None):
            problem = f"`name` must be 1 to {rpc.MAX_TOOL_NAME} printable characters, and `arguments` an object."
            self._refuse(message.id, rpc.INVALID_PARAMS, problem)
            return
        if message.id is None:
            self._refuse(None, rpc.INVALID_REQUEST, "A `tools/call` needs an `id`, or its outcome cannot be recorded.")
            return
        request = self._open[message.id] = OpenRequest(message)
        use = ToolUse(mcp_action(self._run.server, name), arguments or {})
        decision = await self._keeper.decide(use, session=self._run.id)
        self._note_agent()
        call = CallEvidence(self._run, use)
        if decision.verdict in {"allow", "hold"} and (earlier := self._outcomes.continued_by(message, call, decision)):
            await self._attempt(request, earlier)
            return
        call.decided(decision)
        if decision.verdict == "allow":
            await self._attempt(request, call)
        elif decision.verdict == "hold":
            self._run.save()
            request.wait = ApprovalWait(call, rpc.as_id(message.meta.get("progressToken")), self._write)
            task = asyncio.create_task(self._hold(request, call, use, decision))
            self._holds.add(task)
            task.add_done_callback(self._holds.discard)
        else:
            await self._deny(request, call, decision.reason_code, decision.message)

    async def _hold(self, request: OpenRequest, call: CallEvidence, use: ToolUse, decision: CallDecision) -> None:
        assert request.wait
        try:
            await request.wait.run(self._keeper, use, decision, self._run.id)
        except asyncio.CancelledError as error:
            await self._deny(request, call, cause_of(error)[0], "The gate stopped while the call waited for approval.")
        except Exception as error:
            why = error.message if isinstance(error, FactbusError) else f"Unexpected {type(error).__name__}."
            await self._deny(request, call, cause_of(error)[0], f"A policy requires approval for it. {why}")
        else:
            request.wait = None
            await self._attempt(request, call)

    async def _attempt(self, request: OpenRequest, call: CallEvidence) -> None:
        if call.attempted():
            request.call = call
            await self._upstream.send(request.message.raw, [request.message])
        else:
            await self._deny(request, call, "not_recorded", "It could not be recorded: the spool cannot be written.")

    async def _deny(self, request: OpenRequest, call: CallEvidence, reason_code: str, why: str) -> None:
        call.rejected(reason_code)
        self._open.pop(request.message.id, None)
        if not (request.is_cancelled or self._keeper.source.is_away):
            # The client's hook will report a failed call. Arriving before the denial, that would be a bypass.
            await asyncio.to_thread(self._run.send)
        if not request.is_cancelled:
            self._write(rpc.tool_error_answer(request.message, f"factbus denied this call, and it did not run. {why}"))

    def _cancel(self, notice: RpcMessage) -> bool:
        """Returns whether the server should hear of it. The id stays taken, since an answer may still come."""
        request = self._open.get(rpc.as_id(notice.params.get("requestId")))
        if request is None:
            return True
        if request.call and not request.is_cancelled:
            request.call.unknown("canceled")
        request.is_cancelled = True
        if request.wait:
            request.wait.withdraw()
        return request.wait is None

    def _on_answer(self, request: OpenRequest, answer: RpcMessage) -> None:
        method = request.message.method or ""
        if request.call:
            # An error after a cancellation says that the server gave up, not that it had done nothing.
            if not request.is_cancelled or (answer.result and not answer.result.get("isError")):
                self._outcomes.on_call_answer(request.call, answer)
        elif method == "tools/list":
            self._definitions.on_listing(answer.result)
        elif method.startswith("tasks/"):
            self._outcomes.on_task_answer(request.message, answer)

    def _refuse(self, id: RpcId | None, code: int, problem: str) -> None:
        log.warning("A message was not passed on. %s", problem)
        self._write(rpc.error_answer(id, code, f"factbus did not pass this message on. {problem}"))

    def _note_agent(self) -> None:
        self._run.agent = self._keeper.agent or self._run.agent
