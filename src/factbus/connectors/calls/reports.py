"""Which reports are of the same model call, and whose numbers to believe. The order of arrival plays no part."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from datetime import timedelta
from enum import IntEnum
from hashlib import blake2b
from typing import NamedTuple

from msgspec import Struct

from factbus.connectors.pricing import UNKNOWN
from factbus.events.payloads import CostSample

_ENDED_TOGETHER = timedelta(seconds=1)


class Trust(IntEnum):
    MISCOUNTS = 0
    ORDINARY = 1
    FIRST_HAND = 2  # the provider's own software


class ReporterKind(IntEnum):
    """Where a report was made. Two from one vantage are never of the same call merely because they look alike."""

    IDENTIFIED = 0  # anywhere, with a response id
    CLIENT = 1
    FRAMEWORK = 2


class MatchKey(Struct, frozen=True, array_like=True):
    """`key` is shared by reports that may be twins, although neither a response id nor their nesting says so."""

    key: str
    kind: ReporterKind
    period: int | None = None

    def __str__(self) -> str:
        return f"{self.key}{self.kind.value}"

    def from_elsewhere(self) -> list["MatchKey"]:
        return [MatchKey(self.key, vantage) for vantage in ReporterKind if vantage != self.kind]


class CallReport(Struct, kw_only=True, omit_defaults=True):
    """One report of a call. `parent` is the key of the span around it, and `ref` is shared by its twins.

    `accounts` are the running totals, from Claude Code's metrics, that also include this call.
    """

    key: str
    parent: str | None = None
    ref: str | None = None
    look: MatchKey | None = None
    reporter: str
    trust: Trust = Trust.ORDINARY
    names_agent: bool = False
    failed: bool = False
    accounts: tuple[str, ...] = ()
    sample: CostSample

    @property
    def usage(self) -> tuple[int, int]:
        return self.sample.input_tokens, self.sample.output_tokens

    @property
    def is_billable(self) -> bool:
        return not self.failed or any(self.usage)


class SpanLink(NamedTuple):
    """A span's place in its trace. `agent` is the agent that the span itself names, never a service's name."""

    key: str
    parent: str | None
    agent: str | None


def key_of(*parts: object) -> str:
    return blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


def ref_of(sample: CostSample) -> str | None:
    """A bill is no twin of an estimate, nor is the charge for a web search a twin of that for its tokens."""
    if not sample.call_ref:
        return None
    return key_of(sample.provider_ref.lower(), sample.call_ref, sample.provenance == "billed", sample.cost_type or "")


def families(twins: Sequence[CallReport]) -> list[list[CallReport]]:
    """The reports in groups that have no bearing on one another."""
    groups, present = _Groups(), {twin.key for twin in twins}
    looks = {twin.look for twin in twins}
    for twin in twins:
        if twin.ref:
            groups.join(twin.key, twin.ref)
        if twin.parent in present:
            groups.join(twin.key, twin.parent)
        if twin.look and not looks.isdisjoint(twin.look.from_elsewhere()):
            groups.join(twin.key, twin.look.key)
    return groups.of(twins)


def calls(family: Sequence[CallReport]) -> list[list[CallReport]]:
    """The distinct calls, each as its reports with the most believable first."""
    groups = _Groups()
    failures: Counter[tuple[str, str]] = Counter()
    inside: defaultdict[str | None, defaultdict[str, list[CallReport]]] = defaultdict(lambda: defaultdict(list))
    family = sorted(family, key=lambda twin: (twin.sample.occurred_at, twin.key))
    for twin in family:
        inside[twin.parent][twin.reporter].append(twin)
        if twin.ref and twin.sample.call_ref:
            groups.join(twin.key, twin.ref)
        elif twin.ref:  # failures in one process and second: each reporter's first is one call, and so on
            groups.join(twin.key, (twin.ref, failures[twin.ref, twin.reporter]))
            failures[twin.ref, twin.reporter] += 1

    totals = set()
    for outer in family:
        # One reporter makes one span for a call, so only one of its spans in here can be the outer one's twin.
        for inner in inside[outer.key].values():
            closest = max(inner, key=lambda twin: _likeness(outer, twin))
            if _adds_up(outer, inner):
                totals.add(outer.key)
            if outer.key in totals or any(_likeness(outer, closest)):
                groups.join(outer.key, closest.key)
    for one, other in _lookalikes(groups.of(family)):
        groups.join(one.key, other.key)
    return [
        sorted(call, key=lambda twin: (twin.key not in totals, _credit(twin)), reverse=True)
        for call in groups.of(family)
    ]


def _lookalikes(in_order: list[list[CallReport]]) -> Iterable[tuple[CallReport, CallReport]]:
    """Pairs of calls that look the same, ended together, and were seen from different vantages."""
    waiting: defaultdict[str, defaultdict[frozenset[ReporterKind], deque[CallReport]]] = defaultdict(
        lambda: defaultdict(deque)
    )
    for call in in_order:
        looks = [(twin, twin.look) for twin in call if twin.look]
        if not looks:
            continue
        twin, vantages = looks[0][0], frozenset(look.kind for _, look in looks)
        queues = waiting[looks[0][1].key]
        for seen_from, queue in queues.items():
            while queue and queue[0].sample.occurred_at < twin.sample.occurred_at - _ENDED_TOGETHER:
                queue.popleft()
            if queue and vantages.isdisjoint(seen_from):
                yield queue.popleft(), twin
                vantages |= seen_from
        queues[vantages].append(twin)


def _likeness(outer: CallReport, inner: CallReport) -> tuple[bool, bool, bool]:
    """The signs that two nested spans are one call, strongest first."""
    ids = outer.sample.call_ref, inner.sample.call_ref
    shorter, longer = sorted((outer.sample.model_ref, inner.sample.model_ref), key=len)
    same_model = shorter in longer or UNKNOWN in (shorter, longer)
    return (
        all(ids) and ids[0] == ids[1],
        any(outer.usage) and outer.usage == inner.usage,
        same_model and not all(ids) and outer.failed == inner.failed,
    )


def _adds_up(outer: CallReport, inner: list[CallReport]) -> bool:
    """Whether the outer span only repeats the total of several calls inside it."""
    used = [twin.usage for twin in inner if any(twin.usage)]
    return len(used) > 1 and outer.usage == tuple(map(sum, zip(*used, strict=True)))


def _credit(twin: CallReport) -> tuple[int, ...]:
    sample = twin.sample
    return (
        any(twin.usage),
        twin.is_billable,
        not sample.unpriced,
        twin.trust,
        bool(sample.cache_creation_1h_tokens),
        bool(sample.cache_read_tokens or sample.cache_creation_5m_tokens),
        sample.output_tokens,
        sample.input_tokens,
        sample.cost_micro_usd,
        len(sample.model_ref),
    )


class _Groups:
    """Disjoint sets."""

    def __init__(self) -> None:
        self._above: dict[Hashable, Hashable] = {}

    def join(self, one: Hashable, other: Hashable) -> None:
        self._above[self._top(one)] = self._top(other)

    def of(self, twins: Iterable[CallReport]) -> list[list[CallReport]]:
        groups = defaultdict(list)
        for twin in twins:
            groups[self._top(twin.key)].append(twin)
        return list(groups.values())

    def _top(self, member: Hashable) -> Hashable:
        while (above := self._above.setdefault(member, member)) != member:
            self._above[member] = self._above[above]
            member = above
        return member
