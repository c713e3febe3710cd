"""Exports: which records go in, and streaming them out in short transactions with flat memory."""

import asyncio
import io
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager
from functools import lru_cache, partial
from typing import Any
from weakref import WeakValueDictionary

import msgspec
import sqlalchemy as sa
from litestar.background_tasks import BackgroundTask
from litestar.response import Stream
from msgspec.structs import replace

from factbus.access.principal import Principal
from factbus.errors import InvalidError, NotFoundError, RateLimitedError
from factbus.events.field_rules import run_id_spellings
from factbus.events.protection import token_for
from factbus.events.record import Record
from factbus.features.auditing import api
from factbus.intake.schemas import tenant_schemas
from factbus.ledger import queries
from factbus.ledger.damage import LedgerDamagedError, SeqRange, as_ranges, read_damage
from factbus.ledger.proven_tree import ProvenTree, unprovable
from factbus.ledger.signing.checkpoints import Checkpoints, Signed
from factbus.ledger.signing.cosigned import Cosigned, prove_cosigned, read_cosigned, with_cosignatures
from factbus.ledger.tables import identities
from factbus.ledger.tenants import Tenant
from factbus.operations.handlers import serves_http
from factbus.proofs.manifest import ExportSelection
from factbus.proofs.ranges import ranges_text
from factbus.proofs.schemas import export_schemas
from factbus.proofs.writer import ExportWriter
from factbus.server.http.request import Request
from factbus.server.services import Services
from factbus.store.store import Store

MAX_AT_ONCE = 4  # For each token, so that one who stalls their downloads keeps nobody else from exporting.

_TURN_SECONDS = 20
_BATCH_SIZE = 2000
_NODES_PER_PAGE = 128
_REDACTIONS = queries.Selection(types=("ledger.redacted",))


@serves_http(api.EXPORT)
async def export_ledger(request: Request, principal: Principal, query: api.ExportQuery) -> Stream:
    """A zip of records that verifies offline. Each export is itself recorded in the log."""
    return await request.services[Exports].download(principal, query)


