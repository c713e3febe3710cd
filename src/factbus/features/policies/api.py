"""The operations on policies."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from factbus.api.bodies import Body, Name
from factbus.api.operation import Operation
from factbus.api.queries import Page, PageRequest

PolicyKind = Literal["abac", "approval"]


class NewPolicy(Body, frozen=True, kw_only=True):
    name: Name
    kind: PolicyKind = "abac"
    enabled: bool = True
    spec: dict[str, Any]


class Policy(Struct, kw_only=True):
    id: str
    name: str
    kind: PolicyKind
    enabled: bool
    spec: dict[str, Any]
    version: int
    created_at: datetime
    updated_at: datetime


_POLICIES = "/v1/m/governance/policies"
_READ, _ADMIN = "governance:policy:read", "governance:policy:admin"

CREATE = Operation("POST", _POLICIES, NewPolicy, Policy, permission=_ADMIN, status=201)
LIST = Operation("GET", _POLICIES, PageRequest, Page[Policy], permission=_READ)
GET = Operation("GET", f"{_POLICIES}/{{id}}", None, Policy, permission=_READ)
REPLACE = Operation("PUT", f"{_POLICIES}/{{id}}", NewPolicy, Policy, permission=_ADMIN)
DELETE = Operation("DELETE", f"{_POLICIES}/{{id}}", None, None, permission=_ADMIN)
