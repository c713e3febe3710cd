"""A delivery: one event on its way to one subscription, and what may become of it."""

import re
from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from factbus.events.payloads import AuditRecord
from factbus.events.record import NO_PREVIOUS_HASH, Draft, Record, Source, seal
from factbus.features.webhooks.api import AttemptReport, DeliveryStatus
from factbus.features.webhooks.filters import AUDIT_TYPE
from factbus.ids import derived_id, new_id
from factbus.proofs.notes import Signer
from factbus.proofs.statement import sign_statement
from factbus.store.columns import from_micros

OWN_SOURCE = "factbus.eventing"
TEST_TYPE = "eventing.test"
KEPT_ATTEMPTS = 50
LIVE = 0  # in place of a replay's number

_ID = re.compile(r"([0-9a-f-]{36})_([0-9]{1,18})(?:r([0-9]{1,9}))?(a?)")


NEXT_STATES: dict[DeliveryStatus, set[DeliveryStatus]] = {
    DeliveryStatus.QUEUED: {
        DeliveryStatus.DELIVERING,
        DeliveryStatus.DENIED,
        DeliveryStatus.REDACTED,
        DeliveryStatus.DEAD,
    },
    DeliveryStatus.DELIVERING: {DeliveryStatus.DELIVERED, DeliveryStatus.QUEUED, DeliveryStatus.DEAD},
    DeliveryStatus.DELIVERED: {DeliveryStatus.QUEUED},  # from here down, only when an operator asks for redelivery
    DeliveryStatus.DEAD: {DeliveryStatus.QUEUED},
    DeliveryStatus.DENIED: {DeliveryStatus.QUEUED},
    DeliveryStatus.REDACTED: set(),
}
WAITING = (DeliveryStatus.QUEUED, DeliveryStatus.DELIVERING)


class DeliveryKey(NamedTuple):
    """A delivery within its subscription. Nothing in it is random, so a crash cannot change a delivery's id."""

    seq: int
    replay: int  # which of the subscription's replays made it, or `LIVE`
    audit: int  # 1 for the record's `audit.recorded`, 0 for the event itself


def delivery_id(subscription_id: str, key: DeliveryKey) -> str:
    seq, replay, audit = key
    return f"{subscription_id}_{seq}{f'r{replay}' if replay else ''}{'a' if audit else ''}"


def parse_delivery_id(id: str) -> tuple[str, DeliveryKey] | None:
    match = _ID.fullmatch(id)
    return match and (match[1], DeliveryKey(int(match[2]), int(match[3] or 0), len(match[4])))


class DeliveryAttempt(Struct, array_like=True, gc=False):
    """A probe is a request to a failing endpoint that was not charged to the delivery."""

    at_micros: int
    status: str
    duration_ms: int
    reason: str | None = None
    probe: bool = False

    def report(self) -> AttemptReport:
        return AttemptReport(from_micros(self.at_micros), self.status, self.duration_ms, self.reason, self.probe)


class QueuedDelivery(Struct, gc=False):
    """A delivery that a dispatcher holds in memory."""

    key: DeliveryKey
    event_id: str
    event_type: str
    accepted_micros: int
    due_micros: int
    status: DeliveryStatus = DeliveryStatus.QUEUED
    attempts: int = 0
    failures: int = 0  # steps of the ladder used; redelivery starts it again
    last_status: str | None = None
    reason: str | None = None
    history: tuple[DeliveryAttempt, ...] = ()

    has_row: bool = False
    captured_at: float = 0
    record: Record | None = None
    redactions: int = 0  # the ledger's count of them when `record` was read
    put_off_until: int = 0  # in microseconds, for want of the archive

    @property
    def retry_group(self) -> tuple[int, int]:
        """Equal for deliveries that are all untried, or that failed together."""
        return self.failures, self.due_micros if self.history else 0

    def due_at(self, now_micros: int) -> int:
        """No later than now if it is untried, or if the clock has been set back to before its last attempt."""
        is_waiting = self.history and self.history[-1].at_micros <= now_micros
        return max(self.due_micros if is_waiting else min(self.due_micros, now_micros), self.put_off_until)

    def move(self, status: DeliveryStatus) -> None:
        assert status in NEXT_STATES[self.status]
        self.status = status

    def note(self, attempt: DeliveryAttempt) -> None:
        self.attempts += not attempt.probe
        self.last_status, self.reason = attempt.status, attempt.reason
        self.history = (*self.history[1 - KEPT_ATTEMPTS :], attempt)

    def withhold(self, status: DeliveryStatus, last_status: str, reason: str) -> None:
        """End it without a request."""
        self.move(status)
        self.last_status, self.reason = last_status, reason


def audit_event_id(record: Record) -> str:
    return derived_id(record.header.observed_at, record.hash)


def audit_record(record: Record, signer: Signer) -> Record:
    """A record's `audit.recorded`, which is never stored. It needs only the header, so it outlives the payload."""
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
    """An `eventing.test`, as a record so that every format can write it. No stored record has its position, 0."""
    payload = msgspec.json.encode({"SubscriptionID": subscription_id})
    draft = Draft(id=new_id(), type=TEST_TYPE, source=Source(OWN_SOURCE), time=now, payload=payload, fingerprint=b"")
    return seal(draft, tenant=tenant, seq=0, previous_hash=NO_PREVIOUS_HASH, salt=b"", now=now)
