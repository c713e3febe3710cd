"""Events of unsupported versions. They wait outside the log, so nothing reads or delivers them until their release."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec import Raw, Struct
from msgspec.structs import asdict

from factbus.errors import ConflictError, FactbusError
from factbus.events.fingerprints import fingerprint, fingerprint_of, id_of, stored_id
from factbus.events.limits import bounded_canonical, read_json
from factbus.events.masking import scrub
from factbus.events.mentions import Mentions
from factbus.events.protection import Protector
from factbus.events.sender import Sender, check_tenant
from factbus.events.submission import DEFAULT_SOURCE, ID_PATTERN, UnsupportedVersionError, read_submission
from factbus.intake.tables import quarantine
from factbus.ledger.append import AppendedEvent, EventIdReusedError
from factbus.ledger.change import Change
from factbus.ledger.id_index import find_sealed
from factbus.ledger.tenants import Tenant
from factbus.store.transaction import Row, Transaction
from factbus.store.vault import Vault

MAX_HELD = 1000


class Quarantined(Struct):
    id: str


IntakeOutcome = AppendedEvent | Quarantined | FactbusError


class UnsupportedEvent(Struct, kw_only=True):
    """`body` is canonical JSON with its secrets masked. The id and fingerprint are those of what was sent."""

    id: str
    type: str
    source: str
    version: str
    version_field: str
    fingerprint: bytes
    masked_fields: list[str]
    body: bytes


class QuarantineFullError(ConflictError):
    code = "quarantine_full"
    hint = "An admin can make room with `factbus schemas release` or `factbus schemas discard`."


class Quarantine:
    def __init__(self, vault: Vault) -> None:
        self._vault = vault

    def hold(self, change: Change, events: Sequence[UnsupportedEvent], sender: Sender) -> list[IntakeOutcome]:
        tx, tenant = change.tx, change.tenant
        sealed = find_sealed(tx, tenant, [event.id for event in events])
        rows = tx.rows(sa.select(*quarantine.c["id", "fingerprint", "number"]).filter_by(tenant_id=tenant.id))
        held, number = {row.id: row.fingerprint for row in rows}, max((row.number for row in rows), default=0)
        outcomes: list[IntakeOutcome] = []
        for event in events:
            first = sealed.get(event.id)
            if (first.fingerprint if first else held.get(event.id, event.fingerprint)) != event.fingerprint:
                outcomes.append(EventIdReusedError("This id already belongs to a different event.", field="ID"))
            elif first:
                outcomes.append(AppendedEvent(event.id, first.seq, duplicate=True))
            elif event.id not in held and len(held) >= MAX_HELD:
                outcomes.append(
                    QuarantineFullError(f"Version {event.version} is unsupported and the quarantine is full.")
                )
            else:
                if event.id not in held:
                    held[event.id] = event.fingerprint
                    self._insert(change, event, sender, number := number + 1)
                outcomes.append(Quarantined(event.id))
        return outcomes

    def decrypt(self, row: Row) -> dict[str, Any]:
        event = self._vault.decrypt(row.event, purpose=_purpose(row.tenant_id, row.id))
        return msgspec.json.decode(event, type=dict[str, Any])

    def naming(self, tx: Transaction, tenant: Tenant, person: Mentions) -> list[str]:
        rows = tx.rows(sa.select(quarantine).filter_by(tenant_id=tenant.id))
        return [row.id for row in rows if person.found_in(self.decrypt(row))]

    def erase(self, change: Change, subject: str) -> None:
        delete_held(change, self.naming(change.tx, change.tenant, Mentions(subject)))

    def expire(self, tx: Transaction, tenant: Tenant, before: datetime) -> None:
        tx.execute(sa.delete(quarantine).filter_by(tenant_id=tenant.id).where(quarantine.c.received_at < before))

    def _insert(self, change: Change, event: UnsupportedEvent, sender: Sender, number: int) -> None:
        kept = {name: value for name, value in asdict(event).items() if name in quarantine.c}
        kept["event"] = self._vault.encrypt(event.body, purpose=_purpose(change.tenant.id, event.id))
        arrival = {"received_at": sender.now, "submitted_by": sender.token_id, "may_administer": sender.may_administer}
        change.tx.execute(sa.insert(quarantine).values(tenant_id=change.tenant.id, number=number, **arrival, **kept))


def read_unsupported(item: bytes | Raw, error: UnsupportedVersionError, sender: Sender) -> UnsupportedEvent:
    event = read_json(item)
    if error.field == "schema_version":
        check_tenant(event.get("tenant_id"), sender, "tenant_id")
        digest = fingerprint(sender.key, "", None, None, bounded_canonical(event, "The event"))
        id = stored_id(_visible(event.get("event_id")) or digest.hex(), sender.key, "event_id")
        type, source = scrub(_visible(event.get("event_type")) or "unknown"), DEFAULT_SOURCE
    else:
        # The very id and fingerprint that admission would give, so that sending it again after release adds nothing.
        sent = read_submission(event)
        digest = fingerprint_of(sent, bounded_canonical(sent.payload, sent.names.payload), sender.key)
        id = id_of(sent.id, sent.time, digest, sender.key, sent.names.id)
        type, source = sent.type, sent.source or DEFAULT_SOURCE
    protector = Protector(sender.key)
    masked = bounded_canonical(protector.mask(event, ""), "The event")
    redaction = protector.redaction()
    return UnsupportedEvent(
        id=id,
        type=type,
        source=source.service,
        version=error.version,
        version_field=str(error.field),
        fingerprint=digest,
        masked_fields=[path[:1].lower() + path[1:] for path in redaction.fields] if redaction else [],
        body=masked,
    )


def delete_held(change: Change, ids: Sequence[str]) -> int:
    chosen = sa.delete(quarantine).filter_by(tenant_id=change.tenant.id).where(quarantine.c.id.in_(ids))
    return change.tx.execute(chosen).rowcount


def _purpose(tenant_id: int, id: str) -> str:
    return f"quarantine/{tenant_id}/{id}"


def _visible(value: object) -> str | None:
    return value if isinstance(value, str) and re.fullmatch(ID_PATTERN, value) else None
