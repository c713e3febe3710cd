"""Where what was observed differs from what was permitted or declared. No I/O."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from fnmatch import translate
from functools import lru_cache

from msgspec.structs import asdict

from factbus.features.access_map.api import Contradiction, Drift, Edge

_RIGHTS = {"read": {"read"}, "write": {"write"}, "readwrite": {"read", "write"}, "unknown": set()}


def find_drift(
    observed: Sequence[Edge], permitted: Sequence[Edge], declared: Sequence[Edge], writes_by_tool: dict[str, list[Edge]]
) -> Drift:
    drift = Drift([], [], [], [])
    used: set[int] = set()
    grants_for = _index(permitted)
    for edge in observed:
        grants, needed = grants_for(edge), _RIGHTS[edge.mode]
        held = {right for grant in grants for right in _RIGHTS[grant.mode]}
        used.update(id(grant) for grant in grants if not needed or needed & _RIGHTS[grant.mode])
        if not grants or needed - held:
            drift.observed_not_permitted.append(edge)
        elif not needed and len(held) == 1:
            drift.undetermined.append(edge)
    drift.permitted_not_used = [grant for grant in permitted if id(grant) not in used]
    drift.contradicted_declarations = list(_contradictions(observed, declared, writes_by_tool))
    return drift


def _contradictions(
    observed: Sequence[Edge], declared: Sequence[Edge], writes_by_tool: dict[str, list[Edge]]
) -> Iterable[Contradiction]:
    writes_to: defaultdict[tuple[str, str], list[Edge]] = defaultdict(list)
    for edge in observed:
        if "write" in _RIGHTS[edge.mode]:
            writes_to[edge.resource_kind, edge.resource].append(edge)
    for claim in declared:
        if claim.mode == "read":
            spellings = (claim.resource, "mcp__" + claim.resource.replace("/", "__"))
            by_tool = [edge for tool in spellings for edge in writes_by_tool.get(tool, ())]
            direct = writes_to.get((claim.resource_kind, claim.resource), [])
            for edge in direct + [each for each in by_tool if each.resource != claim.resource]:
                yield Contradiction(**asdict(claim), observed=edge)


def _index(grants: Sequence[Edge]) -> Callable[[Edge], list[Edge]]:
    """Finds the grants that speak of an edge's origin and resource, trying patterns only where there are some."""
    plain: defaultdict[tuple[str, ...], list[Edge]] = defaultdict(list)
    patterned: defaultdict[tuple[str, str], list[Edge]] = defaultdict(list)
    for grant in grants:
        if "*" in grant.origin + grant.resource + grant.resource_kind:
            patterned[grant.origin_kind, "*" if "*" in grant.origin else grant.origin].append(grant)
        else:
            plain[grant.origin_kind, *_names(grant)].append(grant)

    def grants_for(edge: Edge) -> list[Edge]:
        candidates = (grant for origin in {edge.origin, "*"} for grant in patterned.get((edge.origin_kind, origin), ()))
        matching = [grant for grant in candidates if all(map(_matches, _names(grant), _names(edge)))]
        return plain.get((edge.origin_kind, *_names(edge)), []) + matching

    return grants_for


def _names(edge: Edge) -> tuple[str, str, str]:
    return edge.origin, edge.resource_kind, edge.resource


def _matches(pattern: str, name: str) -> bool:
    return _compiled(pattern).match(name) is not None


@lru_cache(maxsize=4096)
def _compiled(pattern: str) -> re.Pattern[str]:
    """Only `*` is special: brackets and question marks are ordinary in paths and addresses."""
    return re.compile(translate(re.sub(r"[\[?]", r"[\g<0>]", pattern)))
