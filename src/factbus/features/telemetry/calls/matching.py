"""Which reports are of the same model call. The order of arrival plays no part.

- Reports match by a response id, by one span sitting inside another, or by ending together with equal token counts.
- Each token's reports are matched among themselves first, so that no token can fuse two calls that another reported.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from factbus.connectors.providers import UNKNOWN
from factbus.features.telemetry.calls.reports import ENDED_TOGETHER, CallReport, ReporterKind


class TokenClaim(NamedTuple):
    """One token's reports of one call, the most believable first.

    `measuring` leaves out a span that only repeats the total of several calls inside it.
    """

    reports: list[CallReport]
    measuring: list[CallReport]

    @property
    def best(self) -> CallReport:
        return self.reports[0]


def related_groups(reports: Sequence[CallReport]) -> list[list[CallReport]]:
    """The reports in groups that have no bearing on one another."""
    groups, present = _Groups(), {report.key for report in reports}
    match_keys = {str(report.match_key) for report in reports}
    for report in reports:
        if report.ref:
            groups.join(report.key, report.ref)
        if report.parent in present:
            groups.join(report.key, report.parent)
        if found := report.matching_keys() & match_keys:
            for match_key in (str(report.match_key), *found):
                groups.join(report.key, match_key)
    return groups.of(reports)


def calls(related: Sequence[CallReport]) -> list[list[TokenClaim]]:
    """The distinct calls, each as one claim for each token that reported it."""
    by_token = defaultdict(list)
    for report in related:
        by_token[report.token].append(report)
    if len(by_token) <= 1:
        return [[claim] for claim in _match(related)]
    group_of = {report.key: index for index, group in enumerate(_match(related)) for report in group.reports}
    found: defaultdict[int, list[list[TokenClaim]]] = defaultdict(list)
    claims = [claim for reports in by_token.values() for claim in _match(reports)]
    for claim in sorted(claims, key=lambda claim: (claim.best.sample.occurred_at, claim.best.key)):
        candidates = found[group_of[claim.best.key]]
        if call := next((call for call in candidates if all(_are_one_call(claim, it) for it in call)), None):
            call.append(claim)
        else:
            candidates.append([claim])
    return [call for candidates in found.values() for call in candidates]


def _are_one_call(one: TokenClaim, other: TokenClaim) -> bool:
    """Whether they match with no third token's report as a bridge."""
    if one.best.token == other.best.token:
        return False
    if one.best.sample.call_ref and one.best.ref == other.best.ref:
        return True
    return len(_match([*one.reports, *other.reports])) == 1


def _match(related: Sequence[CallReport]) -> list[TokenClaim]:
    """The distinct calls that these reports tell of, if all of them are honest."""
    groups = _Groups()
    failures: Counter[tuple[str, str]] = Counter()
    inside: defaultdict[str | None, defaultdict[str, list[CallReport]]] = defaultdict(lambda: defaultdict(list))
    related = sorted(related, key=lambda report: (report.sample.occurred_at, report.key))
    for report in related:
        inside[report.parent][report.reporter].append(report)
        if report.ref and report.sample.call_ref:
            groups.join(report.key, report.ref)
        elif report.ref:  # failures in one process and second: each reporter's first is one call, and so on
            groups.join(report.key, (report.ref, failures[report.ref, report.reporter]))
            failures[report.ref, report.reporter] += 1

    totals = set()
    for outer in related:
        # One reporter makes one span for a call, so only one of its spans in here can match the outer one.
        for inner in inside[outer.key].values():
            closest = max(inner, key=lambda report: _likeness(outer, report))
            if _adds_up(outer, inner):
                totals.add(outer.key)
            if outer.key in totals or any(_likeness(outer, closest)):
                groups.join(outer.key, closest.key)
    for one, other in _lookalikes(groups.of(related)):
        groups.join(one.key, other.key)
    claims = []
    for call in groups.of(related):
        call.sort(key=lambda report: (report.key not in totals, credibility(report)), reverse=True)
        claims.append(TokenClaim(call, [report for report in call if report.key not in totals] or call))
    return claims


def _lookalikes(in_order: list[list[CallReport]]) -> Iterable[tuple[CallReport, CallReport]]:
    """Pairs of calls that look the same, ended together, and come from different kinds of reporter."""
    waiting: defaultdict[str, defaultdict[frozenset[ReporterKind], deque[CallReport]]] = defaultdict(
        lambda: defaultdict(deque)
    )
    for call in in_order:
        match_keys = [(report, report.match_key) for report in call if report.match_key]
        if not match_keys:
            continue
        report, kinds = match_keys[0][0], frozenset(match_key.kind for _, match_key in match_keys)
        queues = waiting[match_keys[0][1].key]
        for their_kinds, queue in queues.items():
            while queue and queue[0].sample.occurred_at < report.sample.occurred_at - ENDED_TOGETHER:
                queue.popleft()
            if queue and kinds.isdisjoint(their_kinds):
                yield queue.popleft(), report
                kinds |= their_kinds
        queues[kinds].append(report)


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
    used = [report.usage for report in inner if any(report.usage)]
    return len(used) > 1 and outer.usage == tuple(map(sum, zip(*used, strict=True)))


def credibility(report: CallReport) -> tuple[int, ...]:
    """Sorts higher for the report whose numbers are more believable."""
    sample = report.sample
    return (
        any(report.usage),
        report.is_billable,
        not sample.unpriced,
        report.trust,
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

    def of(self, reports: Iterable[CallReport]) -> list[list[CallReport]]:
        groups = defaultdict(list)
        for report in reports:
            groups[self._top(report.key)].append(report)
        return list(groups.values())

    def _top(self, member: Hashable) -> Hashable:
        while (above := self._above.setdefault(member, member)) != member:
            self._above[member] = self._above[above]
            member = above
        return member
