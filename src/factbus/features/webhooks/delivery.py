"""A delivery: one event on its way to one subscription, and what may become of it."""

import re
from typing import NamedTuple

from msgspec import Struct

from factbus.events.record import Record
from factbus.features.webhooks.api import AttemptReport, DeliveryStatus
from factbus.store.columns import from_micros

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
