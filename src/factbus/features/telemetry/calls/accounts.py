"""Claude Code and Gemini CLI report usage twice: call by call in their logs, and as running totals in their metrics.

The calls are always recorded. Whatever the metrics have counted beyond them is recorded as a remainder, which is
reversed as the missing calls arrive. So either signal alone gives the total, both give it once, and a loss shows.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from factbus.events.admission import built_in
from factbus.events.payloads import CostSample, GapReported
from factbus.features.telemetry.calls.matching import TokenClaim, credibility
from factbus.features.telemetry.calls.reports import key_of
from factbus.features.telemetry.calls.samples import CostCorrections, CostEntry, read_entries
from factbus.features.telemetry.calls.tables import TOTALS_KEPT_FOR, ReportingTokens, RunningTotals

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
    owner: str | None = None
    missing_tokens: int = 0

    def gap(self) -> Counter[str]:
        gap = Counter(self.metered) - Counter(self.logged)
        gap[NANO_USD] = (gap[NANO_USD] + 500) // 1000 * 1000
        # Each logged call was rounded to a micro-dollar, and the metrics were not.
        return Counter() if +gap <= Counter({NANO_USD: 1000 * self.calls}) else +gap


class MeteredRise(NamedTuple):
    """An increase of one of an account's amounts. `like` is an empty sample that says who, when and which model."""

    account: str
    kind: str
    amount: int
    like: CostEntry


class Accounts:
    """Gathers one transaction's changes, and then balances each account that they touch."""

    def __init__(self, corrections: CostCorrections, tokens: ReportingTokens, *, by: str | None) -> None:
        self._corrections = corrections
        self._tokens = tokens
        self._by = by
        self._changes: defaultdict[tuple[str, str], Account] = defaultdict(Account)  # by account and owner

    def count(self, call: list[TokenClaim], sign: int) -> None:
        """Count the call once for each owner who logged it."""
        logged = {
            (key, self._owner(report.token)): claim.best.sample
            for claim in sorted(call, key=lambda claim: credibility(claim.best))
            for report in claim.reports
            for key in report.accounts
        }
        for account, sample in logged.items():
            change = self._changes[account]
            change.calls += sign
            change.logged = _sum(change.logged, {kind: sign * amount for kind, amount in _amounts(sample).items()})

    def balance(self, rises: Iterable[MeteredRise]) -> None:
        latest = {}
        for rise in rises:
            change = self._changes[rise.account, self._owner(self._by or "")]
            change.metered = _sum(change.metered, {rise.kind: rise.amount})
            latest[rise.account, self._owner(self._by or "")] = rise.like
        keys = [it for key, owner in self._changes for it in (key, key_of(key, owner))]
        accounts = RunningTotals(self._corrections.tx, self._corrections.tenant, Account, keys)
        for (shared_key, owner), change in self._changes.items():
            # A session's id is no secret, and calls that a stranger logged under it must not cancel its remainders.
            is_ours = accounts.setdefault(shared_key, Account()).owner in (None, owner)
            key = shared_key if is_ours else key_of(shared_key, owner)
            account = accounts.setdefault(key, Account())
            account.owner = owner
            account.calls += change.calls
            account.logged = _sum(account.logged, change.logged)
            account.metered = _sum(account.metered, change.metered)
            if (gap := account.gap()) != Counter(account.entered):
                self._record_remainder(key, account, gap, latest.get((shared_key, owner)))
        accounts.save(memory=TOTALS_KEPT_FOR)

    def _owner(self, token_id: str) -> str:
        """Tokens share an account if they have the same user or, with no user, the same agent and role."""
        token = self._tokens[token_id]
        return key_of(self._corrections.tenant.key, token.user or (token.agent, token.role))

    def _record_remainder(self, key: str, account: Account, gap: Counter[str], like: CostEntry | None) -> None:
        entered = Counter(account.entered)
        # A remainder that was entered before its cost arrived is replaced too, or it would stay unpriced.
        while account.open and (not entered <= gap or NANO_USD not in account.open[-1][1]):
            id, amounts = account.open.pop()
            id = self._corrections.successors([id])[id] or ""
            if entry := read_entries(self._corrections.tx, self._corrections.tenant, [id]).get(id):
                self._corrections.reverse(entry, by=self._by)
                entered -= Counter(amounts)
                like = like or entry
        if like and (rest := gap - entered):
            account.changes += 1
            sample = self._corrections.prices.apply(_remainder(like.sample, rest))
            id = self._corrections.record(sample, like=like, key=key_of(key, like.id, account.changes), by=self._by)
            account.open = [*account.open, (id, dict(rest))][-MAX_OPEN_REMAINDERS:]
            entered += rest
        account.entered = dict(entered)
        if like and like.context.execution_id:
            self._report_gap(key, account, like, sum(gap[kind] for kind in TOKEN_KINDS))

    def _report_gap(self, key: str, account: Account, like: CostEntry, tokens: int) -> None:
        """Tell the run how many tokens its logged calls do not account for, whenever that changes."""
        if tokens != account.missing_tokens:
            account.missing_tokens, account.changes = tokens, account.changes + 1
            gap = GapReported(reason_code="model_calls_lost", subject=like.sample.model_ref, missing_tokens=tokens)
            id, time = f"otel:gap:{key_of(key, like.id, account.changes)}", like.sample.occurred_at
            self._corrections.add(
                built_in(
                    "gap.reported",
                    gap,
                    source=like.source,
                    now=time,
                    id=id,
                    submitted_by=self._by,
                    context=like.context,
                )
            )


def _amounts(sample: CostSample) -> Amounts:
    read = sample.cache_read_tokens or 0
    written = (sample.cache_creation_5m_tokens or 0) + (sample.cache_creation_1h_tokens or 0)
    tokens = sample.input_tokens - read - written, sample.output_tokens, read, written
    # The metrics know nothing of the tenant's prices.
    cost = (sample.list_cost_micro_usd or 0) if sample.price_source == "tenant" else sample.cost_micro_usd
    return dict(zip(TOKEN_KINDS, tokens, strict=True)) | {NANO_USD: 1000 * cost}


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
        price_source="list" if amounts[NANO_USD] else None,
        list_cost_micro_usd=None,
        labels=(like.labels or {}) | REMAINDER_LABEL,
    )


def _sum(one: Amounts, other: Amounts) -> Amounts:
    return {kind: one.get(kind, 0) + other.get(kind, 0) for kind in one | other}
