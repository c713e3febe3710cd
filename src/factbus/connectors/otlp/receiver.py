"""Receiving an export, over either transport."""

import asyncio
from collections import Counter
from dataclasses import replace

from factbus.access.principal import Principal
from factbus.connectors.otlp.batch import Batch
from factbus.connectors.otlp.facts import Options
from factbus.connectors.otlp.protocol import Signal
from factbus.connectors.otlp.tables import SkippedCount, list_skipped
from factbus.intake.publishing import Intake
from factbus.ledger.log import Ledger
from factbus.store.paging import Page, PageRequest

# A large export must not hold the tenant's head for long. If it fails halfway, the resend adds only the rest.
ITEMS_PER_COMMIT = 512


class Receiver:
    def __init__(self, ledger: Ledger, intake: Intake, options: Options) -> None:
        self._ledger = ledger
        self._door = intake.door
        self._options = options

    async def export(self, principal: Principal, signal: Signal, body: bytes, *, is_json: bool = False) -> bytes:
        """The protocol's answer in the request's own encoding, once everything usable is on disk."""
        admission = await self._door.admission(principal)
        options, sender = replace(self._options, user=principal.user), admission.sender
        items = await asyncio.to_thread(signal.decode, body, is_json=is_json)
        rejected: Counter[str] = Counter()
        for start in range(0, len(items), ITEMS_PER_COMMIT):
            batch = await asyncio.to_thread(Batch, items[start : start + ITEMS_PER_COMMIT], options, principal, sender)
            refusals = await self._door.change(principal, batch.record)
            self._door.count(["rejected"] * batch.rejected.total())
            rejected.update(error.message for error in refusals)
            rejected += batch.rejected
        return signal.answer(rejected, is_json=is_json)

    async def skipped(self, principal: Principal, page: PageRequest) -> Page[SkippedCount]:
        principal.require("audit:read")
        return await self._ledger.store.read(lambda tx: list_skipped(tx, principal.tenant, page))
