"""`IngestService.Push`: whatever arrives while one commit is under way goes into the next."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from factbus.access.principal import Principal
from factbus.errors import FactbusError, ForbiddenError, InvalidError
from factbus.features.grpc import connector_pb2 as wire
from factbus.features.grpc.translation import admit_envelope
from factbus.server.services import Services
from factbus.store.tasks import stop

MAX_ITEMS_AHEAD = 500
MAX_BYTES_AHEAD = 2**20


async def push(services: Services, principal: Principal, stream: AsyncIterator[bytes]) -> wire.IngestSummary:
    principal.require_role("ingest:write")
    summary = wire.IngestSummary()
    async with aclosing(_batches(stream)) as batches:
        async for batch in batches:
            principal = await services.authenticator.token(principal.id)  # a stream can outlive its token
            for outcome in await services.intake.publish_until_refused(principal, batch, admit_envelope):
                if isinstance(outcome, FactbusError):
                    raise _naming(summary.accepted, outcome)
                summary.accepted += 1
                summary.duplicates += outcome.duplicate
    return summary


def _naming(index: int, error: FactbusError) -> FactbusError:
    family = ForbiddenError if isinstance(error, ForbiddenError) else InvalidError
    return family(f"Item at index {index}: {error.message}", field=error.field, hint=error.hint, code=error.code)


async def _batches(stream: AsyncIterator[bytes]) -> AsyncGenerator[list[bytes]]:
    waiting: list[bytes] = []
    size, arrived, taken = 0, asyncio.Event(), asyncio.Event()

    async def read_ahead() -> None:
        nonlocal size
        async for data in stream:
            waiting.append(data)
            size += len(data)
            arrived.set()
            if len(waiting) >= MAX_ITEMS_AHEAD or size >= MAX_BYTES_AHEAD:
                taken.clear()
                await taken.wait()

    reader = asyncio.create_task(read_ahead())
    reader.add_done_callback(lambda _: arrived.set())
    try:
        while waiting or not reader.done():
            await arrived.wait()
            arrived.clear()
            batch, size = waiting.copy(), 0
            waiting.clear()
            taken.set()
            if batch:
                yield batch
        await reader
    finally:
        await stop(reader)
