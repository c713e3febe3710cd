"""Who is publishing, and what they may publish."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Protocol

from msgspec import Struct

from factbus.errors import ForbiddenError, InvalidError
from factbus.events.catalog import EventType
from factbus.events.payloads import CostSample, EdgeObservation
from factbus.events.schemas import Schema
from factbus.events.submission import Submission

RESERVED_SOURCE_PREFIX = "factbus."

_CACHE_FIELDS = ("CacheReadTokens", "CacheCreation1hTokens", "CacheCreation5mTokens")


class CustomType(Protocol):
    """One of a tenant's own types, in all its versions."""

    def check(self, submission: Submission) -> tuple[str, Schema]:
        """Validate the payload, and return the version and schema that it was held to."""


class Sender(Struct, frozen=True):
    """`key` is the tenant's secret for fingerprints and tokens, and `may_administer` means `ingest:admin`."""

    tenant: str
    token_id: str | None
    may_administer: bool
    key: bytes
    now: datetime
    custom_types: Mapping[str, CustomType] = {}


def is_reserved(source: str) -> bool:
    return source.lstrip().lower().startswith(RESERVED_SOURCE_PREFIX)


def check_tenant(claimed: object, sender: Sender, field: str) -> None:
    if claimed and claimed != sender.tenant:
        raise ForbiddenError(
            f"{field} is not this token's tenant.", field=field, hint=f'Leave it out, or send "{sender.tenant}".'
        )


def check_envelope(submission: Submission, entry: EventType | None, sender: Sender) -> None:
    names = submission.names
    check_tenant(submission.tenant, sender, names.tenant)
    if submission.source and is_reserved(submission.source.service):
        raise ForbiddenError(
            f"A source that starts with {RESERVED_SOURCE_PREFIX!r} is one of the server's own modules.",
            field=names.source,
            hint="Name your own service.",
        )
    if entry and entry.senders == "built_in":
        raise ForbiddenError(f"Only the server itself records {entry.name}.", field=names.type)
    if entry and entry.senders == "admin":
        _require_admin(sender, f"Sending {entry.name}", names.type)
        for name, value in ((names.id, submission.id), (names.time, submission.time)):
            if value is None:
                raise InvalidError(
                    f"{name} is missing.", field=name, hint="A work event needs its outbox's own id and time."
                )


def check_payload(submission: Submission, entry: EventType, payload: dict[str, Any], sender: Sender) -> None:
    """Granting access and undoing spend would let an agent cover its own tracks."""
    path = submission.names.payload
    if entry.payloads[0] is EdgeObservation and payload["Source"] == "policy":
        _require_admin(sender, "Granting access", f"{path}.Source")
    if entry.payloads[0] is CostSample:
        for name, value in payload.items():
            if (name == "Reverses" and value) or (isinstance(value, int) and value < 0):
                _require_admin(sender, "Undoing usage or spend", f"{path}.{name}")
        if has_excess_cache(payload["InputTokens"], map(payload.get, _CACHE_FIELDS)):
            raise InvalidError(
                f"{path}.InputTokens is less than the cache tokens, which are a part of it.",
                field=f"{path}.InputTokens",
                hint=f"Add {', '.join(_CACHE_FIELDS)} to it: some providers report input without them.",
            )


def has_excess_cache(input_tokens: int, cache_tokens: Iterable[int | None]) -> bool:
    """A reversal's numbers are below zero, and repeat those of its sample whatever they were."""
    return sum(filter(None, cache_tokens)) > max(input_tokens, 0)


def _require_admin(sender: Sender, doing: str, field: str) -> None:
    if not sender.may_administer:
        raise ForbiddenError(f"{doing} needs ingest:admin.", field=field, hint="Use an admin's token.")
