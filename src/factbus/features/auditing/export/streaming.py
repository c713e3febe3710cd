"""Exports: which records go in, and streaming them out in short transactions with flat memory."""

import asyncio
import io
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from factbus.errors import InvalidError, NotFoundError, RateLimitedError
from factbus.events.field_rules import run_id_spellings
from factbus.events.protection import token_for
from factbus.events.record import Record
from factbus.events.schemas import Schema
from factbus.features.auditing.export.subtrees import PagedSubtrees
from factbus.ledger import queries
from factbus.ledger.damage import LedgerDamagedError, SeqRange, as_ranges, read_damage
from factbus.ledger.log import Ledger
from factbus.ledger.signing.checkpoints import Checkpoints, Signed
from factbus.ledger.tables import identities
from factbus.ledger.tenants import Tenant
from factbus.proofs.manifest import Selection
from factbus.proofs.ranges import ranges_text
from factbus.proofs.schemas import export_schemas
from factbus.proofs.writer import ExportWriter
from factbus.store.transaction import Transaction

MAX_AT_ONCE = 4  # For each token, so that one who stalls their downloads keeps nobody else from exporting.

_TURN_SECONDS = 20
_BATCH_SIZE = 2000
_REDACTIONS = queries.Selection(types=("ledger.redacted",))

MayRead = Callable[[str, str], bool]
TenantSchemas = Callable[[Transaction, Tenant], Mapping[str, Mapping[str, Schema]]]


@dataclass(frozen=True, slots=True)
class Exporter:
    """Who is exporting. `access` is asked again for each batch, so that a revoked token stops a long export."""

    tenant: Tenant
    token_id: str
    may_name_people: bool
    access: Callable[[], Awaitable[MayRead]]


class Exports:
    def __init__(self, ledger: Ledger, checkpoints: Checkpoints, tenant_schemas: TenantSchemas) -> None:
        self._ledger = ledger
        self._checkpoints = checkpoints
        self._tenant_schemas = tenant_schemas
        self._store = ledger.store
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def begin(
        self, exporter: Exporter, selection: Selection, *, earlier_size: int | None = None
    ) -> AsyncGenerator[bytes]:
        """Put the export on the record, and return its zip, which the caller closes. It ends at the present size."""
        _check(selection)
        stream = self._stream(exporter, selection, earlier_size)
        await anext(stream)  # Any refusal comes here, while the answer can still have another status.
        return stream

    async def _stream(
        self, exporter: Exporter, selection: Selection, earlier_size: int | None
    ) -> AsyncGenerator[bytes]:
        async with self._turn(exporter.token_id):
            tenant, signed = exporter.tenant, await self._checkpoints.sign(exporter.tenant)
            size = signed.checkpoint.size
            await self._require_sound(tenant, selection.from_seq or 1, min(selection.to_seq or size, size))
            batches = self._selected(exporter, selection, size)
            if not (first := await anext(batches, None)):
                raise _nothing_matches(exporter, selection, size)
            if selection.actor and (actor := first[0].header.actor):
                selection = replace(selection, actor=actor.id)  # A person's pseudonym: neither place may name them.
            details = msgspec.to_builtins(selection) | {"size": size}
            await self._ledger.change(
                tenant,
                lambda change: change.record_admin("ledger.exported", str(signed.checkpoint.origin), **details),
                by=exporter.token_id,
            )
            yield b""
            zipped = self._zipped(exporter, selection, _prepended(first, batches), signed, earlier_size)
            async with aclosing(zipped):
                async for chunk in zipped:
                    yield chunk

    async def _require_sound(self, tenant: Tenant, first: int, last: int) -> None:
        """Refuse while the answer can still say why. Damage that is not known yet breaks the download off."""
        if damaged := (await self._store.read(lambda tx: read_damage(tx, tenant))).within(first, last).records:
            raise _damaged(damaged)

    @asynccontextmanager
    async def _turn(self, token_id: str) -> AsyncIterator[None]:
        """Each export holds a thread and a batch of records for as long as its reader takes."""
        turns = self._turns.setdefault(token_id, asyncio.Semaphore(MAX_AT_ONCE))
        try:
            async with asyncio.timeout(_TURN_SECONDS):
                await turns.acquire()
        except TimeoutError:
            raise RateLimitedError(
                f"This token has {MAX_AT_ONCE} exports under way.", code="too_many_exports", hint="Let one finish."
            ) from None
        try:
            yield
        finally:
            turns.release()

    async def _zipped(
        self,
        exporter: Exporter,
        selection: Selection,
        batches: AsyncIterator[list[Record]],
        signed: Signed,
        earlier_size: int | None,
    ) -> AsyncGenerator[bytes]:
        tenant, size, loop = exporter.tenant, signed.checkpoint.size, asyncio.get_running_loop()
        out, subtrees = _Pipe(), PagedSubtrees(self._store, tenant)
        writer = ExportWriter(out, subtrees.get)
        # One thread does all the writing, so that closing waits for a step that a lost client left running.
        thread = ThreadPoolExecutor(1, thread_name_prefix="factbus-export")

        async def written(step: Callable[..., None], *arguments: Any, **named: Any) -> bytes:
            await loop.run_in_executor(thread, partial(step, *arguments, **named))
            return out.drain()

        try:
            async for batch in batches:
                yield await written(_add, writer, batch, await exporter.access())
            if writer.unaccounted:
                # A payload removed while this ran is explained by a record that the first checkpoint predates.
                if await self._redacted_since(tenant, size):
                    signed = await self._checkpoints.sign(tenant)
                    selection = replace(selection, to_seq=min(selection.to_seq or size, size))
                    size = signed.checkpoint.size
                    subtrees.forget()
                async for batch in self._scan(tenant, writer.first_seq, size, _REDACTIONS):
                    yield await written(_account, writer, batch, size)
            registered = await self._store.read(lambda tx: self._tenant_schemas(tx, tenant))
            yield await written(
                writer.finish,
                selection=selection,
                checkpoint=signed.checkpoint,
                signer=signed.keyring.signer,
                handovers=signed.keyring.handovers,
                schemas=export_schemas(writer.types, registered),
                earlier_size=earlier_size,
                now=self._store.clock.now(),
            )
            yield await written(writer.close)
        finally:
            thread.submit(writer.close)
            thread.shutdown(wait=False)

    async def _selected(self, exporter: Exporter, selection: Selection, size: int) -> AsyncGenerator[list[Record]]:
        tenant, actors = exporter.tenant, {selection.actor}
        runs = set(run_id_spellings(selection.execution, tenant.key)) if selection.execution else set()
        if selection.actor and exporter.may_name_people:
            pseudonyms = sa.select(identities.c.token).filter_by(tenant_id=tenant.id, value=selection.actor)
            actors |= {
                token_for(selection.actor, tenant.key),
                *await self._store.read(lambda tx: tx.scalars(pseudonyms)),
            }

        def is_selected(record: Record) -> bool:
            header = record.header
            if selection.execution and header.execution_id not in runs:
                if not header.execution_id or header.parent_execution_id not in runs:
                    return False
                runs.add(header.execution_id)
            return not selection.actor or (header.actor is not None and header.actor.id in actors)

        period = queries.Selection(since=selection.since, until=selection.until)
        async for batch in self._scan(tenant, selection.from_seq or 1, min(selection.to_seq or size, size), period):
            if selected := list(filter(is_selected, batch)):
                yield selected

    async def _scan(
        self, tenant: Tenant, first: int, last: int, selection: queries.Selection
    ) -> AsyncGenerator[list[Record]]:
        while first <= last:
            step = partial(
                queries.scan_with_damage, tenant=tenant, first=first, last=last, limit=_BATCH_SIZE, selection=selection
            )
            (records, reached), damaged = await self._ledger.query(step)
            if damaged:
                raise _damaged(as_ranges(damaged))
            first = reached + 1
            if records:
                yield records

    async def _redacted_since(self, tenant: Tenant, size: int) -> bool:
        since = self._scan(tenant, size + 1, await self._ledger.size(tenant), _REDACTIONS)
        return await anext(since, None) is not None


