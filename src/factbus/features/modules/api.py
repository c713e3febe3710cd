"""The operations on the events that a module gave up on."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from factbus.api.bodies import Body
from factbus.api.operation import Operation
from factbus.api.queries import Page, PageRequest


class BusDeadLetterQuery(PageRequest, frozen=True):
    module: Annotated[str, Meta(max_length=1000)] | None = None


class BusDeadLetter(Struct):
    module: str
    seq: int
    event_id: str
    event_type: str
    error: str
    failed_at: datetime


class BusRedeliver(Body, frozen=True):
    """Which dead letters to feed again. By default, all of them."""

    module: str | None = None
    event_id: str | None = None


class BusRedelivery(Struct):
    """`skipped` ones stay: this server has no such module, or the record is damaged. `redacted` ones are dropped."""

    queued: int = 0
    skipped: int = 0
    redacted: int = 0


_READ, _ADMIN = "eventing:subscription:read", "eventing:subscription:admin"

LIST = Operation("GET", "/v1/bus/dead-letters", BusDeadLetterQuery, Page[BusDeadLetter], permission=_READ)
REDELIVER = Operation("POST", "/v1/bus/redeliver", BusRedeliver, BusRedelivery, permission=_ADMIN)
