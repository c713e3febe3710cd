"""Gathers the appends that arrive while a tenant's last commit is under way into its next one."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from factbus.errors import UnavailableError
from factbus.ledger.tenants import Tenant
from factbus.store.fetching import ArchiveUnavailableError

Item = TypeVar("Item")
Answer = TypeVar("Answer")

MAX_GROUP_DRAFTS = 5000
FEW_DRAFTS = 100  # a commit of fewer costs more than its drafts do
TURNS_TO_ARRIVE = 3  # of the event loop, from a request's bytes being readable to its drafts being submitted


class PendingCommit(NamedTuple, Generic[Item, Answer]):
    drafts: Sequence[Item]
    answer: asyncio.Future[list[Answer]]


class GroupCommit(Generic[Item, Answer]):
    def __init__(self, commit: Callable[[Tenant, list[Item]], Awaitable[list[Answer]]]) -> None:
        self._commit = commit
        self._waiting: dict[int, tuple[deque[PendingCommit[Item, Answer]], asyncio.Task[None]]] = {}

    def submit(self, tenant: Tenant, drafts: Sequence[Item]) -> asyncio.Future[list[Answer]]:
        if tenant.id not in self._waiting:
            self._waiting[tenant.id] = deque(), asyncio.create_task(self._drain(tenant))
        request = PendingCommit(drafts, asyncio.get_running_loop().create_future())
        self._waiting[tenant.id][0].append(request)
        return request.answer

    async def _drain(self, tenant: Tenant) -> None:
        queue, _ = self._waiting[tenant.id]
        while queue:
            await _wait_for_more(queue)
            group, size = [], 0
            while queue and size < MAX_GROUP_DRAFTS:
                group.append(queue.popleft())
                size += len(group[-1].drafts)
            await self._answer(tenant, group)
        del self._waiting[tenant.id]

    async def _answer(self, tenant: Tenant, group: list[PendingCommit[Item, Answer]]) -> None:
        try:
            outcomes = await self._commit(tenant, [draft for request in group for draft in request.drafts])
        except Exception as error:
            is_everyones = isinstance(error, UnavailableError) and not isinstance(error, ArchiveUnavailableError)
            for request in group:
                if len(group) > 1 and not is_everyones:
                    await self._answer(tenant, [request])  # so that one bad request fails alone
                elif not request.answer.cancelled():
                    request.answer.set_exception(error)
            return
        start = 0
        for drafts, answer in group:
            if not answer.cancelled():
                answer.set_result(outcomes[start : start + len(drafts)])
            start += len(drafts)


async def _wait_for_more(queue: deque[PendingCommit[Item, Answer]]) -> None:
    """Hold a small group back while more requests keep joining it. On an idle server this takes microseconds."""
    seen = 0
    while seen < len(queue) and sum(len(request.drafts) for request in islice(queue, FEW_DRAFTS)) < FEW_DRAFTS:
        seen = len(queue)
        for _ in range(TURNS_TO_ARRIVE):
            await asyncio.sleep(0)
