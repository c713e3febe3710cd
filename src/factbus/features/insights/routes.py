"""Spend, budgets, the access map, metrics and findings."""

from typing import Annotated

from litestar import Router, delete, get, post, put
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter

from factbus.api.queries import MAX_LIMIT, MAX_SEQ, PageRequest, read_time
from factbus.features.insights.access_map import AccessMap, DriftReport, EdgeFilter, GrantSet
from factbus.features.insights.access_view import Basis
from factbus.features.insights.budgets import Budget, Budgets, NewBudget
from factbus.features.insights.charges import Provenance
from factbus.features.insights.edges import Edge
from factbus.features.insights.findings import Finding, FindingQuery, Findings, Severity
from factbus.features.insights.metrics import Metric, MetricQuery, Metrics
from factbus.features.insights.periods import read_zone
from factbus.features.insights.session_owners import OwnerKind
from factbus.features.insights.spend import Spend, SpendQuery, SpendReport
from factbus.features.insights.visibility import FoldedPage, ViewPage
from factbus.server.http.parameters import Cursor, Limit, Since, Until, read_names
from factbus.server.http.request import Request

GroupBy = Annotated[
    list[str] | None,
    QueryParameter(description="model, provider, agent, actor, session, day, week, month or label:NAME."),
]
Timezone = Annotated[str, QueryParameter(description="The IANA time zone of periods, and of days in the range.")]
GroupSessions = Annotated[OwnerKind | None, QueryParameter(description="Show each session as its person or agent.")]
AsOfSeq = Annotated[int | None, QueryParameter(ge=0, le=MAX_SEQ, description="Leave out what was recorded later.")]
NameOrPrefix = Annotated[str | None, QueryParameter(description="A whole name, or its beginning followed by `*`.")]
LeastSeverity = Annotated[Severity, QueryParameter(description="This severity and those above it.")]


@get("/spend")
async def get_spend(
    request: Request,
    group_by: GroupBy = None,
    since: Since = None,
    until: Until = None,
    provenance: FromQuery[Provenance] = "estimated",
    as_of_seq: AsOfSeq = None,
    timezone: Timezone = "UTC",
) -> SpendReport:
    """What model calls cost. Estimated and billed costs are never added together."""
    zone = read_zone(timezone)
    query = SpendQuery(
        group_by=read_names(group_by),
        since=read_time(since, "since", zone),
        until=read_time(until, "until", zone),
        timezone=zone.key,
        provenance=provenance,
        as_of_seq=as_of_seq,
    )
    return await request.services[Spend].report(request.principal, query)


@post("/budgets")
async def create_budget(request: Request, data: JSONBody[NewBudget]) -> Budget:
    """Set a limit on spend. Going over it raises one finding in each period."""
    return await request.services[Budgets].create(request.principal, data)


@get("/budgets")
async def list_budgets(request: Request, limit: Limit = 100, cursor: Cursor = None) -> ViewPage[Budget]:
    """The budgets, and how each stands in its present period."""
    return await request.services[Budgets].list(request.principal, PageRequest(limit, cursor))


@get("/budgets/{id:str}")
async def get_budget(request: Request, id: FromPath[str]) -> Budget:
    """One budget."""
    return await request.services[Budgets].get(request.principal, id)


@put("/budgets/{id:str}")
async def replace_budget(request: Request, id: FromPath[str], data: JSONBody[NewBudget]) -> Budget:
    """Replace a budget. A new limit can be crossed anew."""
    return await request.services[Budgets].replace(request.principal, id, data)


@delete("/budgets/{id:str}")
async def delete_budget(request: Request, id: FromPath[str]) -> None:
    """Delete a budget."""
    await request.services[Budgets].delete(request.principal, id)


@get("/edges")
async def list_edges(
    request: Request,
    basis: FromQuery[Basis] = "observed",
    origin: NameOrPrefix = None,
    resource: NameOrPrefix = None,
    group_by: GroupSessions = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> FoldedPage[Edge]:
    """Who touched what; or what tools declare; or what is permitted."""
    only = EdgeFilter(origin=origin, resource=resource, group_by=group_by)
    return await request.services[AccessMap].edges(request.principal, basis, only, PageRequest(limit, cursor))


@get("/drift")
async def get_drift(
    request: Request,
    origin: NameOrPrefix = None,
    resource: NameOrPrefix = None,
    group_by: GroupSessions = None,
    limit: Limit = MAX_LIMIT,
) -> DriftReport:
    """Where what was observed differs from what is permitted or declared."""
    only = EdgeFilter(origin=origin, resource=resource, group_by=group_by)
    return await request.services[AccessMap].drift(request.principal, only, limit)


@get("/grant-sets")
async def list_grant_sets(request: Request, limit: Limit = MAX_LIMIT, cursor: Cursor = None) -> ViewPage[GrantSet]:
    """The files of grants that have been imported, each at its present revision."""
    return await request.services[AccessMap].grant_sets(request.principal, PageRequest(limit, cursor))


@get("/metrics")
async def list_metrics(
    request: Request,
    name: FromQuery[str | None] = None,
    subject: FromQuery[str | None] = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> FoldedPage[Metric]:
    """Sums of deltas and latest snapshots. People are summed together unless the caller may see them apart."""
    query = MetricQuery(name=name, subject=subject, since=read_time(since, "since"), until=read_time(until, "until"))
    return await request.services[Metrics].list(request.principal, query, PageRequest(limit, cursor))


@get("/findings")
async def list_findings(
    request: Request,
    kind: FromQuery[str | None] = None,
    severity: LeastSeverity = "info",
    subject: FromQuery[str | None] = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> ViewPage[Finding]:
    """Findings, the most recently recorded first."""
    query = FindingQuery(
        kind=kind or None,
        severity=severity,
        subject=subject or None,
        since=read_time(since, "since"),
        until=read_time(until, "until"),
    )
    return await request.services[Findings].list(request.principal, query, PageRequest(limit, cursor))


ROUTES = [
    Router(
        "/v1/m/finops",
        tags=["spend"],
        route_handlers=[get_spend, create_budget, list_budgets, get_budget, replace_budget, delete_budget],
    ),
    Router("/v1/m/accessgraph", tags=["access map"], route_handlers=[list_edges, get_drift, list_grant_sets]),
    Router("/v1/m/adoption", tags=["metrics"], route_handlers=[list_metrics]),
    Router("/v1/m/security", tags=["findings"], route_handlers=[list_findings]),
]
