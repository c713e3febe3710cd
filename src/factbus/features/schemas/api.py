"""The operations on a tenant's schemas and its quarantine."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct

from factbus.api.bodies import Body, Name
from factbus.api.events import Receipt
from factbus.api.operation import Operation, PerEvent
from factbus.api.queries import MAX_LIMIT, Page, PageRequest, Query
from factbus.events.submission import ID_PATTERN


class NewSchema(Body, frozen=True, kw_only=True):
    type: Annotated[str, Meta(examples=["custom.invoice.sent"])]
    version: Annotated[str, Meta(examples=["1.0.0"])] = "1.0.0"
    schema: dict[str, Any]


class RegisteredSchema(Struct, kw_only=True):
    type: str
    version: str
    created_at: datetime | None  # None for a built-in type
    protected_fields: dict[str, str]
    schema: dict[str, Any]


class SchemaQuery(Query, frozen=True):
    version: str | None = None


class HeldSummary(Struct, kw_only=True):
    id: str
    type: str
    version: str
    version_field: str
    received_at: datetime
    submitted_by: str | None


class HeldEvent(HeldSummary, kw_only=True):
    event: dict[str, Any]


class HeldEventQuery(Query, frozen=True):
    id: Annotated[str, Meta(pattern=ID_PATTERN)]


class QuarantineChoice(Body, frozen=True, kw_only=True):
    """With neither ids nor a type, everything in quarantine."""

    ids: Annotated[list[Name], Meta(max_length=MAX_LIMIT)] | None = None
    type: Name | None = None


class QuarantineRelease(QuarantineChoice, frozen=True, kw_only=True):
    as_version: Annotated[str, Meta(description="Read them as this version, whichever they claim.")] | None = None


class Released(Struct):
    """Those that are rejected stay in quarantine."""

    released: int
    rejected: int
    results: list[Receipt]


class Discarded(Struct):
    discarded: int


_READ, _ADMIN = "schemas:read", PerEvent("ingest:admin")

REGISTER = Operation(
    "POST", "/v1/schemas", NewSchema, RegisteredSchema, permission="schemas:write", status=201, is_idempotent=True
)
LIST = Operation("GET", "/v1/schemas", PageRequest, Page[RegisteredSchema], permission=_READ)
GET = Operation("GET", "/v1/schemas/{type}", SchemaQuery, RegisteredSchema, permission=_READ)
LIST_HELD = Operation("GET", "/v1/quarantine", PageRequest, Page[HeldSummary], permission=_READ)
GET_HELD = Operation("GET", "/v1/quarantine/event", HeldEventQuery, HeldEvent, permission=_ADMIN)
RELEASE = Operation("POST", "/v1/quarantine/release", QuarantineRelease, Released, permission=_ADMIN)
DISCARD = Operation("POST", "/v1/quarantine/discard", QuarantineChoice, Discarded, permission=_ADMIN)
