"""The console pages that explain a finding. No I/O."""

from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote

from factbus.features.findings.api import Finding


class Cause(NamedTuple):
    label: str
    address: str
    permission: str


_RUN = Cause("Run", "/console/executions/run?id={}", "audit:read")
# By the kind of subject. `{}` stands for the subject.
_OWN_PAGES = {
    "approval": Cause("Approval", "/console/approvals/{}", "governance:approval:read"),
    "budget": Cause("Budget", "/console/spend/budgets/{}", "finops:spend:read"),
    "execution": _RUN,
    "ledger": Cause("Ledger", "/console/ledger", "audit:read"),
    "subscription": Cause("Subscription", "/console/webhooks/{}", "eventing:subscription:read"),
}
_ACTIVITY_PAGES = {
    "agent": Cause("Agent's events", "/console/events?actor={}", "audit:read"),
    "identity": Cause("Identity's accesses", "/console/access?origin={}", "accessgraph:read"),
    "mcp.tool": Cause("Who used the tool", "/console/access?resource={}", "accessgraph:read"),
    "resource": Cause("Accesses to the resource", "/console/access?resource={}", "accessgraph:read"),
    "session": Cause("Session's events", "/console/events?session={}", "audit:read"),
}


def causes_of(finding: Finding) -> Iterator[Cause]:
    """The most direct first. The last is the finding's own record, which whoever reads the finding may open."""
    if page := _OWN_PAGES.get(finding.subject_kind):
        yield _about(finding.subject, page)
    if finding.parent_seq:
        yield Cause("Event that caused it", f"/console/events/{finding.parent_seq}", "audit:read")
    if finding.execution_id and page is not _RUN:
        yield _about(finding.execution_id, _RUN)
    if page := _ACTIVITY_PAGES.get(finding.subject_kind):
        yield _about(finding.subject, page)
    yield Cause("Record", f"/console/events/{finding.seq}", "security:finding:read")


def _about(name: str, page: Cause) -> Cause:
    return page._replace(address=page.address.format(quote(name, safe="")))
