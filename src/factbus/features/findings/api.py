"""The operation that lists findings, with what it takes and answers."""

from datetime import datetime
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from factbus.api.operation import Operation, PerEvent
from factbus.api.queries import PageRequest, Since, Until
from factbus.api.views import ViewPage

Severity = Literal["info", "low", "medium", "high", "critical"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)


class FindingQuery(PageRequest, frozen=True):
    kind: str | None = None
    severity: Annotated[Severity, Meta(description="This severity and those above it.")] = "info"
    subject: str | None = None
    since: Since = None
    until: Until = None


class Finding(Struct, kw_only=True):
    """`parent_seq` is the position of the event that caused it, and `execution_id` the run in which it was raised."""

    id: str
    seq: int
    source: str
    kind: str
    severity: Severity
    subject_kind: str
    subject: str
    title: str
    detail_hash: str | None
    occurred_at: datetime
    owasp_llm: list[str]
    owasp_asi: list[str]
    atlas: list[str]
    execution_id: str | None
    parent_seq: int | None


READ = PerEvent("security:finding:read")

LIST = Operation("GET", "/v1/m/security/findings", FindingQuery, ViewPage[Finding], permission=READ)
