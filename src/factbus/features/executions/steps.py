"""A record of evidence, read as a step of a run."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

import msgspec
from msgspec import Raw, Struct

from factbus.events.catalog import CATALOG
from factbus.events.event import decode_payload
from factbus.events.field_rules import fitted
from factbus.events.payloads import Authorization, ExternalReference
from factbus.events.payloads.evidence import BYPASSES
from factbus.events.record import Actor, Record
from factbus.events.schemas import schema_of
from factbus.features.executions.api import GOVERNANCE_SOURCE, TimelineStep

LATE_AFTER = timedelta(minutes=5)


class StepRecord:
    """A step, with the fields that tie it to others. Those that its type does not have are None."""

    def __init__(self, record: Record, actor: Actor | None = None) -> None:
        header, payload = record.header, record.payload or b"null"
        self.step = TimelineStep(
            seq=record.seq,
            event_id=header.event_id,
            type=record.type,
            time=header.event_time,
            observed_at=header.observed_at,
            source=record.source,
            execution_id=header.execution_id,
            actor=actor or header.actor,
            payload=Raw(payload),
        )
        self.seq, self.type, self.time = record.seq, record.type, header.event_time
        self.parent_event_id = header.parent_event_id
        self._payload = read_payload(record.type, payload)
        self.is_readable = isinstance(self._payload, Struct)
        self.operation_id: str | None = self.get("operation_id")
        self.attempt: int | None = self.get("attempt")
        self.approval_id: str | None = self.get("approval_id")
        self.idempotency_key: str | None = self.get("idempotency_key")
        self.authorization: Authorization | None = self.get("authorization")
        self.reference: ExternalReference | None = self.get("external_reference")
        # A confirmation may give the thing's type and the outcome leave it out.
        self.effect = (self.reference.system, self.reference.id) if self.reference else None

    def get(self, field: str) -> Any:
        return getattr(self._payload, field, None)

    @property
    def from_governance(self) -> bool:
        """No producer can use this source, so the server itself recorded these steps."""
        return self.step.source == GOVERNANCE_SOURCE

    @property
    def asks(self) -> set[tuple[str, str]]:
        """What must be looked up, in any run, to judge this step."""
        ties = {"approval": self.approval_id, "idempotency_key": self.idempotency_key}
        return {(kind, id) for kind, id in ties.items() if id}

    @property
    def answers(self) -> set[tuple[str, str]]:
        """The look-ups that find this record."""
        is_found = {"approval": self.type in {"approval.recorded", "approval.resolved"}, "idempotency_key": self.effect}
        return {(kind, id) for kind, id in self.asks if is_found[kind]}

    @property
    def bypass(self) -> str | None:
        """How an attempt got past a policy or a suspension, if this is the server's record of that."""
        return BYPASSES.get(self.get("reason_code")) if self.type == "gap.reported" and self.from_governance else None

    @property
    def is_late(self) -> bool:
        return self.step.observed_at - self.time > LATE_AFTER


def read_payload(type: str, payload: bytes) -> Any:
    """Older records can hold a field that masking made longer than its limit, and are read with it shortened."""
    decoded = decode_payload(type, payload)
    if isinstance(decoded, dict) and type in CATALOG:
        shape = CATALOG[type].payloads[0]
        with suppress(msgspec.ValidationError):
            return msgspec.convert(fitted(decoded, schema_of(shape)), shape)
    return decoded


def in_order(steps: list[StepRecord]) -> list[StepRecord]:
    return sorted(steps, key=lambda step: (step.time, step.seq))


def first_given(steps: list[StepRecord], field: str) -> Any:
    return next(filter(None, (step.get(field) for step in steps)), None)
