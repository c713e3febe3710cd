"""Work items, and claiming one to work on."""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from uuid import uuid4

import msgspec

from factbus.client.connection import Connection
from factbus.client.http import segment
from factbus.client.modes import Async, Mode, call, scope, stream
from factbus.client.polling import poll
from factbus.errors import NotFoundError
from factbus.features.work.api.leases import DEFAULT_TTL_SECONDS
from factbus.features.work.api.lifecycles import FINAL
from factbus.features.work.api.model import Transitioned, WorkItem
from factbus.features.work.client.decision_requests import DecisionRequests
from factbus.features.work.client.handoffs import Handoffs
from factbus.features.work.client.jobs import Job
from factbus.features.work.client.leases import Leases
from factbus.features.work.client.sessions import ROOT, SessionsApi, Who


class NothingToClaimError(NotFoundError):
    code = "nothing_to_claim"
    hint = "Pass `wait` to wait for one."


class Work(SessionsApi[Mode]):
    """`client.work`."""

    def __init__(self, connection: Connection, mode: type[Mode]) -> None:
        super().__init__(connection, mode)
        self.leases = Leases(connection, mode)
        self.handoffs = Handoffs(connection, mode)
        self.requests = DecisionRequests(connection, mode)
        self._holder_sid = str(uuid4())

    @call
    async def create(
        self,
        title: str,
        *,
        brief_md: str | None = None,
        priority: int = 0,
        owner: Who | None = None,
        acceptance: Sequence[str | Mapping[str, object]] = (),
        workspace_id: str | None = None,
        ready: bool = False,
        idempotency_key: str | None = None,
    ) -> WorkItem:
        """Make a draft, or with `ready` an item that can be claimed. A higher priority is more urgent."""
        item = await self._command(
            WorkItem,
            "/work-items",
            title=title,
            brief_md=brief_md,
            priority=priority,
            owner=owner,
            acceptance=acceptance,
            workspace_id=workspace_id,
            idempotency_key=idempotency_key,
        )
        if not ready:
            return item
        path = f"/work-items/{item.id}/transitions"
        return await self._command(WorkItem, path, command="item.ready", idempotency_key=f"ready/{item.id}")

    @call
    async def get(self, id: str, *, wait: float = 0) -> WorkItem:
        """With `wait`, as soon as it is completed, failed or canceled."""
        answer = await poll(self._http, f"{ROOT}/work-items/{segment(id)}", wait, lambda item: item["status"] in FINAL)
        return msgspec.convert(answer, WorkItem)

    @stream
    async def list(
        self,
        *statuses: str,
        owner: Who | None = None,
        workspace_id: str | None = None,
        archived: bool = False,
        limit: int | None = None,
    ) -> AsyncGenerator[WorkItem, None]:
        query = {"status": ",".join(statuses) or None, "owner": owner and str(owner), "workspace_id": workspace_id}
        async for item in self._list(WorkItem, "/work-items", archived=archived, limit=limit, **query):
            yield item

    @call
    async def transition(
        self,
        /,
        id: str,
        command: str,
        *,
        if_match: int | None = None,
        idempotency_key: str | None = None,
        **fields: object,
    ) -> Transitioned:
        """Run any command on an item: `transition(id, "item.block", reason="The API is down")`."""
        path = f"/work-items/{segment(id)}/transitions"
        answer = await self._post(path, {"command": command, **fields}, idempotency_key, if_match)
        return msgspec.convert(answer, Transitioned)

    @scope
    async def claim(
        self,
        id: str | None = None,
        *,
        wait: float = 0,
        ttl_seconds: int = DEFAULT_TTL_SECONDS,
        workspace_id: str | None = None,
        holder_sid: str | None = None,
        on_lost: Callable[[], object] | None = None,
    ) -> AsyncGenerator[Job[Mode], None]:
        """Hold this item, or the most urgent one, for the length of a `with` block. Its lease renews itself.

        Raises NothingToClaimError if none is ready within `wait` seconds. If the lease is lost, `job.lost` turns
        true and `on_lost` is called; `job.check()`, the job's commands and the block's end raise LeaseLostError.
        """
        leases, sid = Leases(self._connection, Async), holder_sid or self._holder_sid
        leased = await (
            leases.claim(sid, ttl_seconds=ttl_seconds, workspace_id=workspace_id, wait=wait)
            if id is None
            else leases.acquire(id, sid, ttl_seconds=ttl_seconds)
        )
        if leased is None:
            raise NothingToClaimError("No work item is ready for this token.")
        job = Job(self._connection, self._mode, leased, ttl_seconds, on_lost)
        try:
            yield job
        except BaseException:
            await job._leave(failing=True)
            raise
        await job._leave(failing=False)
