"""Where what was observed differs from what was permitted or declared. No I/O."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import translate
from functools import lru_cache
from typing import Literal

from msgspec.structs import asdict

from factbus.features.access_map.api import Contradiction, Edge

DriftKind = Literal["observed_not_permitted", "permitted_not_used", "contradicted_declarations", "undetermined"]

_RIGHTS = {"read": {"read"}, "write": {"write"}, "readwrite": {"read", "write"}, "unknown": set()}


def drift_from_grants(observed: Iterable[Edge], permitted: Sequence[Edge]) -> Iterator[tuple[DriftKind, Edge]]:
    used: set[int] = set()
    grants_for = _index(permitted)
    for edge in observed:
        grants, needed = grants_for(edge), _RIGHTS[edge.mode]
        held = {right for grant in grants for right in _RIGHTS[grant.mode]}
        used.update(id(grant) for grant in grants if not needed or needed & _RIGHTS[grant.mode])
        if not grants or needed - held:
            yield "observed_not_permitted", edge
        elif not needed and len(held) == 1:
            yield "undetermined", edge
    yield from (("permitted_not_used", grant) for grant in permitted if id(grant) not in used)


def contradictions(
    read_only: Sequence[Edge], writes: Iterable[Edge], writes_by_tool: Mapping[str, list[Edge]]
) -> Iterator[tuple[DriftKind, Edge]]:
    writes_to: defaultdict[tuple[str, str], list[Edge]] = defaultdict(list)
    for edge in writes:
        writes_to[edge.resource_kind, edge.resource].append(edge)
    for claim in read_only:
        by_tool = [edge for tool in tool_spellings(claim) for edge in writes_by_tool.get(tool, ())]
        direct = writes_to.get((claim.resource_kind, claim.resource), [])
        for edge in direct + [each for each in by_tool if each.resource != claim.resource]:
            yield "contradicted_declarations", Contradiction(**asdict(claim), observed=edge)


def tool_spellings(claim: Edge) -> tuple[str, str]:
    return claim.resource, "mcp__" + claim.resource.replace("/", "__")


def _index(grants: Sequence[Edge]) -> Callable[[Edge], list[Edge]]:
    """Finds the grants that speak of an edge's origin and resource, trying patterns only where there are some."""
    plain: defaultdict[tuple[str, ...], list[Edge]] = defaultdict(list)
    patterned: defaultdict[tuple[str, str], list[tuple[str, Edge]]] = defaultdict(list)
    for grant in grants:
        if "*" in grant.origin + grant.resource + grant.resource_kind:
            # Looking for its longest plain part is far quicker than matching it, and rules out nearly every name.
            part = max(grant.resource.split("*"), key=len) or max(grant.origin.split("*"), key=len)
            patterned[grant.origin_kind, "*" if "*" in grant.origin else grant.origin].append((part, grant))
        else:
            plain[grant.origin_kind, *_names(grant)].append(grant)

    def grants_for(edge: Edge) -> list[Edge]:
        names, text = _names(edge), f"{edge.origin} {edge.resource}"
        lists = (patterned.get((edge.origin_kind, origin), ()) for origin in {edge.origin, "*"})
        likely = [grant for each in lists for part, grant in each if part in text]
        matching = [grant for grant in likely if all(map(_matches, _names(grant), names))]
        return plain.get((edge.origin_kind, *names), []) + matching

    return grants_for


def _names(edge: Edge) -> tuple[str, str, str]:
    return edge.origin, edge.resource_kind, edge.resource


def _matches(pattern: str, name: str) -> bool:
    return _compiled(pattern).match(name) is not None


@lru_cache(maxsize=4096)
def _compiled(pattern: str) -> re.Pattern[str]:
    """Only `*` is special: brackets and question marks are ordinary in paths and addresses."""
    return re.compile(translate(re.sub(r"[\[?]", r"[\g<0>]", pattern)))
