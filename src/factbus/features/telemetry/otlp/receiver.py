"""Receiving an export, over either transport."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import replace

import sqlalchemy as sa

from factbus.access.principal import Principal
from factbus.access.tables import tokens
from factbus.access.tokens import hash_token
from factbus.errors import FactbusError, ForbiddenError, TooLargeError, UnavailableError
from factbus.features.telemetry.otlp.batch import read_part
from factbus.features.telemetry.otlp.facts import MappingOptions
from factbus.features.telemetry.otlp.limits import MAX_EXPORT_BYTES, check_item_count
from factbus.features.telemetry.otlp.protocol import Signal
from factbus.features.telemetry.otlp.tables import ExportRefusal, count_skipped
from factbus.intake.body_limiter import BodyLimiter
from factbus.intake.publishing import Intake
from factbus.ledger.log import Ledger

MAX_BYTES_IN_FLIGHT = MAX_EXPORT_BYTES * 5 // 2  # the largest export, both compressed and not, and room for others
EXPORTS_AT_ONCE = 4  # of one tenant. The others wait, and hold only their bodies.
_LARGE_BODY_BYTES = 2**20
_HUGE_BODY_BYTES = 16 * 2**20


class RefusedExports:
    """Counts whole exports that were refused for good: their exporter drops them, and only its own log says so."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._unsaved: defaultdict[int, Counter[ExportRefusal]] = defaultdict(Counter)
        self._saving = asyncio.Lock()

    async def count(self, tenant_id: int, error: FactbusError) -> None:
        if isinstance(error, TooLargeError):
            await self.add(tenant_id, ExportRefusal.REFUSED_TOO_LARGE)
        elif isinstance(error, ForbiddenError):
            await self.add(tenant_id, ExportRefusal.REFUSED_FORBIDDEN)
        elif not isinstance(error, UnavailableError):  # which the exporter sends again
            await self.add(tenant_id, ExportRefusal.REFUSED_UNREADABLE)

    async def count_bad_token(self, authorization: str) -> None:
        """A token that has expired or been revoked still says whose export it was. An unknown one does not."""
        secret = authorization.partition(" ")[2].strip()
        if secret and secret.isascii():
            owner = sa.select(tokens.c.tenant_id).filter_by(hash=hash_token(secret))
            with suppress(UnavailableError):
                if tenant_id := await self._ledger.store.read(lambda tx: tx.scalar(owner)):
                    await self.add(tenant_id, ExportRefusal.REFUSED_TOKEN)

    async def add(self, tenant_id: int, reason: ExportRefusal) -> None:
        """Refusals that arrive during a write share the next one, so that a flood of them cannot crowd the writer."""
        self._unsaved[tenant_id][reason] += 1
        async with self._saving:
            if counts := self._unsaved.pop(tenant_id, None):
                try:
                    tenant = await self._ledger.tenant(tenant_id)
                    await self._ledger.store.write(lambda tx: count_skipped(tx, tenant, counts))
                except UnavailableError:
                    self._unsaved[tenant_id] += counts


class OtlpReceiver:
    def __init__(self, ledger: Ledger, intake: Intake, options: MappingOptions) -> None:
        self.body_limiter = BodyLimiter(MAX_BYTES_IN_FLIGHT)
        self.refused = RefusedExports(ledger)
        self._ledger = ledger
        self._intake = intake
        self._options = options
        self._exports: defaultdict[int, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(EXPORTS_AT_ONCE))
        self._huge_export: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._large_work = asyncio.Lock()
        self._next_large_work: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def export(self, principal: Principal, signal: Signal, body: bytes, *, is_json: bool = False) -> bytes:
        """The protocol's answer in the request's own encoding, once everything usable is on disk."""
        admission = await self._intake.admission(principal)
        options = replace(self._options, user=principal.user)
        tenant_id, size, rejected = principal.tenant.id, 0, Counter[str]()
        # The parts of a body take as much memory again, so a tenant's largest exports are cut one after another.
        turn = self._huge_export[tenant_id] if len(body) > _HUGE_BODY_BYTES else nullcontext()
        async with turn, self._exports[tenant_id]:
            async with self._alone_if(len(body) > _LARGE_BODY_BYTES, tenant_id):
                parts = await asyncio.to_thread(signal.split, body, is_json=is_json)
            for part in parts:
                async with self._alone_if(is_large := part.has_large_item, tenant_id):
                    # On its way to a worker, a large item would be copied three times.
                    compute = asyncio.to_thread if is_large else self._intake.workers.compute
                    for batch in await compute(read_part, signal, part, options, admission):
                        check_item_count(size := size + batch.size)  # A metric's points show only once it is parsed.
                        refusals = await self._intake.change(principal, batch.record)
                        self._intake.count(["rejected"] * batch.rejected.total())
                        rejected.update(error.message for error in refusals)
                        rejected += batch.rejected
        return signal.answer(rejected, is_json=is_json)

    @asynccontextmanager
    async def _alone_if(self, is_large: bool, tenant_id: int) -> AsyncIterator[None]:
        """Work that can take much memory runs one at a time. Each tenant has one place in the queue for it."""
        if is_large:
            async with self._next_large_work[tenant_id], self._large_work:
                yield
        else:
            yield
