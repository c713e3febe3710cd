"""The operations on webhook subscriptions and their deliveries."""

from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from factbus.access.roles import Role
from factbus.api.bodies import Body, Name
from factbus.api.operation import Operation
from factbus.api.queries import Page, PageRequest, Seq
from factbus.clock import parse_duration
from factbus.events.catalog import Stability

FormatName = Literal["envelope", "cloudevents", "ocsf", "splunk_hec", "sentinel", "slack"]
EndpointAuth = Literal["none", "bearer", "basic", "header", "oauth2"]
OAuthClientAuth = Literal["post", "basic"]
Delay = str | Annotated[float, Meta(ge=0, le=365 * 86_400)]
SubscriptionState = Literal["ok", "failing", "paused", "disabled"]

SLACK_RATE_PER_SECOND = 1
SENTINEL_BATCH_SIZE = 500


class SubscriptionOptions(Body, frozen=True, kw_only=True):
    """Everything about a subscription that is not secret. A delay is a duration such as `30s`, or seconds."""

    name: Name
    description: Annotated[str, Meta(max_length=2000)] = ""
    event_types: Annotated[tuple[Name, ...], Meta(min_length=1, max_length=200)]
    match_sources: Annotated[tuple[Name, ...], Meta(max_length=200)] = ()
    role: Role = "viewer"
    enabled: bool = True
    format: FormatName = "envelope"
    auth_type: EndpointAuth = "none"
    auth_header_name: str | None = None
    oauth_client_id: Annotated[str, Meta(min_length=1, max_length=500)] | None = None
    oauth_scope: Annotated[str, Meta(min_length=1, max_length=2000)] | None = None
    oauth_client_auth: OAuthClientAuth = "post"
    retry_delays: Annotated[tuple[Delay, ...], Meta(max_length=50)] | str | None = None
    timeout_seconds: Annotated[float, Meta(gt=0, le=120)] = 10
    max_in_flight: Annotated[int, Meta(ge=1, le=256)] = 16
    rate_per_second: Annotated[float, Meta(ge=0.001, le=1_000_000)] | None = None
    ordered: bool = False
    batch_size: Annotated[int, Meta(ge=1, le=1000)] | None = None
    hold_on_outage: bool = False

    @property
    def rate_limit(self) -> float | None:
        """`rate_per_second`, or the format's default."""
        return self.rate_per_second or (SLACK_RATE_PER_SECOND if self.format == "slack" else None)

    @property
    def batch_limit(self) -> int | None:
        """`batch_size`, or the format's default. Sentinel takes nothing but arrays."""
        return self.batch_size or (SENTINEL_BATCH_SIZE if self.format == "sentinel" else None)

    @property
    def ladder(self) -> list[float] | None:
        """The waits between attempts in seconds, or None for the server's."""
        delays = self.retry_delays
        if delays is None:
            return None
        return [
            parse_duration(delay, field="retry_delays").total_seconds() if isinstance(delay, str) else delay
            for delay in (delays.split(",", 49) if isinstance(delays, str) else delays)
        ]


class NewSubscription(SubscriptionOptions, frozen=True, kw_only=True):
    endpoint: str
    secret: str | None = None
    auth_value: Annotated[str, Meta(min_length=1, max_length=4096)] | None = None
    oauth_token_url: str | None = None


class AttemptReport(Struct):
    at: datetime
    status: str
    duration_ms: int
    reason: str | None
    probe: bool


class NewReplay(Body, frozen=True):
    """Both ends are included. By default it runs to the end of the log as it is now."""

    from_seq: Seq
    to_seq: Seq | None = None


class Replay(Struct):
    """It is `done` once it has queued everything in its range."""

    id: str
    from_seq: int
    to_seq: int
    reached_seq: int
    status: Literal["running", "done"]
    created_at: datetime


class WaitingEvent(Struct):
    event_id: str
    event_seq: int
    event_type: str
    accepted_at: datetime


class SubscriptionStatus(Struct, kw_only=True):
    """`lag` is how many events have yet to arrive, and `lag_seconds` the age of the oldest.

    With `lag_is_partial` the backlog reaches too far into the log to be counted, and `lag` is a lower bound.
    """

    state: SubscriptionState
    lag: int
    lag_is_partial: bool
    lag_seconds: float
    oldest_waiting: WaitingEvent | None
    last_error: AttemptReport | None
    last_success_at: datetime | None
    failing_since: datetime | None
    next_probe_at: datetime | None
    throttled_until: datetime | None
    delivered: int
    dead: int
    denied: int
    redacted: int
    replays: list[Replay]


