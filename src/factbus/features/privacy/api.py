"""The operations that erase a person and resolve a pseudonym."""

from typing import Annotated

from msgspec import Meta, Struct

from factbus.api.bodies import Body, Name
from factbus.api.operation import Operation


class Erase(Body, frozen=True, kw_only=True):
    subject: Annotated[Name, Meta(description="A name, an address or a pseudonym.")]
    dry_run: bool = False
    vacuum: Annotated[bool, Meta(description="Rewrite the database's files afterwards.")] = True


class Erased(Struct, kw_only=True):
    """What was removed, or would be. `headers` and `policies` count the mentions that an erasure cannot remove."""

    dry_run: bool
    pseudonym: str
    records: int
    types: dict[str, int]
    quarantined: int
    tokens_revoked: int
    agents: Annotated[list[str], Meta(description="The agents whose tokens are among those.")]
    copies: Annotated[list[str], Meta(description="Copies of the database in the data folder, which are deleted.")]
    headers: int
    policies: int
    vacuumed: bool = False


class Pseudonym(Struct):
    pseudonym: str
    identity: str


ERASE = Operation("POST", "/v1/privacy/erasures", Erase, Erased, permission="privacy:admin")
RESOLVE = Operation("GET", "/v1/privacy/pseudonyms/{pseudonym}", None, Pseudonym, permission="privacy:admin")
