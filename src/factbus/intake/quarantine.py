"""Events of unsupported versions. They wait outside the log, so nothing reads or delivers them until their release."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import Annotated, Any

import msgspec
import sqlalchemy as sa
from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from factbus.access.authenticator import Authenticator
from factbus.access.principal import Principal
from factbus.api.bodies import Body, Name
from factbus.api.queries import Page, PageRequest
from factbus.errors import ConflictError, FactbusError, InvalidError, NotFoundError
from factbus.events.admission import Sender, admit_json
from factbus.events.mentions import Mentions
from factbus.events.normalising import fold
from factbus.events.protection import DEFAULT_POLICY, KEY_VERSION
from factbus.events.record import Draft, Redaction
from factbus.events.submission import version_text
from factbus.intake.door import Admission, Arrival, Door, IntakeOutcome, Quarantined, status_of
from factbus.intake.schemas import Schemas
from factbus.intake.suspects import Suspect, preview
from factbus.intake.tables import quarantine
from factbus.ledger.append import EventIdReusedError, Receipt
from factbus.ledger.change import Change
from factbus.ledger.id_index import find_sealed
from factbus.ledger.log import Ledger
from factbus.ledger.tenants import Tenant
from factbus.store.paging import from_row, read_page
from factbus.store.transaction import Row, Transaction

MAX_HELD = 1000


class Held(Struct, kw_only=True):
    id: str
    type: str
    version: str
    version_field: str
    received_at: datetime
    submitted_by: str | None


class HeldEvent(Held, kw_only=True):
    event: dict[str, Any]


class Choice(Body, frozen=True, kw_only=True):
    """With neither ids nor a type, everything in quarantine."""

    ids: Annotated[list[Name], Meta(max_length=MAX_HELD)] | None = None
    type: Name | None = None


class Release(Choice, frozen=True, kw_only=True):
    as_version: Annotated[str, Meta(description="Read them as this version, whichever they claim.")] | None = None


class QuarantineFullError(ConflictError):
    code = "quarantine_full"
    hint = "An admin can make room with `factbus schemas release` or `factbus schemas discard`."


class Quarantine:
    def __init__(self, ledger: Ledger, schemas: Schemas, door: Door, authenticator: Authenticator) -> None:
        self._ledger = ledger
        self._store = ledger.store
        self._schemas = schemas
        self._door = door
        self._authenticator = authenticator

    def hold(self, change: Change, suspects: Sequence[Suspect], sender: Sender) -> list[IntakeOutcome]:
        tx, tenant = change.tx, change.tenant
        sealed = find_sealed(tx, tenant, [suspect.id for suspect in suspects])
        rows = tx.rows(sa.select(*quarantine.c["id", "fingerprint", "number"]).filter_by(tenant_id=tenant.id))
        held, number = {row.id: row.fingerprint for row in rows}, max((row.number for row in rows), default=0)
        outcomes: list[IntakeOutcome] = []
        for suspect in suspects:
            first = sealed.get(suspect.id)
            if (first.fingerprint if first else held.get(suspect.id, suspect.fingerprint)) != suspect.fingerprint:
                outcomes.append(EventIdReusedError("This id already belongs to a different event.", field="ID"))
            elif first:
                outcomes.append(Receipt(suspect.id, first.seq, duplicate=True))
            elif suspect.id not in held and len(held) >= MAX_HELD:
                outcomes.append(
                    QuarantineFullError(f"Version {suspect.version} is unsupported and the quarantine is full.")
                )
            else:
                if suspect.id not in held:
                    held[suspect.id] = suspect.fingerprint
                    self._insert(change, suspect, sender, number := number + 1)
                outcomes.append(Quarantined(suspect.id))
        return outcomes

    async def page(self, principal: Principal, page: PageRequest) -> Page[Held]:
        principal.require("schemas:read")
        query = sa.select(*quarantine.c["number", *Held.__struct_fields__]).filter_by(tenant_id=principal.tenant.id)
        return await self._store.read(
            lambda tx: read_page(tx, query, page, by=quarantine.c.number, build=lambda row: from_row(Held, row))
        )

    async def get(self, principal: Principal, id: str) -> HeldEvent:
        [row] = await self._chosen(principal, Choice(ids=[id]))
        versions = (await self._schemas.custom_types(principal.tenant)).get(row.type)
        nearest = versions.schemas[(versions.in_major(row.version) or [versions.newest])[-1]].flat if versions else None
        return HeldEvent(**asdict(from_row(Held, row)), event=preview(self._open(row), nearest, principal.tenant.key))

    async def release(self, principal: Principal, wanted: Release) -> dict[str, Receipt | FactbusError]:
        """Admit the chosen events as if they arrived now. Those that are still refused stay, with the reason."""
        as_version = wanted.as_version and version_text(wanted.as_version, "as_version")
        rows = await self._chosen(principal, wanted)
        outcomes: dict[str, Receipt | FactbusError] = {}
        admissions: dict[str, Admission] = {}
        arrivals = []
        for row in rows:
            # With the rights of whoever sent it, or waiting here would be a way to borrow an admin's.
            if row.submitted_by not in admissions:
                sender = await self._authenticator.past_token(row.submitted_by)
                admissions[row.submitted_by] = await self._door.admission(sender)
            admission = admissions[row.submitted_by]
            [admitted] = await self._door.admit_each(admission, [row], partial(self._read, as_version=as_version))
            if isinstance(admitted, Draft):
                arrivals.append(Arrival(admitted, admission.principal))
            else:
                outcomes[row.id] = admitted
            await asyncio.sleep(0)

        def release(change: Change) -> dict[str, Receipt | FactbusError]:
            # One that was erased or discarded since it was read must not come back.
            waiting = set(change.tx.scalars(sa.select(quarantine.c.id).filter_by(tenant_id=change.tenant.id)))
            ready = [arrival for arrival in arrivals if arrival.draft.id in waiting]
            appended = dict(zip([draft.id for draft, _ in ready], self._door.append_in(change, ready), strict=True))
            if count := _delete(change, [id for id, outcome in appended.items() if isinstance(outcome, Receipt)]):
                details = {"as_version": as_version} if as_version else {}
                change.record_admin("quarantine.released", wanted.type or "*", events=count, **details)
            return appended

        if arrivals:
            outcomes |= await self._ledger.change(principal.tenant, release, by=principal.id)
        self._door.count(map(status_of, outcomes.values()))
        return {row.id: outcomes[row.id] for row in rows if row.id in outcomes}

    async def discard(self, principal: Principal, wanted: Choice) -> int:
        if wanted.ids is None and wanted.type is None:
            raise InvalidError("Say which events to discard.", field="ids", hint="Give ids or a type.")
        ids = [row.id for row in await self._chosen(principal, wanted)]

        def discard(change: Change) -> int:
            if count := _delete(change, ids):
                change.record_admin("quarantine.discarded", wanted.type or "*", events=count)
            return count

        return await self._ledger.change(principal.tenant, discard, by=principal.id)

    def naming(self, tx: Transaction, tenant: Tenant, person: Mentions) -> list[str]:
        rows = tx.rows(sa.select(quarantine).filter_by(tenant_id=tenant.id))
        return [row.id for row in rows if person.found_in(self._open(row))]

    def erase(self, change: Change, subject: str) -> None:
        _delete(change, self.naming(change.tx, change.tenant, Mentions(subject)))

    def expire(self, tx: Transaction, tenant: Tenant, before: datetime) -> None:
        tx.execute(sa.delete(quarantine).filter_by(tenant_id=tenant.id).where(quarantine.c.received_at < before))

    async def _chosen(self, principal: Principal, choice: Choice) -> Sequence[Row]:
        principal.require_role("ingest:admin")
        query = sa.select(quarantine).filter_by(tenant_id=principal.tenant.id).order_by(quarantine.c.number)
        query = query if choice.ids is None else query.where(quarantine.c.id.in_(choice.ids))
        query = query if choice.type is None else query.filter_by(type=choice.type)
        rows = await self._store.read(lambda tx: tx.rows(query))
        if missing := set(choice.ids or ()) - {row.id for row in rows}:
            raise NotFoundError(f"{min(missing)} is not in quarantine.", hint="See `factbus schemas quarantine`.")
        for type in {row.type for row in rows}:
            principal.require("ingest:admin", type)
        return rows

    def _insert(self, change: Change, suspect: Suspect, sender: Sender, number: int) -> None:
        kept = {name: value for name, value in asdict(suspect).items() if name in quarantine.c}
        kept["event"] = self._store.vault.encrypt(suspect.event, purpose=_purpose(change.tenant.id, suspect.id))
        arrival = {"received_at": sender.now, "submitted_by": sender.token_id, "may_administer": sender.may_administer}
        change.tx.execute(sa.insert(quarantine).values(tenant_id=change.tenant.id, number=number, **arrival, **kept))

    def _open(self, row: Row) -> dict[str, Any]:
        event = self._store.vault.decrypt(row.event, purpose=_purpose(row.tenant_id, row.id))
        return msgspec.json.decode(event, type=dict[str, Any])

    def _read(self, row: Row, sender: Sender, as_version: str | None) -> Draft:
        event = self._open(row)
        if as_version:
            event |= {name: as_version for name in event if fold(name) == fold(row.version_field)}
        sender = replace(sender, now=row.received_at, may_administer=sender.may_administer and row.may_administer)
        draft = replace(admit_json(event, sender), id=row.id, fingerprint=row.fingerprint)
        if row.masked_fields:
            redaction = draft.redaction or Redaction(fields=(), key_version=KEY_VERSION, policy=DEFAULT_POLICY)
            draft.redaction = replace(redaction, fields=tuple(sorted({*redaction.fields, *row.masked_fields})))
        return draft


def _delete(change: Change, ids: Sequence[str]) -> int:
    chosen = sa.delete(quarantine).filter_by(tenant_id=change.tenant.id).where(quarantine.c.id.in_(ids))
    return change.tx.execute(chosen).rowcount


def _purpose(tenant_id: int, id: str) -> str:
    return f"quarantine/{tenant_id}/{id}"
