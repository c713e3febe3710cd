"""The two events that are delivered but never stored, dressed as records so that every format can write them."""

from datetime import datetime

import msgspec
from msgspec.structs import replace

from factbus.events.payloads import AuditRecord
from factbus.events.record import NO_PREVIOUS_HASH, Draft, Record, Source, seal
from factbus.features.webhooks.filters import AUDIT_TYPE
from factbus.ids import derived_id, new_id
from factbus.proofs.notes import Signer
from factbus.proofs.statement import sign_statement

OWN_SOURCE = "factbus.eventing"
TEST_TYPE = "eventing.test"


def audit_event_id(record: Record) -> str:
    return derived_id(record.header.observed_at, record.hash)


def audit_record(record: Record, signer: Signer) -> Record:
    """A record's `audit.recorded`. It needs only the header, so it outlives the payload."""
    header = record.header
    payload = AuditRecord(
        event_id=header.event_id,
        seq=header.sequence,
        occurred_at=header.event_time,
        source=record.source,
        payload=sign_statement(record.header_bytes, signer),
    )
    wrapper = replace(header, event_id=audit_event_id(record), event_type=AUDIT_TYPE)
    return replace(record, header=wrapper, payload=msgspec.json.encode(payload))


def test_record(tenant: str, subscription_id: str, now: datetime) -> Record:
    """Its position is 0, which no stored record has."""
    payload = msgspec.json.encode({"SubscriptionID": subscription_id})
    draft = Draft(id=new_id(), type=TEST_TYPE, source=Source(OWN_SOURCE), time=now, payload=payload, fingerprint=b"")
    return seal(draft, tenant=tenant, seq=0, previous_hash=NO_PREVIOUS_HASH, salt=b"", now=now)
