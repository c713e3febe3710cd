"""The operations that erase a person, resolve a pseudonym and manage holds."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from factbus.api.bodies import ONE_LINE, Body, Name, shaped
from factbus.api.operation import Operation
from factbus.api.queries import Page, PageRequest


class Erase(Body, frozen=True, kw_only=True):
    subject: Annotated[Name, Meta(description="A name, an address or a pseudonym.")]
    dry_run: bool = False
    vacuum: Annotated[bool, Meta(description="Rewrite the database's files afterwards.")] = True


class HeldBack(Struct):
    """What one hold keeps from an erasure. A record may count under several holds."""

    id: str
    name: str
    records: int
    inputs: int


class Erased(Struct, kw_only=True):
    """What was removed, or would be. `headers` and `policies` count the mentions that an erasure cannot remove."""

    dry_run: bool
    pseudonym: str
    records: int
    types: dict[str, int]
    inputs: Annotated[int, Meta(description="Kept inputs that name the person, or belong to those records.")]
    held: Annotated[int, Meta(description="Records that name the person, which holds keep back.")]
    held_inputs: int
    holds: list[HeldBack]
    quarantined: int
    tokens_revoked: int
    agents: Annotated[list[str], Meta(description="The agents whose tokens are among those.")]
    copies: Annotated[list[str], Meta(description="Copies of the database in the data folder, which are deleted.")]
    headers: int
    policies: int
    vacuumed: bool = False
    vacuum_error: Annotated[str | None, Meta(description="Why the database's files could not be cleaned.")] = None


class Pseudonym(Struct):
    pseudonym: str
    identity: str


class NewHold(Body, frozen=True, kw_only=True):
    """A record is held if it meets every condition that is given. With none, all are."""

    name: Name
    execution: Annotated[str, shaped(*ONE_LINE, max_length=512)] | None = None
    actor: Annotated[str, shaped(*ONE_LINE, max_length=512)] | None = None
    since: Annotated[str, Meta(description="Events from this time (RFC 3339) or UTC day.")] | None = None
    until: Annotated[str, Meta(description="Events before this time or day.")] | None = None


class Hold(Struct, kw_only=True):
    id: str
    name: str
    execution: str | None
    actor: str | None
    since: datetime | None
    until: datetime | None
    created_at: datetime


class ReleasedHold(Hold, kw_only=True):
    erasures_to_repeat: Annotated[list[str], Meta(description="Erase these pseudonyms again: it kept their data back.")]


ERASE = Operation("POST", "/v1/privacy/erasures", Erase, Erased, permission="privacy:admin")
RESOLVE = Operation("GET", "/v1/privacy/pseudonyms/{pseudonym}", None, Pseudonym, permission="privacy:admin")
PLACE_HOLD = Operation("POST", "/v1/privacy/holds", NewHold, Hold, permission="privacy:admin", status=201)
LIST_HOLDS = Operation("GET", "/v1/privacy/holds", PageRequest, Page[Hold], permission="privacy:admin")
RELEASE_HOLD = Operation("DELETE", "/v1/privacy/holds/{id:path}", None, ReleasedHold, permission="privacy:admin")
