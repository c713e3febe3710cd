"""A delivery: one event on its way to one subscription, and what may become of it."""

import re
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from factbus.events.record import Record

KEPT_ATTEMPTS = 50
LIVE = 0  # in place of a replay's number

_ID = re.compile(r"([0-9a-f-]{36})_([0-9]{1,18})(?:r([0-9]{1,9}))?(a?)")


class Status(StrEnum):
    QUEUED = "queued"
    DELIVERING = "delivering"
    DELIVERED = "delivered"
    DEAD = "dead"
    DENIED = "denied"
    REDACTED = "redacted"


NEXT_STATES: dict[Status, set[Status]] = {
    Status.QUEUED: {Status.DELIVERING, Status.DENIED, Status.REDACTED, Status.DEAD},
    Status.DELIVERING: {Status.DELIVERED, Status.QUEUED, Status.DEAD},
    Status.DELIVERED: {Status.QUEUED},  # from here down, only when an operator asks for redelivery
    Status.DEAD: {Status.QUEUED},
    Status.DENIED: {Status.QUEUED},
    Status.REDACTED: set(),
}
WAITING = (Status.QUEUED, Status.DELIVERING)


class Key(NamedTuple):
    """A delivery within its subscription. Nothing in it is random, so a crash cannot change a delivery's id."""

    seq: int
    replay: int  # which of the subscription's replays made it, or `LIVE`
    audit: int  # 1 for the record's `audit.recorded`, 0 for the event itself


def delivery_id(subscription_id: str, key: Key) -> str:
    seq, replay, audit = key
    return f"{subscription_id}_{seq}{f'r{replay}' if replay else ''}{'a' if audit else ''}"


def parse_delivery_id(id: str) -> tuple[str, Key] | None:
    match = _ID.fullmatch(id)
    return match and (match[1], Key(int(match[2]), int(match[3] or 0), len(match[4])))


class Attempt(Struct, array_like=True, gc=False):
    """A probe is a request to a failing endpoint that was not charged to the delivery."""

    at_micros: int
    status: str
    duration_ms: int
    reason: str | None = None
    probe: bool = False


class Delivery(Struct, gc=False):
    """A delivery in a worker's hands."""

    key: Key
    event_id: str
    event_type: str
    accepted_micros: int
    due_micros: int
    status: Status = Status.QUEUED
    attempts: int = 0
    failures: int = 0  # steps of the ladder used; redelivery starts it again
    last_status: str | None = None
    reason: str | None = None
    history: tuple[Attempt, ...] = ()

    has_row: bool = False
    captured_at: float = 0
    record: Record | None = None
    redactions: int = 0  # the ledger's count of them when `record` was read

    def move(self, status: Status) -> None:
        assert status in NEXT_STATES[self.status]
        self.status = status

    def note(self, attempt: Attempt) -> None:
        self.attempts += not attempt.probe
        self.last_status, self.reason = attempt.status, attempt.reason
        self.history = (*self.history[1 - KEPT_ATTEMPTS :], attempt)

    def withhold(self, status: Status, last_status: str, reason: str) -> None:
        """End it without a request."""
        self.move(status)
        self.last_status, self.reason = last_status, reason
