"""Work items, and claiming one to work on."""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from uuid import uuid4

from factbus.client.calling import Api
from factbus.client.connection import Connection
from factbus.client.modes import Async, Mode, call, scope, stream
from factbus.errors import NotFoundError
from factbus.features.work.api import items as api
from factbus.features.work.api.fields import Who
from factbus.features.work.api.leases import DEFAULT_TTL_SECONDS
from factbus.features.work.api.model import Transitioned, WorkItem
from factbus.features.work.client.jobs import Job
from factbus.features.work.client.leases import Leases
from factbus.features.work.client.messages import DecisionRequests, Handoffs


class NothingToClaimError(NotFoundError):
    code = "nothing_to_claim"
    hint = "Pass `wait` to wait for one."


class Work(Api[Mode]):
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
        item = await self._call(
            api.CREATE,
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
        return (
            await self._call(api.TRANSITION, item.id, command="item.ready", idempotency_key=f"ready/{item.id}")
        ).as_item()

    @call
    async def get(self, id: str, *, wait: float = 0) -> WorkItem:
        """With `wait`, as soon as it is completed, failed or canceled."""
        return await self._call(api.GET, id, wait=wait)

    @stream
    def list(
        self,
        *statuses: str,
        owner: Who | None = None,
        workspace_id: str | None = None,
        archived: bool = False,
        limit: int | None = None,
    ) -> AsyncGenerator[WorkItem, None]:
        return self._each(
            api.LIST,
            status=statuses,
            owner=owner and str(owner),
            workspace_id=workspace_id,
            archived=archived,
            limit=limit,
        )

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
        body = {"command": command, **fields}
        return await self._call(api.TRANSITION, id, body=body, if_match=if_match, idempotency_key=idempotency_key)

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
