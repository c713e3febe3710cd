"""The operations on leases."""

from msgspec import Struct

from factbus.api.bodies import Body, Name
from factbus.api.operation import Versioned
from factbus.api.queries import LongPoll, Page
from factbus.features.work.api.fields import Fence, Id, Note, Ttl
from factbus.features.work.api.model import Leased, WorkItem

DEFAULT_TTL_SECONDS = 300


class Session(Body, frozen=True, kw_only=True):
    holder_sid: Name


class Taking(Body, frozen=True, kw_only=True):
    holder_sid: Name | None = None  # the token's id, unless given
    ttl_seconds: Ttl = DEFAULT_TTL_SECONDS
    holder_run_ref: Name | None = None


class Acquire(Taking, frozen=True, kw_only=True):
    holder_sid: Name


class Claim(Taking, frozen=True, kw_only=True):
    workspace_id: Id | None = None


class Takeover(Taking, frozen=True, kw_only=True):
    """With a `fence`, only if the item is still at that one."""

    fence: Fence | None = None
    force: bool = False
    reason: Note | None = None
    decision_id: Id | None = None


class Renew(Session, frozen=True, kw_only=True):
    fence: Fence
    ttl_seconds: Ttl | None = None


class Release(Session, frozen=True, kw_only=True):
    fence: Fence
    reason: Note | None = None


class Revoke(Body, frozen=True, kw_only=True):
    """With a `fence` or a `holder_sid`, only that lease, and not one that has taken its place."""

    reason: Note
    fence: Fence | None = None
    holder_sid: Name | None = None


class EndedSession(Struct):
    work_item_ids: list[str]


class ClaimableQuery(LongPoll, frozen=True):
    holder_sid: str | None = None
    workspace_id: str | None = None


_ITEMS = "/v1/m/sessions/work-items"
_LEASE = f"{_ITEMS}/{{id}}/lease"
_READ, _WRITE, _ADMIN = "sessions:work:read", "sessions:lease:write", "sessions:lease:admin"

CLAIM = Versioned("POST", f"{_ITEMS}/claim", Claim, Leased | None, permission=_WRITE)
CLAIMABLE = Versioned(
    "GET", f"{_ITEMS}/claimable", ClaimableQuery, Page[WorkItem], permission=_READ, until=lambda page: page.items
)
GET = Versioned("GET", _LEASE, None, Leased, permission=("sessions:lease:read", _READ))
ACQUIRE = Versioned("POST", f"{_LEASE}/acquire", Acquire, Leased, permission=_WRITE)
RENEW = Versioned("POST", f"{_LEASE}/renew", Renew, Leased, permission=_WRITE, is_idempotent=True)
RELEASE = Versioned("POST", f"{_LEASE}/release", Release, Leased, permission=_WRITE)
TAKE_OVER = Versioned("POST", f"{_LEASE}/takeover", Takeover, Leased, permission=_ADMIN)
REVOKE = Versioned("POST", f"{_LEASE}/revoke", Revoke, Leased, permission=_ADMIN)
END_HOLDER = Versioned("POST", "/v1/m/sessions/holders/end", Session, EndedSession, permission=_WRITE)
