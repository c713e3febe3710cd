"""Findings are read from the log itself, so they need no table, and retention and erasure apply to them."""

from functools import partial

import msgspec

from factbus.access.principal import Principal
from factbus.access.visibility import require_some_source
from factbus.api.queries import MAX_LIMIT
from factbus.api.views import ViewPage, numeric_cursor
from factbus.events.payloads import FindingReport
from factbus.events.record import Record
from factbus.features.findings import api
from factbus.ledger.archived.gaps import ARCHIVE_FAILURES, scan_to_gap
from factbus.ledger.id_index import Sealed, find_sealed
from factbus.ledger.queries import Selection
from factbus.operations.handlers import serves
from factbus.server.services import Services

_TYPE = "finding.reported"


@serves(api.LIST)
async def list_findings(services: Services, principal: Principal, query: api.FindingQuery) -> ViewPage[api.Finding]:
    """Findings, the most recently recorded first."""
    tenant, cursor = principal.tenant, numeric_cursor(query)
    # A budget raises its finding when the spend view reaches the call that crossed it.
    is_current = await services.views.catch_up(tenant, "spend")
    size = await services.ledger.size(tenant)
    seq = size if cursor is None else min(cursor - 1, size)

    selection = Selection(types=(_TYPE,), since=query.since, until=query.until)
    found: list[Record] = []
    sources: set[str] = set()
    at_once = query.limit + 1  # No more at first, since each old one may cost a read of the archive.
    is_cut_short = False
    while seq > 0 and len(found) <= query.limit:
        read_older = partial(scan_to_gap, tenant=tenant, first=seq, last=0, limit=at_once, selection=selection)
        try:
            records, reached = await services.store.read(read_older)
        except ARCHIVE_FAILURES:
            if is_cut_short := bool(found):  # The next page meets it.
                break
            raise
        seq, at_once = reached - 1, min(4 * at_once, MAX_LIMIT)
        sources.update(record.source for record in records)
        readable = (record for record in records if record.payload and principal.may_read(_TYPE, record.source))
        found += (record for record in readable if _matches(_report(record), query))
    require_some_source(principal, api.READ, _TYPE, sources)

    shown, has_more = found[: query.limit], is_cut_short or len(found) > query.limit
    parent_ids = {record.header.parent_event_id for record in shown if record.header.parent_event_id}
    parents = await services.store.read(lambda tx: find_sealed(tx, tenant, parent_ids))
    findings = [_finding(record, parents.get(record.header.parent_event_id or "")) for record in shown]
    return ViewPage(findings, str(shown[-1].seq) if has_more else None, has_more, stale=not is_current)


def _matches(report: FindingReport, query: api.FindingQuery) -> bool:
    return (
        api.SEVERITIES.index(report.severity) >= api.SEVERITIES.index(query.severity)
        and (not query.kind or report.kind == query.kind)
        and (not query.subject or report.subject_ref == query.subject)
    )


def _report(record: Record) -> FindingReport:
    return msgspec.json.decode(record.payload or b"", type=FindingReport)


def _finding(record: Record, parent: Sealed | None) -> api.Finding:
    report = _report(record)
    return api.Finding(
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
        execution_id=record.header.execution_id,
        parent_seq=parent.seq if parent else None,
    )