class _Pipe(io.BytesIO):
    """Holds what has been written until it is sent. It must not seek, or the zip would go back to mend its headers."""

    def seek(self, *_: int) -> int:
        raise io.UnsupportedOperation

    def tell(self) -> int:
        raise io.UnsupportedOperation

    def drain(self) -> bytes:
        content = self.getvalue()
        super().seek(0)
        self.truncate()
        return content


def _add(writer: ExportWriter, batch: list[Record], may_read: MayRead) -> None:
    # Calling a payload erased takes the record of its erasure, which is not this caller's to see.
    may_explain = may_read("ledger.redacted", "factbus.privacy")
    for record in batch:
        is_shown = may_explain if record.payload is None else may_read(record.type, record.source)
        writer.add(record, withhold=not is_shown)


def _account(writer: ExportWriter, redactions: list[Record], size: int) -> None:
    for redaction in redactions:
        writer.account_for(redaction, size)


async def _prepended(first: list[Record], rest: AsyncIterator[list[Record]]) -> AsyncGenerator[list[Record]]:
    yield first
    async for batch in rest:
        yield batch


def _check(selection: Selection) -> None:
    if selection.from_seq and selection.to_seq and selection.to_seq < selection.from_seq:
        raise InvalidError("to_seq is before from_seq.", field="to_seq", hint="Both are included, and count from 1.")
    if selection.since and selection.until and selection.until <= selection.since:
        raise InvalidError("until is not after since.", field="until", hint="A period stops just before `until`.")


def _damaged(ranges: list[SeqRange]) -> LedgerDamagedError:
    hint = "Export what lies around the damage with from_seq and to_seq, or repair the log from a backup."
    return LedgerDamagedError(f"The log is damaged at {ranges_text(ranges)}.", hint=hint)


def _nothing_matches(exporter: Exporter, selection: Selection, size: int) -> NotFoundError:
    hint = "Widen the selection. A period is of the events' own times."
    if selection.actor and not exporter.may_name_people:
        hint = "For a person, give their pseudonym (tok_...): naming them takes privacy:admin."
    return NotFoundError(f"None of the log's {size:,} records matches.", code="empty_export", hint=hint)
