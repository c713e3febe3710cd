"""A summary of the access map: how many edges are of each kind, and the first of each. No I/O.

- Its size does not depend on the number of edges.
- An edge that is seen again replaces itself, so a summary can be brought up to date from those edges alone.
  That is exact because an edge only ever rises in a list, for as long as the grants and claims stay the same.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec.structs import asdict

from factbus.features.access_map.api import Contradiction, Drift, Edge
from factbus.features.access_map.drift import GrantIndex, ReadOnlyClaims
from factbus.features.access_map.graph import MarkedEdge
from factbus.ledger.view_retention import EXPIRED

MAX_LISTED = 2000
IDENTITY = ("origin", "resource", "mode", "origin_kind", "resource_kind")  # in the order that edges are listed

identity = attrgetter(*IDENTITY)

TABS: dict[str, Callable[[MarkedEdge], bool]] = {
    "all": lambda access: True,
    "reads": lambda access: "read" in access.edge.mode,
    "writes": lambda access: "write" in access.edge.mode,
    "drift": lambda access: access.drift is not None,
    "undetermined": lambda access: access.is_undetermined,
}

_Key = tuple[Any, ...]
_DRIFT_KINDS = Drift.__struct_fields__


class Access(NamedTuple):
    """An observed edge, and the share of it that each tool wrote."""

    edge: Edge
    by_tool: Mapping[str, Edge]


class Criteria(NamedTuple):
    grants: GrantIndex
    claims: ReadOnlyClaims
    is_wanted: Callable[[Edge], bool]


@dataclass
class MapSummary:
    """It lists by the kinds of `Drift`, in order of name, and by the tabs of the console, most important first."""

    counts: Counter[str] = field(default_factory=Counter)
    used_grants: set[int] = field(default_factory=set)
    _listed: defaultdict[str, dict[_Key, MarkedEdge]] = field(default_factory=lambda: defaultdict(dict))

    def updated(self, criteria: Criteria, accesses: Iterable[tuple[Access | None, Access]]) -> "MapSummary":
        """A copy with these accesses, each given as it was when last summarised and as it is now."""
        listed = defaultdict(dict, {kind: edges.copy() for kind, edges in self._listed.items()})
        new, changed = MapSummary(self.counts.copy(), self.used_grants.copy(), listed), set()
        for before, now in accesses:
            if before:
                new.counts.subtract(kind for kind, *_ in new._classify(before, criteria))
            for kind, key, edge in new._classify(now, criteria):
                new.counts[kind] += 1
                listed[kind][key] = edge
                changed.add(kind)
                if len(listed[kind]) > 2 * MAX_LISTED:
                    new._shorten(kind)
        for kind in changed:
            new._shorten(kind)
        return new

    def tab_edges(self, tab: str) -> list[MarkedEdge]:
        return list(self._listed.get(f"tab/{tab}", {}).values())

    def tab_counts(self) -> dict[str, int]:
        return {tab: self.counts[f"tab/{tab}"] for tab in TABS}

    def drift(self, criteria: Criteria, limit: int) -> tuple[Drift, dict[str, int]]:
        """The start of each list, and its full length."""

        def first(kind: str) -> list[tuple[_Key, Edge]]:
            return [(key, marked.edge) for key, marked in islice(self._listed.get(kind, {}).items(), limit)]

        grants, claims = enumerate(criteria.grants.edges), criteria.claims.edges
        unused = [grant for place, grant in grants if place not in self.used_grants and criteria.is_wanted(grant)]
        drift = Drift(
            [edge for _, edge in first("observed_not_permitted")],
            unused[:limit],
            [
                Contradiction(**asdict(claims[key[0]]), observed=edge)
                for key, edge in first("contradicted_declarations")
            ],
            [edge for _, edge in first("undetermined")],
        )
        return drift, {kind: self.counts[kind] for kind in _DRIFT_KINDS} | {"permitted_not_used": len(unused)}

    def _classify(self, access: Access, criteria: Criteria) -> Iterator[tuple[str, _Key, MarkedEdge]]:
        """The lists that an access belongs in, each with its key there. Notes the grants that it uses."""
        (edge, by_tool), (grants, claims, is_wanted) = access, criteria
        key, verdict, drift = identity(edge), None, None
        if edge.resource != EXPIRED:
            verdict, used = grants.judge(edge)
            self.used_grants.update(used)
            # Until some grants are imported nothing is permitted, and marking every edge would say nothing.
            if verdict == "observed_not_permitted" and grants.edges:
                drift = "not permitted"
            for claim, tool, written in claims.contradicted_by(edge, by_tool):
                drift = "declared read-only"
                if is_wanted(claims.edges[claim]):
                    yield "contradicted_declarations", (claim, tool, *key), MarkedEdge(written, drift)
        if is_wanted(edge):
            marked = MarkedEdge(edge, drift, verdict == "undetermined")
            if verdict:
                yield verdict, key, marked
            yield from ((f"tab/{tab}", key, marked) for tab, shows in TABS.items() if shows(marked))

    def _shorten(self, kind: str) -> None:
        edges = self._listed[kind]
        keys = sorted(edges)
        if kind not in _DRIFT_KINDS:
            keys.sort(key=lambda key: _importance(edges[key]), reverse=True)
        self._listed[kind] = {key: edges[key] for key in keys[:MAX_LISTED]}


def _importance(marked: MarkedEdge) -> tuple[bool, bool, int]:
    return marked.drift is not None, marked.is_undetermined, marked.edge.count
