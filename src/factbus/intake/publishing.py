"""Publishing. Whether an event came by HTTP, gRPC or OTLP, it is authorised, appended and counted here.

1. `Admission` reads the event, checks it against the token's role and policies, and lets features complete it.
2. Checks that need the database may refuse it, in the transaction that would append it.
3. Its outcome is counted in `factbus_events_total`.
"""

import asyncio
import dataclasses
import time
from collections import Counter as Tally
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import datetime
from itertools import takewhile
from typing import Any, NamedTuple, Protocol, TypeVar, cast

from msgspec import Raw
from msgspec.structs import replace
from prometheus_client import CollectorRegistry, Counter

from factbus.access.principal import Principal
from factbus.api import events as api
from factbus.errors import FactbusError, UnavailableError
from factbus.events.admission import UnknownTypeError, admit
from factbus.events.record import Draft
from factbus.events.sender import Sender
from factbus.events.submission import UnsupportedVersionError
from factbus.intake.quarantine import IntakeOutcome, Quarantine, Quarantined, read_unsupported
from factbus.intake.schema_process import CostlyCheckError
from factbus.intake.schemas import SchemaCache
from factbus.ledger.append import AppendedEvent, AppendOutcome, EventIdReusedError
from factbus.ledger.change import Change
from factbus.ledger.group_commit import GroupCommit
from factbus.ledger.id_index import find_sealed
from factbus.ledger.log import Ledger
from factbus.ledger.tenants import Tenant
from factbus.store.transaction import Transaction

Item = TypeVar("Item")

MANY_EVENTS = 50  # fewer are admitted sooner than they could be handed to a worker

_STATUSES = ("accepted", "duplicate", "rejected", "quarantined")
_SECONDS_BETWEEN_YIELDS = 0.005


Completer = Callable[[Principal], Awaitable[Callable[[Draft], Draft]]]
"""Runs once for each request. What it returns adds to each draft, and keeps the draft's id and fingerprint."""


class WorkerPool(Protocol):
    @property
    def has_spare(self) -> bool:
        """Whether there is a worker process that sends no webhooks."""

    async def compute(self, function: Callable[..., Item], *arguments: Any) -> Item:
        """Run a pure function off the event loop. What it takes and gives must pickle."""


class Arrival(NamedTuple):
    """An admitted event, and who sent it."""

    draft: Draft
    principal: Principal

    @property
    def may_administer(self) -> bool:
        return self.principal.may("ingest:admin", self.draft.type, self.draft.source.service)


class IntakeCheck(Protocol):
    """A rule that needs the database."""

    def concerns(self, draft: Draft) -> bool:
        """Whether the rule might refuse this draft. A request with no such draft skips the rule."""

    def refusals(self, tx: Transaction, tenant: Tenant, arrivals: Sequence[Arrival]) -> Mapping[str, FactbusError]:
        """Errors by event id. The arrivals are of any type, in order, and new to the log. It writes nothing."""


class Admission:
    """Turns what one token sent into drafts. It does no I/O, so it can run in a thread."""

    def __init__(self, principal: Principal, completions: Sequence[Callable[[Draft], Draft]], now: datetime) -> None:
        self.principal = principal
        tenant = principal.tenant
        self.sender = Sender(tenant.name, principal.id, principal.may("ingest:admin"), tenant.key, now)
        self._completions = completions

    def admit(self, item: Item, read: Callable[[Item, Sender], Draft]) -> Draft:
        principal, sender = self.principal, self.sender
        draft = read(item, sender)
        if principal.rules.policies:
            principal.require("ingest:write", draft.type, draft.source.service)
            if sender.may_administer and not principal.may("ingest:admin", draft.type, draft.source.service):
                read(item, replace(sender, may_administer=False))  # raises if the event needs what a policy takes away
        for complete in self._completions:
            draft = complete(draft)
        return draft


