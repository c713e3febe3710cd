"""The operations behind `factbus login` and `factbus logout`."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from factbus.api.bodies import Body, Name
from factbus.api.operation import Operation


class NewLogin(Body, frozen=True, kw_only=True):
    tenant: Name | None = None


class PendingLogin(Struct, kw_only=True):
    """A person opens `url` and confirms `code` there. Only the holder of `ticket` can then collect the token."""

    url: str
    code: str
    ticket: str
    poll_seconds: float


class LoginTicket(Body, frozen=True, kw_only=True):
    ticket: Annotated[str, Meta(max_length=1000)]


class SignedIn(Struct, kw_only=True):
    token: str
    user: str
    tenant: str
    roles: list[str]
    expires_at: datetime


class LoginProgress(Struct):
    signed_in: SignedIn | None = None


START_LOGIN = Operation(
    "POST",
    "/v1/logins",
    NewLogin,
    PendingLogin,
    permission=None,
    status=201,
    is_idempotent=True,
    needs_token=False,
    in_openapi=False,
)
COLLECT_LOGIN = Operation(
    "POST", "/v1/logins/collect", LoginTicket, LoginProgress, permission=None, needs_token=False, in_openapi=False
)
LOG_OUT = Operation("DELETE", "/v1/logins/current", None, None, permission=None, in_openapi=False)
