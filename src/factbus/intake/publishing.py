"""Publishing: each event is admitted or refused alone, and the rest are committed together."""

import asyncio
from collections.abc import Callable, Sequence
from itertools import takewhile

from msgspec import Raw
from prometheus_client import CollectorRegistry

from factbus.access.authenticator import Authenticator
from factbus.access.principal import Principal
from factbus.errors import FactbusError
from factbus.events.admission import Sender, admit
from factbus.events.record import Draft
from factbus.events.submission import UnsupportedVersionError
from factbus.intake.door import Admission, Door, IntakeOutcome, Item, status_of
from factbus.intake.quarantine import Quarantine, read_unsupported
from factbus.intake.schemas import SchemaCache
from factbus.ledger.append import Receipt
from factbus.ledger.log import Ledger


class Intake:
    def __init__(self, ledger: Ledger, _authenticator: Authenticator, metrics: CollectorRegistry) -> None:
        self.schemas = SchemaCache(ledger.store)
        self.door = Door(ledger, self.schemas, metrics)
        self.completers, self.checks = self.door.completers, self.door.checks
        self.quarantine = Quarantine(ledger.store.vault)
        self._ledger = ledger

    async def publish_until_refused(
        self, principal: Principal, items: Sequence[Item], read: Callable[[Item, Sender], Draft]
    ) -> list[Receipt | FactbusError]:
        """The items' outcomes in order, up to the first refusal. No item after that one is stored."""
        admitted = await self.door.admit_each(await self.door.admission(principal), items, read)
        drafts = [it for it in takewhile(lambda it: isinstance(it, Draft), admitted) if isinstance(it, Draft)]
        outcomes = [*await self.door.append(principal, drafts, stop_at_refusal=True)]
        if all(isinstance(it, Receipt) for it in outcomes):
            outcomes += [it for it in admitted if isinstance(it, FactbusError)][:1]
        self.door.count(map(status_of, outcomes))
        return outcomes

    async def publish_json(self, principal: Principal, items: Sequence[bytes | Raw]) -> list[IntakeOutcome]:
        """One outcome for each event, in order. One of an unsupported version goes into quarantine."""
        admission = await self.door.admission(principal)
        admitted = await self.door.admit_each(admission, items, admit)
        appended = iter(await self.door.append(principal, [it for it in admitted if isinstance(it, Draft)]))
        outcomes: list[IntakeOutcome] = [next(appended) if isinstance(it, Draft) else it for it in admitted]
        await self._hold_unsupported(admission, items, outcomes)
        self.door.count(map(status_of, outcomes))
        return outcomes

    async def _hold_unsupported(
        self, admission: Admission, items: Sequence[bytes | Raw], outcomes: list[IntakeOutcome]
    ) -> None:
        """Put those events in quarantine, and replace their outcomes."""
        principal, sender, unsupported = admission.principal, admission.sender, {}
        for index, outcome in enumerate(outcomes):
            if isinstance(outcome, UnsupportedVersionError):
                try:
                    event = read_unsupported(items[index], outcome, sender)
                    principal.require("ingest:write", event.type, event.source)
                    unsupported[index] = event
                except FactbusError as error:
                    outcomes[index] = error
                await asyncio.sleep(0)
        if unsupported:
            held = await self._ledger.change(
                principal.tenant, lambda change: self.quarantine.hold(change, [*unsupported.values()], sender)
            )
            for index, outcome in zip(unsupported, held, strict=True):
                outcomes[index] = outcome
