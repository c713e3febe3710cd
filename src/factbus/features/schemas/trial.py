"""Trying a candidate schema on events that have already been sealed."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from factbus.errors import NotFoundError
from factbus.events.protection import is_protected
from factbus.intake.tenant_schema import TenantSchema
from factbus.proofs.archive import decode

_FAILURES_SHOWN = 20


class TrialFailure(Struct):
    seq: int
    version: str | None
    field: str | None
    message: str


class Trial(Struct):
    checked: int = 0
    failed: int = 0
    without_payload: int = 0
    first_failures: list[TrialFailure] = []


class _Line(Struct):
    sequence: int
    event_type: str
    payload_version: str | None = None
    payload: dict[str, Any] | None = None


def try_schema(candidate: TenantSchema, type: str, lines: Iterable[bytes]) -> Trial:
    trial = Trial()
    for record in (decode(line, _Line, "A record") for line in lines):
        if record.event_type != type:
            continue
        if record.payload is None:
            trial.without_payload += 1
            continue
        trial.checked += 1
        # What stands in for a protected value says nothing about the value that was sent.
        if problem := candidate.problem_apart_from(is_protected, record.payload, "payload"):
            trial.failed += 1
            if trial.failed <= _FAILURES_SHOWN:
                failure = TrialFailure(record.sequence, record.payload_version, problem.field, problem.message)
                trial.first_failures.append(failure)
    if not trial.checked:
        raise NotFoundError(f"The export has no payload of {type} to check.", hint="Check the type, or export more.")
    return trial
