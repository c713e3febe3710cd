"""Asking people for approval, and deciding."""

import math
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypedDict, Unpack

from factbus.client.calling import POLL_SECONDS, Api
from factbus.client.modes import Async, Mode, call, stream
from factbus.errors import FactbusError, ForbiddenError, UnavailableError
from factbus.features.approvals.api import approvals as api
from factbus.features.approvals.api.approvals import Approval, ApprovalStatus, ApprovalTier
from factbus.features.approvals.previews import Preview, fit_preview
from factbus.ids import new_id

__all__ = ["Approval", "ApprovalDeniedError", "Approvals"]

GRACE_SECONDS = 5


class ApprovalDeniedError(ForbiddenError):
    """The action was not approved. `status` is `rejected`, `expired` or `canceled`."""

    code = "approval_denied"

    def __init__(self, approval: Approval) -> None:
        self.approval_id = approval.id
        self.status = approval.status
        how = {"expired": "nobody decided in time", "canceled": "the request was canceled"}.get(approval.status)
        if how is None:
            vote = approval.decisions[-1]
            how = f"{vote.user} rejected it" + (f', saying "{vote.note}"' if vote.note else "")
        super().__init__(f"{approval.action} was not approved: {how} (approval {approval.id}).")


class RequestDetails(TypedDict, total=False):
    """What may be said in a request, beyond its action and subject."""

    reason: str | None
    preview: Preview | None
    input_digest: str | None
    execution_id: str | None
    operation_id: str | None
    risk_tier: ApprovalTier | None
    required_approvals: int | None
    expires_in_seconds: int | None
    escalate_in_seconds: int | None
    matched_policies: Sequence[str]
    rules_version: str | None


class Approvals(Api[Mode]):
    """`client.approvals`."""

    @call
    async def require(
        self,
        action: str,
        *,
        subject_kind: str,
        subject_ref: str,
        timeout: float | None = None,
        on_request: Callable[[Approval], object] | None = None,
        **asking: Unpack[RequestDetails],
    ) -> Approval:
        """Ask, wait for the outcome, and use the approval up. Raises `ApprovalDeniedError` unless it is granted.

        The request expires after `timeout` seconds, so nobody approves what is no longer waited for. Once it has been
        made, the wait lasts through a restart of the server. `on_request` is given the request before the wait.
        """
        deadline = math.inf
        if timeout is not None and math.isfinite(timeout):
            seconds = max(math.ceil(timeout), 1)
            asking["expires_in_seconds"] = min(seconds, asking.get("expires_in_seconds") or seconds)
            deadline = time.monotonic() + seconds + GRACE_SECONDS
        calls = Approvals(self._connection, Async)
        approval = await calls.request(action, subject_kind=subject_kind, subject_ref=subject_ref, **asking)
        try:
            if on_request:
                on_request(approval)
            while approval.status == "pending":
                approval = await self._retry_until(partial(calls.get, approval.id, wait=POLL_SECONDS), deadline)
        except BaseException:
            with suppress(FactbusError):
                await calls.cancel(approval.id)
            raise
        if approval.status != "approved":
            raise ApprovalDeniedError(approval)
        return await self._retry_until(partial(calls.consume, approval, idempotency_key=new_id()), deadline)

    @call
    async def request(
        self,
        action: str,
        *,
        subject_kind: str,
        subject_ref: str,
        idempotency_key: str | None = None,
        **asking: Unpack[RequestDetails],
    ) -> Approval:
        """Open a request, and return at once."""
        if preview := asking.get("preview"):
            asking["preview"] = fit_preview(preview)
        subject = {"subject_kind": subject_kind, "subject_ref": subject_ref}
        return await self._call(
            api.REQUEST, body={"action": action, **subject, **asking}, idempotency_key=idempotency_key
        )

    @call
    async def get(self, id: str, *, wait: float = 0) -> Approval:
        """With `wait`, return when it has ended, or after that many seconds."""
        return await self._call(api.GET, id, wait=wait)

    @stream
    def list(
        self, *, status: ApprovalStatus | None = None, execution_id: str | None = None, limit: int | None = None
    ) -> AsyncGenerator[Approval, None]:
        """Newest first."""
        return self._each(api.LIST, limit=limit, status=status, execution_id=execution_id)

    @call
    async def approve(self, id: str, *, note: str | None = None) -> Approval:
        return await self._call(api.DECIDE, id, decision="approve", note=note)

    @call
    async def reject(self, id: str, *, note: str | None = None) -> Approval:
        return await self._call(api.DECIDE, id, decision="reject", note=note)

    @call
    async def cancel(self, id: str) -> Approval:
        return await self._call(api.CANCEL, id)

    @call
    async def consume(self, approval: Approval, *, idempotency_key: str | None = None) -> Approval:
        """Use it up, for the action, subject and input that it names. Only the first use succeeds."""
        use = {field: getattr(approval, field) for field in ("action", "subject_kind", "subject_ref", "input_digest")}
        return await self._call(api.CONSUME, approval.id, body=use, idempotency_key=idempotency_key)

    async def _retry_until(self, attempt: Callable[[], Awaitable[Approval]], deadline: float) -> Approval:
        while True:
            try:
                return await attempt()
            except UnavailableError:
                if time.monotonic() > deadline:
                    raise
                await self._connection.sleep(0.5)
