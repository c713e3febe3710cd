"""Where what was observed differs from what was permitted or declared. No I/O."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import translate
from functools import lru_cache
from typing import Literal

from factbus.features.access_map.api import Edge

Verdict = Literal["observed_not_permitted", "undetermined"] | None

WRITING_MODES = ("write", "readwrite")

_RIGHTS = {"read": {"read"}, "write": {"write"}, "readwrite": {"read", "write"}, "unknown": set()}


class GrantIndex:
    """What is permitted. A grant is known by its place in `edges`."""

    def __init__(self, edges: Sequence[Edge]) -> None:
        self.edges = edges
        self._plain: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
        # By the kind and name of the origin, or else `*`, and then by what a resource must begin with.
        self._patterned: defaultdict[tuple[str, str, str], list[tuple[str, int]]] = defaultdict(list)
        self._prefix_lengths: defaultdict[tuple[str, str], set[int]] = defaultdict(set)
        for place, grant in enumerate(edges):
            if "*" not in grant.origin + grant.resource + grant.resource_kind:
                self._plain[grant.origin_kind, *_names(grant)].append(place)
                continue
            origin = grant.origin_kind, "*" if "*" in grant.origin else grant.origin
            prefix, *parts = grant.resource.split("*")
            # Looking for its longest other plain part is far quicker than matching it, and rules out most names.
            part = max(parts, key=len, default="") or max(grant.origin.split("*"), key=len)
            self._patterned[*origin, prefix].append((part, place))
            self._prefix_lengths[origin].add(len(prefix))

    def judge(self, edge: Edge) -> tuple[Verdict, list[int]]:
        """How an access drifts, if it does, and the grants that it uses."""
        rights = {place: _RIGHTS[self.edges[place].mode] for place in self._about(edge)}
        needed, held = _RIGHTS[edge.mode], set[str]().union(*rights.values())
        used = [place for place, granted in rights.items() if not needed or needed & granted]
        if not rights or needed - held:
            return "observed_not_permitted", used
        return "undetermined" if not needed and len(held) == 1 else None, used

    def _about(self, edge: Edge) -> Iterator[int]:
        names, text = _names(edge), f"{edge.origin} {edge.resource}"
        yield from self._plain.get((edge.origin_kind, *names), ())
        for origin in edge.origin, "*":
            for length in self._prefix_lengths.get((edge.origin_kind, origin), ()):
                likely = self._patterned.get((edge.origin_kind, origin, edge.resource[:length]), ())
                for place in [place for part, place in likely if part in text]:
                    if all(map(_matches, _names(self.edges[place]), names)):
                        yield place


class ReadOnlyClaims:
    """What is declared only to read. A claim is known by its place in `edges`."""

    def __init__(self, edges: Sequence[Edge]) -> None:
        self.edges = edges
        self._by_resource: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        self._by_tool: defaultdict[str, list[int]] = defaultdict(list)
        for place, claim in enumerate(edges):
            self._by_resource[claim.resource_kind, claim.resource].append(place)
            for spelling in claim.resource, "mcp__" + claim.resource.replace("/", "__"):
                self._by_tool[spelling].append(place)

    def contradicted_by(self, edge: Edge, by_tool: Mapping[str, Edge]) -> Iterator[tuple[int, str, Edge]]:
        """Each claim, with the tool that wrote (none if the claim's own resource was written) and what it wrote."""
        if edge.mode in WRITING_MODES:
            yield from ((place, "", edge) for place in self._by_resource.get((edge.resource_kind, edge.resource), ()))
        for tool, written in by_tool.items():
            places = self._by_tool.get(tool, ())
            yield from ((place, tool, written) for place in places if self.edges[place].resource != edge.resource)


def _names(edge: Edge) -> tuple[str, str, str]:
    return edge.origin, edge.resource_kind, edge.resource


def _matches(pattern: str, name: str) -> bool:
    return _compiled(pattern).match(name) is not None


@lru_cache(maxsize=4096)
def _compiled(pattern: str) -> re.Pattern[str]:
    """Only `*` is special: brackets and question marks are ordinary in paths and addresses."""
    return re.compile(translate(re.sub(r"[\[?]", r"[\g<0>]", pattern)))
