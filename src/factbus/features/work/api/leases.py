"""The operations on leases."""

from msgspec import Struct

from factbus.api.bodies import Body, Name
from factbus.api.operation import Versioned
from factbus.api.queries import LongPoll, Page
from factbus.features.work.api.fields import Fence, LowerUuid, NoteText, Ttl
from factbus.features.work.api.items import PATH, READ
from factbus.features.work.api.model import Leased, WorkItem

DEFAULT_TTL_SECONDS = 300


class HolderSession(Body, frozen=True, kw_only=True):
    holder_sid: Name


class NewLease(Body, frozen=True, kw_only=True):
    holder_sid: Name | None = None  # the token's id, unless given
    ttl_seconds: Ttl = DEFAULT_TTL_SECONDS
    holder_run_ref: Name | None = None


class LeaseAcquisition(NewLease, frozen=True, kw_only=True):
    holder_sid: Name


class LeaseClaim(NewLease, frozen=True, kw_only=True):
    workspace_id: LowerUuid | None = None


class LeaseTakeover(NewLease, frozen=True, kw_only=True):
    """With a `fence`, only if the item is still at that one."""

    fence: Fence | None = None
    force: bool = False
    reason: NoteText | None = None
    decision_id: LowerUuid | None = None


class LeaseRenewal(HolderSession, frozen=True, kw_only=True):
    fence: Fence
    ttl_seconds: Ttl | None = None


class LeaseRelease(HolderSession, frozen=True, kw_only=True):
    fence: Fence
    reason: NoteText | None = None


class LeaseRevocation(Body, frozen=True, kw_only=True):
    """With a `fence` or a `holder_sid`, only that lease, and not one that has taken its place."""

    reason: NoteText
    fence: Fence | None = None
    holder_sid: Name | None = None


class EndedSession(Struct):
    work_item_ids: list[str]


class ClaimableQuery(LongPoll, frozen=True):
    holder_sid: str | None = None
    workspace_id: str | None = None


_LEASE = f"{PATH}/{{id}}/lease"
_WRITE, _ADMIN = "sessions:lease:write", "sessions:lease:admin"

CLAIM = Versioned("POST", f"{PATH}/claim", LeaseClaim, Leased | None, permission=_WRITE)
CLAIMABLE = Versioned(
    "GET", f"{PATH}/claimable", ClaimableQuery, Page[WorkItem], permission=READ, until=lambda page: page.items
)
GET = Versioned("GET", _LEASE, None, Leased, permission=("sessions:lease:read", READ))
ACQUIRE = Versioned("POST", f"{_LEASE}/acquire", LeaseAcquisition, Leased, permission=_WRITE)
RENEW = Versioned("POST", f"{_LEASE}/renew", LeaseRenewal, Leased, permission=_WRITE, is_idempotent=True)
RELEASE = Versioned("POST", f"{_LEASE}/release", LeaseRelease, Leased, permission=_WRITE)
TAKE_OVER = Versioned("POST", f"{_LEASE}/takeover", LeaseTakeover, Leased, permission=_ADMIN)
REVOKE = Versioned("POST", f"{_LEASE}/revoke", LeaseRevocation, Leased, permission=_ADMIN)
END_HOLDER = Versioned("POST", "/v1/m/sessions/holders/end", HolderSession, EndedSession, permission=_WRITE)
