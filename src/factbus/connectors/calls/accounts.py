"""Claude Code reports its spend twice: call by call in its logs, and as running totals in its metrics.

The calls are always entered. Whatever the metrics have counted beyond them is entered as a remainder, which is taken
back as the missing calls turn up. So either signal alone gives the total, both give it once, and a loss shows.
"""

from collections import Counter, defaultdict

from msgspec import Struct, field
from msgspec.structs import replace

from factbus.connectors.calls.corrections import CostCorrections, CostEntry
from factbus.connectors.calls.reports import CallReport, key_of
from factbus.connectors.calls.tables import MEMORY_OF_TOTALS, Tallies
from factbus.events.payloads import CostSample

REMAINDER_LABEL = {"counted_from": "metrics"}
MAX_OPEN_REMAINDERS = 500

# The token amounts are named as the metric's `type` attribute names them.
TOKEN_KINDS = ("input", "output", "cacheRead", "cacheCreation")
NANO_USD = "nano_usd"

Amounts = dict[str, int]


class Account(Struct):
    """One session's use of one model. `entered` is the sum of its remainders, of which `open` are the latest."""

    calls: int = 0
    logged: Amounts = field(default_factory=dict)
    metered: Amounts = field(default_factory=dict)
    entered: Amounts = field(default_factory=dict)
    open: list[tuple[str, Amounts]] = field(default_factory=list)
    changes: int = 0

    def gap(self) -> Counter[str]:
        gap = Counter(self.metered) - Counter(self.logged)
        gap[NANO_USD] = (gap[NANO_USD] + 500) // 1000 * 1000
        # Each logged call was rounded to a micro-dollar, and the metrics were not.
        return Counter() if +gap <= Counter({NANO_USD: 1000 * self.calls}) else +gap


class Accounts:
    """Gathers one transaction's changes, and then balances each account that they touch."""

    def __init__(self, corrections: CostCorrections, *, by: str | None) -> None:
        self._corrections = corrections
        self._by = by
        self._changes: defaultdict[str, Account] = defaultdict(Account)
        self._latest: dict[str, CostEntry] = {}

    def count(self, call: list[CallReport], sign: int) -> None:
        amounts = _amounts(call[0].sample)
        for key in {key for twin in call for key in twin.accounts}:
            change = self._changes[key]
            change.calls += sign
            change.logged = _sum(change.logged, {kind: sign * amount for kind, amount in amounts.items()})

    def meter(self, key: str, kind: str, amount: int, like: CostEntry) -> None:
        """`like` is an empty sample that says who, when and which model."""
        self._changes[key].metered = _sum(self._changes[key].metered, {kind: amount})
        self._latest[key] = like

    def balance(self) -> None:
        accounts = Tallies(self._corrections.tx, self._corrections.tenant, Account, self._changes)
        for key, change in self._changes.items():
            account = accounts.setdefault(key, Account())
            account.calls += change.calls
            account.logged = _sum(account.logged, change.logged)
            account.metered = _sum(account.metered, change.metered)
            if (gap := account.gap()) != Counter(account.entered):
                self._close(key, account, gap)
        accounts.save(memory=MEMORY_OF_TOTALS)

    def _close(self, key: str, account: Account, gap: Counter[str]) -> None:
        like, entered = self._latest.get(key), Counter(account.entered)
        # A remainder that was entered before its cost arrived is replaced too, or it would stay unpriced.
        while account.open and (not entered <= gap or NANO_USD not in account.open[-1][1]):
            id, amounts = account.open.pop()
            if entry := self._corrections.look_up([id]).get(id):
                self._corrections.reverse(entry, by=self._by)
                entered -= Counter(amounts)
                like = like or entry
        if like and (rest := gap - entered):
            account.changes += 1
            sample = _remainder(like.sample, rest)
            id = self._corrections.enter(sample, like=like, key=key_of(key, like.id, account.changes), by=self._by)
            account.open = [*account.open, (id, dict(rest))][-MAX_OPEN_REMAINDERS:]
            entered += rest
        account.entered = dict(entered)


def _amounts(sample: CostSample) -> Amounts:
    read = sample.cache_read_tokens or 0
    written = (sample.cache_creation_5m_tokens or 0) + (sample.cache_creation_1h_tokens or 0)
    tokens = sample.input_tokens - read - written, sample.output_tokens, read, written
    return dict(zip(TOKEN_KINDS, tokens, strict=True)) | {NANO_USD: 1000 * sample.cost_micro_usd}


def _remainder(like: CostSample, amounts: Counter[str]) -> CostSample:
    fresh, output, read, written = (amounts[kind] for kind in TOKEN_KINDS)
    return replace(
        like,
        input_tokens=fresh + read + written,
        output_tokens=output,
        cache_read_tokens=read,
        cache_creation_5m_tokens=written,
        cost_micro_usd=amounts[NANO_USD] // 1000,
        unpriced=not amounts[NANO_USD] or None,
        labels=(like.labels or {}) | REMAINDER_LABEL,
    )


def _sum(one: Amounts, other: Amounts) -> Amounts:
    return {kind: one.get(kind, 0) + other.get(kind, 0) for kind in one | other}
