"""A call that waits for people: progress keeps its client waiting, and a cancellation withdraws its request."""

import asyncio
import itertools
import logging
from collections.abc import Callable

from factbus.client.modes import Async
from factbus.features.approvals.api.approvals import Approval
from factbus.features.approvals.api.decisions import CallDecision
from factbus.features.approvals.client.gatekeeper import Gatekeeper
from factbus.features.mcp_gate.evidence import CallEvidence
from factbus.features.mcp_gate.messages import RpcId, progress_notice
from factbus.tooluse.calls import ToolUse

PROGRESS_SECONDS = 2
# Progress must rise, and the server's own follows ours under the same token.
PROGRESS_STEP = 1e-6
# So that the request of a gate that was killed does not wait for ever.
LONGEST_WAIT_SECONDS = 24 * 3600

log = logging.getLogger("factbus")


class ApprovalWait:
    def __init__(self, call: CallEvidence, progress_token: RpcId | None, write: Callable[[bytes], None]) -> None:
        self.is_withdrawn = False
        self._call = call
        self._progress_token = progress_token
        self._write = write
        self._waiting: asyncio.Task[object] | None = None
        self._reporting: asyncio.Task[None] | None = None

    async def run(self, keeper: Gatekeeper[Async], use: ToolUse, decision: CallDecision, execution_id: str) -> None:
        """Return once the call is approved and the approval is used up. Otherwise raise."""
        try:
            await keeper.hold(
                use,
                decision,
                subject_ref=self._call.operation_id,
                execution_id=execution_id,
                operation_id=self._call.operation_id,
                timeout=LONGEST_WAIT_SECONDS,
                on_request=self._on_request,
            )
        finally:
            if self._reporting:
                self._reporting.cancel()

    def withdraw(self) -> None:
        # A request that is still on its way has no id to cancel, so `_on_request` withdraws that one.
        if self._waiting and not self.is_withdrawn:
            self._waiting.cancel()
        self.is_withdrawn = True

    def _on_request(self, approval: Approval) -> None:
        self._call.approval_id = approval.id
        if self.is_withdrawn:
            raise asyncio.CancelledError
        self._waiting = asyncio.current_task()
        text = f"{approval.action} is waiting for someone to run: factbus approvals approve {approval.id}"
        log.warning("%s", text)
        if self._progress_token is not None:
            self._reporting = asyncio.create_task(self._report_progress(self._progress_token, text))

    async def _report_progress(self, token: RpcId, text: str) -> None:
        for step in itertools.count(1):
            self._write(progress_notice(token, step * PROGRESS_STEP, text))
            await asyncio.sleep(PROGRESS_SECONDS)
