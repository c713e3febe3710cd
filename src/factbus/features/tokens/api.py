"""The operations on tokens and tenants."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from factbus.access.roles import Role, SystemPermission
from factbus.api.bodies import Body, Name, Seconds, shaped
from factbus.api.operation import Operation, PerEvent
from factbus.api.queries import Page, PageRequest, Query

FIRST_TENANT = "default"
MAX_LABELS = 16
MAX_GROUPS = 100
MAX_OWN_TOKENS = 50
NOT_OWN = "not_own_sign_in"  # the code with which `CREATE_OWN` refuses a request that is one for `CREATE`

MadeKind = Literal["token", "subscription"]
TokenLabels = Annotated[
    dict[Name, Name], Meta(max_length=MAX_LABELS, description="Put on every cost that the token reports.")
]
TokenFingerprint = Annotated[str, Meta(pattern=r"^[0-9a-f]{16}$", examples=["9f86d081884c7d65"])]


class NewToken(Body, frozen=True, kw_only=True):
    name: Name
    role: Role
    user: Name | None = None
    agent: Name | None = None
    expires_in_seconds: Seconds | None = None
    system_permissions: tuple[SystemPermission, ...] = ()
    labels: TokenLabels = field(default_factory=dict)
    groups: Annotated[
        tuple[Name, ...], Meta(max_length=MAX_GROUPS, description="For `group:NAME` in a policy's `approvers`.")
    ] = ()


class NewOwnToken(Body, frozen=True, kw_only=True):
    name: Name
    role: Literal["producer", "agent"]
    user: Annotated[Name, Meta(description="If given, it must be the caller's own address.")] | None = None
    agent: Name | None = None
    labels: TokenLabels = field(default_factory=dict)


class Token(Struct, kw_only=True):
    id: str
    name: str
    role: str
    user: str | None
    agent: str | None
    system_permissions: list[str]
    labels: dict[str, str]
    groups: list[str] = []
    person_id: Annotated[str | None, Meta(description="Set if it ends with the access of a person who signs in.")] = (
        None
    )
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None
    last_seen_at: datetime | None


class IssuedToken(Token, kw_only=True):
    token: str


class Made(Struct):
    kind: MadeKind
    id: str
    name: str


class RevokeQuery(Query, frozen=True):
    cascade: bool = False


class TokenFingerprints(Body, frozen=True, kw_only=True):
    """Each is the first 16 hex digits of a token's SHA-256, which is also the name of its spool."""

    fingerprints: Annotated[list[TokenFingerprint], Meta(max_length=100)]


class ConsoleLink(Struct):
    url: str


class NewTenant(Body, frozen=True):
    name: Annotated[str, shaped(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", "up to 63 letters, digits and . _ -")]


class CreatedTenant(Struct):
    name: str
    token: str


class ListedTenant(Struct):
    name: str
    created_at: datetime


_ADMIN = "tokens:admin"

CREATE = Operation("POST", "/v1/tokens", NewToken, IssuedToken, permission=_ADMIN, status=201)
CREATE_OWN = Operation("POST", "/v1/tokens/own", NewOwnToken, IssuedToken, permission=None, status=201)
LIST = Operation("GET", "/v1/tokens", PageRequest, Page[Token], permission=_ADMIN)
GET = Operation("GET", "/v1/tokens/{id}", None, Token, permission=_ADMIN)
LIST_MADE = Operation("GET", "/v1/tokens/{id}/made", PageRequest, Page[Made], permission=_ADMIN)
REVOKE = Operation("DELETE", "/v1/tokens/{id}", RevokeQuery, None, permission=_ADMIN)
PREDECESSORS = Operation(
    "POST",
    "/v1/tokens/predecessors",
    TokenFingerprints,
    TokenFingerprints,
    permission=PerEvent("ingest:write"),
    is_idempotent=True,
)
RECOVER = Operation(
    "POST",
    "/v1/tokens/recover",
    NewTenant,
    IssuedToken,
    permission=None,
    status=201,
    needs_token=False,
    in_openapi=False,
)
CONSOLE_LINK = Operation("POST", "/v1/console/links", None, ConsoleLink, permission=None, status=201, in_openapi=False)
CREATE_TENANT = Operation("POST", "/v1/tenants", NewTenant, CreatedTenant, permission="system:admin", status=201)
LIST_TENANTS = Operation("GET", "/v1/tenants", PageRequest, Page[ListedTenant], permission="system:read")
