"""The two envelopes and the payloads as the fast path decodes them: in one spelling, and with no unknown field."""

from datetime import datetime
from functools import cache
from typing import Any, ClassVar, Literal

import msgspec
from msgspec import Struct, defstruct

from factbus.events import payloads
from factbus.events.payloads.fields import Integer, Payload
from factbus.events.schemas import schema_of
from factbus.events.submission import LONG_NAMES, SHORT_NAMES, FieldNames


class StrictForm(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """A part of an envelope."""


class StrictActor(StrictForm, frozen=True, kw_only=True):
    type: str
    id: str
    credential_id: str | None = None


class StrictSource(StrictForm, frozen=True, kw_only=True):
    service: str
    version: str | None = None


class StrictContext(StrictForm, frozen=True, kw_only=True):
    actor: StrictActor | None = None
    environment: str | None = None
    execution_id: str | None = None
    parent_event_id: str | None = None
    parent_execution_id: str | None = None
    region: str | None = None


class StrictIntegrity(StrictForm, frozen=True, kw_only=True):
    canonicalization: str | None = None
    hash_algorithm: str | None = None
    payload_hash: str | None = None
    previous_event_hash: str | None = None


_SHORT_FIELDS = SHORT_NAMES._asdict() | {"context": "Context"}


class StrictShortForm(StrictForm, frozen=True, kw_only=True, tag_field="Type", rename=_SHORT_FIELDS):
    names: ClassVar[FieldNames] = SHORT_NAMES
    claims: ClassVar[None] = None

    id: str | None = None
    tenant: str | None = None
    source: str | None = None
    time: datetime | None = None
    payload_version: Literal["1.0.0"] | None = None
    context: StrictContext | None = None


class StrictLongForm(StrictContext, frozen=True, kw_only=True, tag_field="event_type"):
    names: ClassVar[FieldNames] = LONG_NAMES

    schema_version: Literal["1", "1.0", "1.0.0"]
    id: str | None = msgspec.field(default=None, name="event_id")
    tenant: str | None = msgspec.field(default=None, name="tenant_id")
    source: StrictSource | None = None
    time: datetime | None = msgspec.field(default=None, name="event_time")
    payload_version: Literal["1.0.0"] | None = None
    sequence: Integer | None = None
    observed_at: str | None = None
    integrity: StrictIntegrity | None = None

    @property
    def claims(self) -> dict[str, Any] | None:
        """What the producer says of its own log."""
        if self.sequence is None and self.observed_at is None and self.integrity is None:
            return None
        given = {"sequence": self.sequence, "observed_at": self.observed_at, "integrity": self.integrity}
        return {name: msgspec.to_builtins(value) for name, value in given.items() if value is not None}

    @property
    def context(self) -> StrictContext:
        return StrictContext(
            actor=self.actor,
            environment=self.environment,
            execution_id=self.execution_id,
            parent_event_id=self.parent_event_id,
            parent_execution_id=self.parent_execution_id,
            region=self.region,
        )


def parts_of(shape: type[Payload]) -> dict[str, type[Payload]]:
    """The payload's fields that are objects with fields of their own, by attribute."""
    fields = zip(shape.__struct_fields__, schema_of(shape)["properties"].values(), strict=True)
    return {name: getattr(payloads, field["title"]) for name, field in fields if "properties" in field}


@cache
def strict_payload(shape: type[Payload]) -> type:
    """The same payload, refusing unknown fields at any depth."""
    required = schema_of(shape)["required"]
    parts: list[Any] = [
        (name, strict_payload(part)) if name in required else (name, strict_payload(part) | None, None)
        for name, part in parts_of(shape).items()
    ]
    return defstruct(shape.__name__, parts, bases=(shape,), kw_only=True, forbid_unknown_fields=True, gc=False)
