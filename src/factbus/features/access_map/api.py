"""The operations on the access map."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from factbus.api.operation import Operation, PerEvent
from factbus.api.queries import MAX_LIMIT, Limit, PageRequest, Query, Since, Until
from factbus.api.views import FoldedPage, ViewPage

Basis = Literal["observed", "declared", "permitted"]
OwnerKind = Literal["person", "agent"]
NameOrPrefix = Annotated[str | None, Meta(description="A whole name, or its beginning followed by `*`.")]
SessionGrouping = Annotated[
    OwnerKind | None, Meta(description="Show each session as its person or agent, and match `origin` against that.")
]


class EdgeQuery(PageRequest, frozen=True):
    basis: Basis = "observed"
    origin: NameOrPrefix = None
    resource: NameOrPrefix = None
    group_by: SessionGrouping = None
    since: Since = None
    until: Until = None


class DriftQuery(Query, frozen=True):
    origin: NameOrPrefix = None
    resource: NameOrPrefix = None
    group_by: SessionGrouping = None
    limit: Limit = MAX_LIMIT
    since: Since = None
    until: Until = None


class GrantSetQuery(PageRequest, frozen=True):
    limit: Limit = MAX_LIMIT


class Edge(Struct):
    """`confidence` is `attributed` if any sighting was. For a grant or a declaration, `count` counts statements."""

    origin_kind: str
    origin: str
    resource_kind: str
    resource: str
    mode: str
    count: int
    first_seen: datetime
    last_seen: datetime
    sources: list[str]
    confidence: str


class Contradiction(Edge):
    """A declaration that something only reads, and a write that was seen."""

    observed: Edge


class Drift(Struct):
    """`undetermined` holds accesses of unknown mode under a grant that allows only reading, or only writing."""

    observed_not_permitted: list[Edge]
    permitted_not_used: list[Edge]
    contradicted_declarations: list[Contradiction]
    undetermined: list[Edge]


class DriftReport(Drift):
    """`counts` gives each list's full length, which is more than is shown once it passes the limit."""

    counts: dict[str, int]
    stale: bool
    damaged: list[tuple[int, int]]


class GrantSet(Struct):
    """The grants that were imported from one file. Its next revision replaces them."""

    name: str
    revision: str
    grants: int


_PATH = "/v1/m/accessgraph"
READ = PerEvent("accessgraph:read")

LIST_EDGES = Operation("GET", f"{_PATH}/edges", EdgeQuery, FoldedPage[Edge], permission=READ)
GET_DRIFT = Operation("GET", f"{_PATH}/drift", DriftQuery, DriftReport, permission=READ)
LIST_GRANT_SETS = Operation("GET", f"{_PATH}/grant-sets", GrantSetQuery, ViewPage[GrantSet], permission="ingest:admin")