class Intake:
    def __init__(self, ledger: Ledger, metrics: CollectorRegistry, workers: WorkerPool) -> None:
        self.workers = workers
        self.completers: list[Completer] = []
        self.checks: list[IntakeCheck] = []
        self.schemas = SchemaCache(ledger.store)
        self.quarantine = Quarantine(ledger.store.vault)
        self._ledger = ledger
        self._checked_commits = GroupCommit(self._commit)
        received = Counter("factbus_events", "Events received, by outcome.", ["status"], registry=metrics)
        self._received = {status: received.labels(status) for status in _STATUSES}

    async def publish_until_refused(
        self, principal: Principal, items: Sequence[Item], read: Callable[[Item, Sender], Draft]
    ) -> list[AppendedEvent | FactbusError]:
        """The items' outcomes in order, up to the first refusal. No item after that one is stored."""
        admitted = await self.admit_each(await self.admission(principal), items, read)
        drafts = [it for it in takewhile(lambda it: isinstance(it, Draft), admitted) if isinstance(it, Draft)]
        outcomes = [*await self._append(principal, drafts, stop_at_refusal=True)]
        if all(isinstance(it, AppendedEvent) for it in outcomes):
            outcomes += [it for it in admitted if isinstance(it, FactbusError)][:1]
        self.count(map(status_of, outcomes))
        return outcomes

    async def publish_json(self, principal: Principal, items: Sequence[bytes | Raw]) -> list[IntakeOutcome]:
        """One outcome for each event, in order. One of an unsupported version goes into quarantine."""
        admission = await self.admission(principal)
        admitted = await self._admit_json(admission, items)
        appended = iter(await self._append(principal, [it for it in admitted if isinstance(it, Draft)]))
        outcomes: list[IntakeOutcome] = [next(appended) if isinstance(it, Draft) else it for it in admitted]
        await self._hold_unsupported(admission, items, outcomes)
        self.count(map(status_of, outcomes))
        return outcomes

    async def admission(self, principal: Principal) -> Admission:
        principal.require_role("ingest:write")
        completions = [await prepare(principal) for prepare in self.completers]
        return Admission(principal, completions, self._ledger.store.clock.now())

    async def admit_each(
        self, admission: Admission, items: Iterable[Item], read: Callable[[Item, Sender], Draft]
    ) -> list[Draft | FactbusError]:
        admitted: list[Draft | FactbusError] = []
        has_custom_types, yield_at = bool(admission.sender.custom_types), time.monotonic() + _SECONDS_BETWEEN_YIELDS
        for item in items:
            try:
                try:
                    admitted.append(admission.admit(item, read))
                except UnknownTypeError:
                    if has_custom_types:
                        raise
                    # Fetched only here, since it costs a query that a batch of built-in types has no use for.
                    custom_types = await self.schemas.custom_types(admission.principal.tenant)
                    admission.sender, has_custom_types = replace(admission.sender, custom_types=custom_types), True
                    admitted.append(await _admit_custom(admission, item, read))
                except CostlyCheckError:
                    admitted.append(await _admit_custom(admission, item, read))
            except UnavailableError:
                raise  # the whole request is worth sending again, whereas a rejected event is not
            except FactbusError as error:
                admitted.append(error.with_traceback(None))
            if time.monotonic() > yield_at:
                await asyncio.sleep(0)
                yield_at = time.monotonic() + _SECONDS_BETWEEN_YIELDS
        return admitted

    async def _admit_json(self, admission: Admission, items: Sequence[bytes | Raw]) -> list[Draft | FactbusError]:
        # Sending an event costs a worker as much as storing it costs us, so one that sends has no time to spare.
        if len(items) < MANY_EVENTS or not self.workers.has_spare:
            return await self.admit_each(admission, items, admit)
        drafts = await self.workers.compute(_admit_built_in, admission, items)
        rest = [item for item, draft in zip(items, drafts, strict=True) if draft is None]
        others = iter(await self.admit_each(admission, rest, admit))
        return [next(others) if draft is None else draft for draft in drafts]

    async def _append(
        self, principal: Principal, drafts: Sequence[Draft], *, stop_at_refusal: bool = False
    ) -> Sequence[AppendedEvent | FactbusError]:
        """An outcome for each draft, once it is on disk. With `stop_at_refusal`, the first refusal is the last."""
        if not self._is_checked(drafts):
            return await self._ledger.append(principal.tenant, drafts) if drafts else []
        arrivals = [Arrival(draft, principal) for draft in drafts]
        if not stop_at_refusal:
            return await self._checked_commits.submit(principal.tenant, arrivals)

        def append_until_refusal(change: Change) -> list[AppendedEvent | FactbusError]:
            refused = self._refusals(change, arrivals)
            before = list(takewhile(lambda draft: draft.id not in refused, drafts))
            return [*change.append(before), *(refused[draft.id] for draft in drafts[len(before) :][:1])]

        return await self._ledger.change(principal.tenant, append_until_refusal)

    def append_in(self, change: Change, arrivals: Sequence[Arrival]) -> list[AppendedEvent | FactbusError]:
        """As `append`, as a part of a larger change."""
        refused = self._refusals(change, arrivals)
        appended = iter(change.append([draft for draft, _ in arrivals if draft.id not in refused]))
        return [refused.get(draft.id) or next(appended) for draft, _ in arrivals]

    async def change(self, principal: Principal, work: Callable[[Change], object]) -> list[FactbusError]:
        """Run work that derives its events' ids from a source's own, so that a taken id means a duplicate.

        Whatever it appends is checked and counted. Returns the refusals.
        """

        def run(change: Change) -> list[AppendedEvent | FactbusError]:
            outcomes: list[AppendedEvent | FactbusError] = []

            def append(drafts: Sequence[Draft]) -> list[AppendOutcome]:
                outcomes.extend(more := self.append_in(change, [Arrival(draft, principal) for draft in drafts]))
                return cast(list[AppendOutcome], more)

            work(dataclasses.replace(change, append=append))
            return outcomes

        outcomes = await self._ledger.change(principal.tenant, run, by=principal.id)
        self.count("duplicate" if isinstance(it, EventIdReusedError) else status_of(it) for it in outcomes)
        return [it for it in outcomes if not isinstance(it, AppendedEvent | EventIdReusedError)]

    def count(self, statuses: Iterable[str]) -> None:
        for status, count in Tally(statuses).items():
            self._received[status].inc(count)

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

    async def _commit(self, tenant: Tenant, arrivals: list[Arrival]) -> list[AppendedEvent | FactbusError]:
        return await self._ledger.change(tenant, lambda change: self.append_in(change, arrivals))

    def _is_checked(self, drafts: Sequence[Draft]) -> bool:
        return any(any(map(check.concerns, drafts)) for check in self.checks)

    def _refusals(self, change: Change, arrivals: Sequence[Arrival]) -> dict[str, FactbusError]:
        if not self._is_checked([draft for draft, _ in arrivals]):
            return {}
        # A resend is not judged again: a reversal that is in the log would be refused as repeating itself.
        sealed = find_sealed(change.tx, change.tenant, [draft.id for draft, _ in arrivals])
        new: dict[str, Arrival] = {}
        for arrival in arrivals:
            if arrival.draft.id not in sealed:
                new.setdefault(arrival.draft.id, arrival)
        refused: dict[str, FactbusError] = {}
        for check in self.checks:
            refused |= check.refusals(change.tx, change.tenant, [it for id, it in new.items() if id not in refused])
        return refused