class WebhookSubscription(SubscriptionOptions, frozen=True, kw_only=True):
    """`left_out` lists the types that are asked for but that the role may not read."""

    id: str
    endpoint: str
    oauth_token_url: str | None
    secret_hint: str
    left_out: list[str]
    created_at: datetime
    updated_at: datetime
    status: SubscriptionStatus


class SubscriptionWithSecret(WebhookSubscription, frozen=True, kw_only=True):
    secret: str


class SecretRotation(Body, frozen=True):
    secret: str | None = None


class EndpointTest(Struct):
    delivered: bool
    outcome: str
    reason: str | None
    duration_ms: int


class DeliveryStatus(StrEnum):
    QUEUED = "queued"
    DELIVERING = "delivering"
    DELIVERED = "delivered"
    DEAD = "dead"
    DENIED = "denied"
    REDACTED = "redacted"


class DeliveryReport(Struct, kw_only=True):
    id: str
    subscription: str
    event_id: str
    event_seq: int
    event_type: str
    status: DeliveryStatus
    origin: Literal["live", "replay"]
    attempts: int
    next_attempt_at: datetime | None
    last_status: str | None
    reason: str | None
    updated_at: datetime


class DeliveryDetail(DeliveryReport, kw_only=True):
    history: list[AttemptReport]


class DeadLetterQuery(PageRequest, frozen=True):
    subscription: str | None = None
    event_type: str | None = None


class DeliveryQuery(DeadLetterQuery, frozen=True):
    status: DeliveryStatus | None = None
    event_seq: Seq | None = None


class Redelivery(Struct):
    queued: int


class ListedEventType(Struct):
    type: str
    stability: Stability
    permission: str
    description: str


class EventTypes(Struct):
    event_types: list[ListedEventType]


READ, WRITE, ADMIN = "eventing:subscription:read", "eventing:subscription:write", "eventing:subscription:admin"

_ROOT = "/v1/m/eventing"
_ALL, _ONE, _DELIVERY = f"{_ROOT}/subscriptions", f"{_ROOT}/subscriptions/{{id}}", f"{_ROOT}/deliveries/{{id}}"

LIST_EVENT_TYPES = Operation("GET", f"{_ROOT}/event-types", None, EventTypes, permission=READ)
CREATE = Operation("POST", _ALL, NewSubscription, SubscriptionWithSecret, permission=WRITE, status=201)
LIST = Operation("GET", _ALL, PageRequest, Page[WebhookSubscription], permission=READ)
GET = Operation("GET", _ONE, None, WebhookSubscription, permission=READ)
REPLACE = Operation("PUT", _ONE, dict[str, Any], WebhookSubscription, permission=WRITE)
UPDATE = Operation("PATCH", _ONE, dict[str, Any], WebhookSubscription, permission=WRITE)
DELETE = Operation("DELETE", _ONE, None, None, permission=WRITE)
ROTATE_SECRET = Operation(
    "POST", f"{_ONE}/rotate-secret", SecretRotation | None, SubscriptionWithSecret, permission=WRITE
)
TEST = Operation("POST", f"{_ONE}/test", None, EndpointTest, permission=WRITE)
REPLAY = Operation("POST", f"{_ONE}/replay", NewReplay, Replay, permission=ADMIN, status=202)
REDELIVER_DEAD = Operation("POST", f"{_ONE}/redeliver", None, Redelivery, permission=ADMIN, status=202)

LIST_DELIVERIES = Operation("GET", f"{_ROOT}/deliveries", DeliveryQuery, Page[DeliveryReport], permission=READ)
LIST_DEAD_LETTERS = Operation("GET", f"{_ROOT}/dead-letters", DeadLetterQuery, Page[DeliveryReport], permission=READ)
GET_DELIVERY = Operation("GET", _DELIVERY, None, DeliveryDetail, permission=READ)
REDELIVER = Operation("POST", f"{_DELIVERY}/redeliver", None, DeliveryDetail, permission=ADMIN, status=202)
DISCARD = Operation("DELETE", _DELIVERY, None, None, permission=ADMIN)


def split_commas(values: Iterable[str] | None) -> tuple[str, ...]:
    """The names in a form's field or a repeated option, each of which may list several with commas."""
    return tuple(name.strip() for value in values or () for name in value.split(",") if name.strip())
