"""The operation that searches, with what it takes and answers."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from factbus.api.operation import Operation
from factbus.api.queries import Limit, PageRequest
from factbus.api.views import FoldedPage

SHORTEST_PREFIX = 3

HitKind = Literal["effect", "run", "session", "agent", "approval", "resource", "event"]


class SearchQuery(PageRequest, frozen=True, kw_only=True):
    q: Annotated[str, Meta(max_length=4096, description="An id or a name, or its beginning, in any letter case.")]
    kind: Annotated[HitKind | None, Meta(description="Only things of this kind.")] = None
    limit: Limit = 20


class SearchHit(Struct, kw_only=True):
    """An effect's `id` is `SYSTEM:ID`. `seq`, `time` and `execution_id` are those of one event that names the thing."""

    kind: HitKind
    id: str
    title: str
    seq: int
    time: datetime
    execution_id: str | None


# The permission depends on the events that name each thing. What the caller may not read is left out.
SEARCH = Operation("GET", "/v1/search", SearchQuery, FoldedPage[SearchHit], permission=None)
