"""What an admin does with quarantined events: list, inspect, release and discard them."""

import asyncio
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from msgspec.structs import asdict, replace

from factbus.access.principal import Principal
from factbus.api.queries import Page, PageRequest
from factbus.errors import FactbusError, InvalidError, NotFoundError
from factbus.events.admission import admit_json
from factbus.events.normalising import fold
from factbus.events.payloads.fields import PRIVACY_KEYWORD
from factbus.events.protection import DEFAULT_POLICY, KEY_VERSION, Protector
from factbus.events.record import Draft, Redaction
from factbus.events.schemas import Schema
from factbus.events.sender import Sender
from factbus.events.submission import version_text
from factbus.features.schemas import api
from factbus.intake.publishing import Admission, Arrival, receipt_of, status_of
from factbus.intake.quarantine import delete_held
from factbus.intake.tables import quarantine
from factbus.ledger.append import AppendedEvent
from factbus.ledger.change import Change
from factbus.operations.handlers import changes, reads, serves
from factbus.server.services import Services
from factbus.store.paging import from_row, read_page
from factbus.store.transaction import Row, Transaction

_TOKENISED = {PRIVACY_KEYWORD: "tokenised"}
_ACTOR = {"actor": {"properties": {"id": _TOKENISED, "credential_id": _TOKENISED}}}


@reads(api.LIST_HELD)
def list_quarantine(tx: Transaction, principal: Principal, page: PageRequest) -> Page[api.HeldSummary]:
    """The events that wait for their version to be supported, oldest first."""
    columns = quarantine.c["number", *api.HeldSummary.__struct_fields__]
    query = sa.select(*columns).filter_by(tenant_id=principal.tenant.id)
    return read_page(tx, query, page, by=quarantine.c.number, build=lambda row: from_row(api.HeldSummary, row))


@serves(api.GET_HELD)
async def get_quarantined_event(services: Services, principal: Principal, query: api.HeldEventQuery) -> api.HeldEvent:
    """One of them, masked. The id is in the query because it may hold any visible character."""
    [row] = await services.store.read(lambda tx: _chosen(tx, principal, api.QuarantineChoice(ids=[query.id])))
    versions = (await services.intake.schemas.custom_types(principal.tenant)).get(row.type)
    nearest = versions.schemas[versions.nearest(row.version)].flat if versions else None
    event = _preview(services.intake.quarantine.decrypt(row), nearest, principal.tenant.key)
    return api.HeldEvent(**asdict(from_row(api.HeldSummary, row)), event=event)


@serves(api.RELEASE)
async def release_quarantined(services: Services, principal: Principal, wanted: api.QuarantineRelease) -> api.Released:
    """Check quarantined events again, and append those that now pass."""
    intake, as_version = services.intake, wanted.as_version and version_text(wanted.as_version, "as_version")
    rows = await services.store.read(lambda tx: _chosen(tx, principal, wanted))
    arrivals, refused = await _admit_again(services, rows, as_version)

    def release(change: Change) -> dict[str, AppendedEvent | FactbusError]:
        # One that was erased or discarded since it was read must not come back.
        waiting = set(change.tx.scalars(sa.select(quarantine.c.id).filter_by(tenant_id=change.tenant.id)))
        ready = [arrival for arrival in arrivals if arrival.draft.id in waiting]
        appended = dict(zip([draft.id for draft, _ in ready], intake.append_in(change, ready), strict=True))
        if count := delete_held(change, [id for id, outcome in appended.items() if isinstance(outcome, AppendedEvent)]):
            details = {"as_version": as_version} if as_version else {}
            change.record_admin("quarantine.released", wanted.type or "*", events=count, **details)
        return appended

    outcomes = refused | (await services.ledger.change(principal.tenant, release, by=principal.id) if arrivals else {})
    intake.count(map(status_of, outcomes.values()))
    results = [replace(receipt_of(outcomes[row.id]), id=row.id) for row in rows if row.id in outcomes]
    rejected = sum(result.error is not None for result in results)
    return api.Released(len(results) - rejected, rejected, results)


@changes(api.DISCARD)
def discard_quarantined(change: Change, principal: Principal, wanted: api.QuarantineChoice) -> api.Discarded:
    """Delete quarantined events."""
    if wanted.ids is None and wanted.type is None:
        raise InvalidError("Say which events to discard.", field="ids", hint="Give ids or a type.")
    if count := delete_held(change, [row.id for row in _chosen(change.tx, principal, wanted)]):
        change.record_admin("quarantine.discarded", wanted.type or "*", events=count)
    return api.Discarded(count)


def _chosen(tx: Transaction, principal: Principal, choice: api.QuarantineChoice) -> Sequence[Row]:
    query = sa.select(quarantine).filter_by(tenant_id=principal.tenant.id).order_by(quarantine.c.number)
    query = query if choice.ids is None else query.where(quarantine.c.id.in_(choice.ids))
    rows = tx.rows(query if choice.type is None else query.filter_by(type=choice.type))
    if missing := set(choice.ids or ()) - {row.id for row in rows}:
        raise NotFoundError(f"{min(missing)} is not in quarantine.", hint="See `factbus schemas quarantine`.")
    for type in {row.type for row in rows}:
        principal.require("ingest:admin", type)
    return rows


async def _admit_again(
    services: Services, rows: Sequence[Row], as_version: str | None
) -> tuple[list[Arrival], dict[str, AppendedEvent | FactbusError]]:
    """The events that pass admission today, and by id the refusals of the others."""

    def read(row: Row, sender: Sender) -> Draft:
        event = services.intake.quarantine.decrypt(row)
        if as_version:
            event |= {name: as_version for name in event if fold(name) == fold(row.version_field)}
        sender = replace(sender, now=row.received_at, may_administer=sender.may_administer and row.may_administer)
        draft = replace(admit_json(event, sender), id=row.id, fingerprint=row.fingerprint)
        if row.masked_fields:
            redaction = draft.redaction or Redaction(fields=(), key_version=KEY_VERSION, policy=DEFAULT_POLICY)
            draft.redaction = replace(redaction, fields=tuple(sorted({*redaction.fields, *row.masked_fields})))
        return draft

    intake, admissions = services.intake, dict[str, Admission]()
    arrivals, refused = [], dict[str, AppendedEvent | FactbusError]()
    for row in rows:
        # With the rights of whoever sent it, or waiting in quarantine would be a way to borrow an admin's.
        if row.submitted_by not in admissions:
            sender = await services.authenticator.past_token(row.submitted_by)
            admissions[row.submitted_by] = await intake.admission(sender)
        admission = admissions[row.submitted_by]
        [admitted] = await intake.admit_each(admission, [row], read)
        if isinstance(admitted, Draft):
            arrivals.append(Arrival(admitted, admission.principal))
        else:
            refused[row.id] = admitted
        await asyncio.sleep(0)
    return arrivals, refused


def _preview(event: dict[str, Any], nearest: Schema | None, key: bytes) -> dict[str, Any]:
    """The event with its actor tokenised, and the classes of the nearest known version applied."""
    parts = {"payload": nearest, "context": {"properties": _ACTOR}, **_ACTOR}
    shown = {}
    for name, part in event.items():
        try:
            shown[name] = Protector(key).apply_classes(part, parts.get(name.lower()), name)
        except InvalidError as error:
            shown[name] = f"[{error.message}]"
    return shown