class Exports:
    def __init__(self, services: Services) -> None:
        self._ledger = services.ledger
        self._store = services.store
        self._authenticator = services.authenticator
        self._checkpoints = services[Checkpoints]
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def download(self, principal: Principal, query: api.ExportQuery) -> Stream:
        zipped = await self.begin(principal, query)

        async def close() -> None:  # A stream that its client left would otherwise keep its turn until it is collected.
            await zipped.aclose()

        headers = {"Content-Disposition": 'attachment; filename="export.zip"', "Cache-Control": "no-store"}
        return Stream(zipped, media_type=api.EXPORT.media_type, headers=headers, background=BackgroundTask(close))

    async def begin(self, principal: Principal, query: api.ExportQuery) -> AsyncGenerator[bytes]:
        """Record the export in the log, and return its zip, which the caller closes. It ends at the present size."""
        principal.require("audit:read")
        stream = self._stream(principal, _selection(query), query.after_size)
        await anext(stream)  # Any refusal comes here, while the answer can still have another status.
        return stream

    async def of_records(self, principal: Principal, selection: ExportSelection, seqs: list[int]) -> bytes:
        """Record and return an export of these records, which are in the log's order."""
        principal.require("audit:read")
        async with aclosing(self._stream(principal, selection, None, seqs)) as stream:
            return b"".join([chunk async for chunk in stream])

    async def _stream(
        self,
        principal: Principal,
        selection: ExportSelection,
        earlier_size: int | None,
        chosen: list[int] | None = None,
    ) -> AsyncGenerator[bytes]:
        async with self._turn(principal.id):
            tenant = principal.tenant
            # Read before signing, so that none is of a larger tree than the export's.
            cosigned = await self._store.read(lambda tx: read_cosigned(tx, self._store, tenant))
            signed = await self._checkpoints.sign(tenant)
            size = signed.checkpoint.size
            if chosen is None:
                await self._require_sound(tenant, selection.from_seq or 1, min(selection.to_seq or size, size))
            batches = self._selected(principal, selection, size) if chosen is None else self._at(tenant, chosen)
            if not (first := await anext(batches, None)):
                raise _nothing_matches(principal, selection, size)
            if selection.actor and chosen is None and (actor := first[0].header.actor):
                selection = replace(selection, actor=actor.id)  # The log and the manifest get the pseudonym.
            details = msgspec.to_builtins(selection) | {"size": size} | ({"report": True} if selection.report else {})
            await self._ledger.change(
                tenant,
                lambda change: change.record_admin("ledger.exported", str(signed.checkpoint.origin), **details),
                by=principal.id,
            )
            yield b""
            zipped = self._zipped(principal, selection, _prepended(first, batches), signed, cosigned, earlier_size)
            async with aclosing(zipped):
                async for chunk in zipped:
                    yield chunk

    async def _require_sound(self, tenant: Tenant, first: int, last: int) -> None:
        """Refuse known damage before the download starts. Damage that is found later breaks it off."""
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
        principal: Principal,
        selection: ExportSelection,
        batches: AsyncIterator[list[Record]],
        signed: Signed,
        cosigned: list[Cosigned],
        earlier_size: int | None,
    ) -> AsyncGenerator[bytes]:
        tenant, size, loop = principal.tenant, signed.checkpoint.size, asyncio.get_running_loop()
        out, subtrees = _Pipe(), _PagedSubtrees(self._store, tenant)
        writer = ExportWriter(out, subtrees.get)
        # One thread does all the writing, so that closing waits for a step that a lost client left running.
        thread = ThreadPoolExecutor(1, thread_name_prefix="factbus-export")

        async def written(step: Callable[..., None], *arguments: Any, **named: Any) -> bytes:
            await loop.run_in_executor(thread, partial(step, *arguments, **named))
            return out.drain()

        try:
            async for batch in batches:
                # Looked up again for each batch, so that a revoked token stops a long export.
                principal = await self._authenticator.token(principal.id)
                principal.require("audit:read")
                yield await written(_add, writer, batch, principal)
            if writer.unaccounted:
                # A payload removed while this ran is explained by a record that the first checkpoint predates.
                if await self._redacted_since(tenant, size):
                    signed = await self._checkpoints.sign(tenant)
                    selection = replace(selection, to_seq=min(selection.to_seq or size, size))
                    size = signed.checkpoint.size
                    subtrees.forget()
                async for batch in self._scan(tenant, writer.first_seq, size, _REDACTIONS):
                    yield await written(_account, writer, batch, size)
            registered = await self._store.read(lambda tx: tenant_schemas(tx, tenant))
            witnessed = await self._store.read(
                lambda tx: prove_cosigned(tx, tenant, cosigned, signed.checkpoint, writer.last_seq)
            )
            yield await written(
                writer.finish,
                selection=selection,
                checkpoint=with_cosignatures(signed.checkpoint, cosigned),
                witnessed=witnessed,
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

    async def _selected(
        self, principal: Principal, selection: ExportSelection, size: int
    ) -> AsyncGenerator[list[Record]]:
        tenant, actors = principal.tenant, {selection.actor}
        runs = set(run_id_spellings(selection.execution, tenant.key)) if selection.execution else set()
        # Without that permission, a search by name would tell anyone which pseudonym is a person's.
        if selection.actor and principal.may("privacy:admin"):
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

    async def _at(self, tenant: Tenant, seqs: list[int]) -> AsyncGenerator[list[Record]]:
        for start in range(0, len(seqs), _BATCH_SIZE):
            wanted = seqs[start : start + _BATCH_SIZE]
            found = await self._ledger.query(partial(queries.records_at, tenant=tenant, seqs=wanted))
            if damaged := set(wanted) - found.keys():
                raise _damaged(as_ranges(damaged))
            yield [found[seq] for seq in wanted]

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


class _PagedSubtrees:
    """The tree's nodes, read a page at a time. A scattered selection needs several for each record."""

    def __init__(self, store: Store, tenant: Tenant) -> None:
        self._store = store
        self._tenant = tenant
        self._loop = asyncio.get_running_loop()
        self._page = lru_cache(maxsize=64)(self._fetch)

    def get(self, level: int, position: int) -> bytes:
        """Blocks, so never call it on the event loop."""
        if hash := self._page(level, position - position % _NODES_PER_PAGE).get(position):
            return hash
        raise unprovable(level, position)

    def forget(self) -> None:
        """Call before asking for nodes of a larger tree than before."""
        self._page.cache_clear()

    def _fetch(self, level: int, start: int) -> dict[int, bytes]:
        reading = self._store.read(
            lambda tx: ProvenTree(tx, self._tenant).subtrees(level, range(start, start + _NODES_PER_PAGE))
        )
        return asyncio.run_coroutine_threadsafe(reading, self._loop).result()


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


def _add(writer: ExportWriter, batch: list[Record], principal: Principal) -> None:
    # To show that a payload was erased, the export must hold the record of the erasure, which not everyone may read.
    may_explain = principal.may_read("ledger.redacted", "factbus.privacy")
    for record in batch:
        is_shown = may_explain if record.payload is None else principal.may_read(record.type, record.source)
        writer.add(record, withhold=not is_shown)


def _account(writer: ExportWriter, redactions: list[Record], size: int) -> None:
    for redaction in redactions:
        writer.account_for(redaction, size)


async def _prepended(first: list[Record], rest: AsyncIterator[list[Record]]) -> AsyncGenerator[list[Record]]:
    yield first
    async for batch in rest:
        yield batch


def _selection(query: api.ExportQuery) -> ExportSelection:
    if query.from_seq and query.to_seq and query.to_seq < query.from_seq:
        raise InvalidError("to_seq is before from_seq.", field="to_seq", hint="Both are included, and count from 1.")
    if query.since and query.until and query.until <= query.since:
        raise InvalidError("until is not after since.", field="until", hint="A period stops just before `until`.")
    return ExportSelection(
        from_seq=query.from_seq or None,
        to_seq=query.to_seq,
        since=query.since,
        until=query.until,
        execution=query.execution,
        actor=query.actor,
    )


def _damaged(ranges: list[SeqRange]) -> LedgerDamagedError:
    hint = "Export what lies around the damage with from_seq and to_seq, or repair the log from a backup."
    return LedgerDamagedError(f"The log is damaged at {ranges_text(ranges)}.", hint=hint)


def _nothing_matches(principal: Principal, selection: ExportSelection, size: int) -> NotFoundError:
    hint = "Widen the selection. A period is of the events' own times."
    if selection.actor and not principal.may("privacy:admin"):
        hint = "For a person, give their pseudonym (tok_...): naming them takes privacy:admin."
    return NotFoundError(f"None of the log's {size:,} records matches.", code="empty_export", hint=hint)
