"""The operation that lists adoption metrics."""

from datetime import datetime

from msgspec import Struct

from factbus.api.operation import Operation, PerEvent
from factbus.api.queries import PageRequest, Since, Until
from factbus.api.views import FoldedPage


class MetricQuery(PageRequest, frozen=True):
    name: str | None = None
    subject: str | None = None
    since: Since = None
    until: Until = None


class Metric(Struct, kw_only=True):
    """`subject` is null where the value is a sum over people whom the caller may not see one by one."""

    name: str
    subject_kind: str
    subject: str | None
    dimensions: dict[str, str]
    unit: str
    additive: bool
    value: int
    samples: int
    last_seen: datetime


READ = PerEvent("adoption:metrics:read")

LIST = Operation("GET", "/v1/m/adoption/metrics", MetricQuery, FoldedPage[Metric], permission=READ)
