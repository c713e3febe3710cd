"""The access map as a drawing that stays legible: names are grouped, and what drifts or is busiest comes first."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import log1p
from typing import Literal, NamedTuple

from factbus.features.access_map.api import Edge

Side = Literal["origin", "resource"]

MAX_NODES = 14
MAX_BOLD_LINES = 2 * MAX_NODES

_NEXT_PART = re.compile(r"[\W_]*[^\W_]+[\W_]+")


class MarkedEdge(NamedTuple):
    """`drift` says how it drifts. An undetermined access may be drift, depending on a mode that nobody reported."""

    edge: Edge
    drift: str | None
    is_undetermined: bool = False


class GraphNode(NamedTuple):
    """`name` is a whole name, a beginning followed by `*`, or None for all that found no room."""

    name: str | None
    members: int
    kinds: list[str]
    accesses: int
    drifting: int
    undetermined: int


class GraphLine(NamedTuple):
    """It joins the nodes at these places in the two columns. Its ends are in percent of the drawing's height."""

    origin: int
    resource: int
    start: float
    end: float
    mode: str
    accesses: int
    drifting: int
    undetermined: int
    weight: float
    is_bold: bool


class Graph(NamedTuple):
    origins: list[GraphNode]
    resources: list[GraphNode]
    lines: list[GraphLine]


def draw(accesses: Sequence[MarkedEdge]) -> Graph:
    origins = _groups(accesses, "origin")
    resources = _groups(accesses, "resource")
    left = {each.edge.origin: place for place, group in enumerate(origins.values()) for each in group}
    # A resource sits level with those who use it, which undoes most crossings.
    level = {name: sum(left[each.edge.origin] for each in group) / len(group) for name, group in resources.items()}
    resources = {name: resources[name] for name in sorted(level, key=lambda name: (name is None, level[name]))}
    right = {each.edge.resource: place for place, group in enumerate(resources.values()) for each in group}

    bundles: defaultdict[tuple[int, int], list[MarkedEdge]] = defaultdict(list)
    for each in accesses:
        bundles[left[each.edge.origin], right[each.edge.resource]].append(each)
    ranked = sorted(bundles, key=lambda ends: importance(bundles[ends]), reverse=True)
    # In a crowd only what may be drift is drawn boldly, and each node's foremost line, so that none looks unused.
    foremost = {ends for side in (0, 1) for ends in {ends[side]: ends for ends in reversed(ranked)}.values()}
    marked = {ends for ends in ranked if _drifting(bundles[ends]) or _undetermined(bundles[ends])}
    wanted = [ends for ends in ranked if len(ranked) <= MAX_BOLD_LINES or ends in foremost or ends in marked]
    bold = sorted(wanted, key=lambda ends: ends not in foremost)[:MAX_BOLD_LINES]
    busiest = max(map(_total, bundles.values()), default=0)
    lines = [
        GraphLine(
            origin,
            resource,
            start=100 * (origin + 0.5) / len(origins),
            end=100 * (resource + 0.5) / len(resources),
            mode=_mode(bundle := bundles[origin, resource]),
            accesses=_total(bundle),
            drifting=_drifting(bundle),
            undetermined=_undetermined(bundle),
            weight=1 + 1.5 * log1p(_total(bundle)) / log1p(busiest + 1),
            is_bold=(origin, resource) in bold,
        )
        for origin, resource in reversed(ranked)
    ]
    return Graph(
        [_node(name, group, "origin") for name, group in origins.items()],
        [_node(name, group, "resource") for name, group in resources.items()],
        lines,
    )


def importance(accesses: Sequence[MarkedEdge]) -> tuple[int, int, int]:
    return _drifting(accesses), _undetermined(accesses), _total(accesses)


def overflow(accesses: Sequence[MarkedEdge], side: Side, turns: int) -> list[MarkedEdge]:
    """The edges that are left after opening a column's last node, which holds all that did not fit, that many times."""
    return [each for _, group in _ranked(accesses, side)[turns * (MAX_NODES - 1) :] for each in group]


def _groups(accesses: Sequence[MarkedEdge], side: Side) -> dict[str | None, list[MarkedEdge]]:
    ranked = _ranked(accesses, side)
    return dict(ranked if len(ranked) <= MAX_NODES else [*ranked[: MAX_NODES - 1], (None, overflow(accesses, side, 1))])


def _ranked(accesses: Sequence[MarkedEdge], side: Side) -> list[tuple[str | None, list[MarkedEdge]]]:
    labels = _labels({getattr(each.edge, side) for each in accesses})
    groups: defaultdict[str | None, list[MarkedEdge]] = defaultdict(list)
    for each in accesses:
        groups[labels[getattr(each.edge, side)]].append(each)
    return sorted(groups.items(), key=lambda item: importance(item[1]), reverse=True)


def _labels(names: set[str]) -> dict[str, str]:
    """With too many names to draw, those with the same prefix share a label, such as `billing.*`."""
    if len(names) <= MAX_NODES:
        return {name: name for name in names}
    first, last = min(names), max(names)
    shared = next((at for at, letter in enumerate(first) if letter != last[at]), len(first))
    families: defaultdict[str, list[str]] = defaultdict(list)
    for name in names:
        part = _NEXT_PART.match(name, shared)
        families[name[: part.end()] + "*" if part else name].append(name)
    return {name: label if len(family) > 1 else name for label, family in families.items() for name in family}


def _node(name: str | None, group: list[MarkedEdge], side: Side) -> GraphNode:
    names, kinds = ({getattr(each.edge, field) for each in group} for field in (side, f"{side}_kind"))
    return GraphNode(name, len(names), sorted(kinds), _total(group), _drifting(group), _undetermined(group))


def _mode(bundle: Iterable[MarkedEdge]) -> str:
    modes = {each.edge.mode for each in bundle}
    if "readwrite" in modes or {"read", "write"} <= modes:
        return "readwrite"
    return next(mode for mode in ("write", "read", "unknown") if mode in modes)


def _total(accesses: Iterable[MarkedEdge]) -> int:
    return sum(each.edge.count for each in accesses)


def _drifting(accesses: Iterable[MarkedEdge]) -> int:
    return sum(each.drift is not None for each in accesses)


def _undetermined(accesses: Iterable[MarkedEdge]) -> int:
    return sum(each.is_undetermined for each in accesses)
