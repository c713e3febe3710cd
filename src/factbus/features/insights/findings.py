"""Findings, newest first. They are read from the log itself, so retention and erasure apply to them unaided."""

from datetime import datetime
from functools import partial
from typing import Literal, get_args

import msgspec
from msgspec import Struct

from factbus.access.principal import Principal
from factbus.api.queries import MAX_LIMIT, PageRequest
from factbus.events.payloads import FindingReport
from factbus.events.record import Record
from factbus.features.insights.visibility import ViewPage, hidden_among, numeric_cursor
from factbus.ledger.log import Ledger
from factbus.ledger.queries import Selection, scan
from factbus.ledger.views import Views

PERMISSION = "security:finding:read"

Severity = Literal["info", "low", "medium", "high", "critical"]

_TYPE = "finding.reported"
_RANK = {name: rank for rank, name in enumerate(get_args(Severity))}
_decode = msgspec.json.Decoder(FindingReport).decode


class Finding(Struct, kw_only=True):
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


class FindingQuery(Struct, frozen=True, kw_only=True):
    """`severity` is the least that is wanted."""

    kind: str | None = None
    severity: Severity = "info"
    subject: str | None = None
    since: datetime | None = None
    until: datetime | None = None

    def matches(self, finding: Finding) -> bool:
        return (
            _RANK[finding.severity] >= _RANK[self.severity]
            and self.kind in (None, finding.kind)
            and self.subject in (None, finding.subject)
        )


class Findings:
    def __init__(self, ledger: Ledger, views: Views) -> None:
        self._ledger = ledger
        self._views = views

    async def list(self, principal: Principal, query: FindingQuery, page: PageRequest) -> ViewPage[Finding]:
        principal.require_role(PERMISSION)
        tenant, before = principal.tenant, numeric_cursor(page)
        is_current = await self._views.catch_up(tenant, "spend")  # which is when a budget raises its finding
        size = await self._ledger.size(tenant)
        seq = size if before is None else min(before - 1, size)
        selection = Selection(types=(_TYPE,), since=query.since, until=query.until)
        found: list[Finding] = []
        sources: set[str] = set()
        while seq > 0 and len(found) <= page.limit:
            older = partial(scan, tenant=tenant, first=seq, last=0, limit=MAX_LIMIT, selection=selection)
            records, reached = await self._ledger.store.read(older)
            seq = reached - 1
            sources.update(record.source for record in records)
            readable = (record for record in records if record.payload and principal.may_read(_TYPE, record.source))
            found += filter(query.matches, map(_finding, readable))
        hidden_among(sources, principal, PERMISSION, _TYPE)
        shown, has_more = found[: page.limit], len(found) > page.limit
        return ViewPage(shown, str(shown[-1].seq) if has_more else None, has_more, not is_current)


def _finding(record: Record) -> Finding:
    report = _decode(record.payload or b"")
    return Finding(
        id=record.header.event_id,
        seq=record.seq,
        source=record.source,
        kind=report.kind,
        severity=report.severity,
        subject_kind=report.subject_kind,
        subject=report.subject_ref,
        title=report.title,
        detail_hash=report.detail_hash,
        occurred_at=report.occurred_at,
        owasp_llm=report.owasp_llm or [],
        owasp_asi=report.owasp_asi or [],
        atlas=report.atlas or [],
    )