def status_of(outcome: IntakeOutcome) -> str:
    if isinstance(outcome, AppendedEvent):
        return "duplicate" if outcome.duplicate else "accepted"
    return "quarantined" if isinstance(outcome, Quarantined) else "rejected"


def receipt_of(outcome: IntakeOutcome) -> api.Receipt:
    if isinstance(outcome, AppendedEvent):
        return api.Receipt("duplicate" if outcome.duplicate else "accepted", outcome.id, outcome.seq)
    if isinstance(outcome, Quarantined):
        return api.Receipt("quarantined", outcome.id)
    return api.Receipt("rejected", error=api.Problem(**outcome.describe()))


def _admit_built_in(admission: Admission, items: Sequence[bytes | Raw]) -> list[Draft | FactbusError | None]:
    """None for an event whose type is not built in: the tenant's schemas stay in the main process."""
    admitted: list[Draft | FactbusError | None] = []
    for item in items:
        try:
            admitted.append(admission.admit(item, admit))
        except UnknownTypeError:
            admitted.append(None)
        except FactbusError as error:
            admitted.append(error.with_traceback(None))
    return admitted


async def _admit_custom(admission: Admission, item: Item, read: Callable[[Item, Sender], Draft]) -> Draft:
    try:
        return admission.admit(item, read)
    except CostlyCheckError:
        return await asyncio.to_thread(admission.admit, item, read)
