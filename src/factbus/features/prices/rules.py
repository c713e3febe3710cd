"""Which of a tenant's prices applies to a cost sample, and what the sample then costs.

- A tenant's price replaces a list price or an unknown one. It never replaces a stated cost or a bill.
- Of the prices that match and have begun, the most specific model wins, then provider, then the latest `since`.
- Rates are for text. A sample with audio or image tokens takes a discount, but no rates.
"""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, time
from decimal import ROUND_HALF_UP, Decimal
from fnmatch import translate
from functools import lru_cache

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from factbus.errors import InvalidError
from factbus.events.canonical import MAX_INTEGER
from factbus.events.payloads import CostSample
from factbus.features.prices.api import RATES, TenantPrice


def check_prices(prices: Sequence[TenantPrice], places: Sequence[str]) -> None:
    """Refuse a price that is incomplete or repeated. `places` is what an error calls each, such as its line."""
    seen: dict[tuple[str, str, datetime], str] = {}
    for price, place in zip(prices, places, strict=True):
        if price.discount_percent is not None and any(getattr(price, rate) is not None for rate in RATES):
            raise InvalidError(f"{place} has both rates and discount_percent.", field=place, hint="Keep one of them.")
        if price.discount_percent is None and None in (price.input_usd, price.output_usd):
            raise InvalidError(
                f"{place} needs input_usd and output_usd, or discount_percent.",
                field=place,
                hint="Write 0 for tokens that are free.",
            )
        first = seen.setdefault((price.provider.lower(), price.model.lower(), _start(price, place)), place)
        if first != place:
            raise InvalidError(
                f"{place} repeats the provider, model and since of {first}.",
                field=place,
                hint="Remove one, or give the newer its own since.",
            )


class _PriceRule(Struct):
    provider: re.Pattern[str]
    model: re.Pattern[str]
    start: datetime
    price: TenantPrice


class PriceList:
    def __init__(self, prices: Sequence[TenantPrice]) -> None:
        in_order = sorted(prices, key=lambda it: (_specificity(it.model), _specificity(it.provider), _start(it)))
        self._rules = [_PriceRule(_glob(it.provider), _glob(it.model), _start(it), it) for it in reversed(in_order)]
        self._encoded = msgspec.json.encode(prices)

    def __reduce__(self) -> tuple[object, ...]:
        """A worker is sent the list with each request, and compiles its patterns only the first time."""
        return _decoded_list, (self._encoded,)

    def __len__(self) -> int:
        return len(self._rules)

    def apply(self, sample: CostSample) -> CostSample:
        """The sample at the tenant's price, or back at its list price if the tenant has none for it."""
        if sample.provenance == "billed" or sample.cost_type:
            return sample
        if sample.price_source == "tenant":
            sample = _at_list_price(sample)
        if not (self._rules and (sample.unpriced or sample.price_source == "list")):
            return sample
        costs = (_cost(rule.price, sample) for rule in self._rules if _matches(rule, sample))
        if (cost := next((cost for cost in costs if cost is not None), None)) is None:
            return sample
        return replace(
            sample,
            cost_micro_usd=min(int(cost.to_integral_value(ROUND_HALF_UP)), MAX_INTEGER),
            unpriced=None,
            price_source="tenant",
            list_cost_micro_usd=None if sample.unpriced else sample.cost_micro_usd,
        )


def _at_list_price(sample: CostSample) -> CostSample:
    if (cost := sample.list_cost_micro_usd) is None:
        return replace(sample, cost_micro_usd=0, unpriced=True, price_source=None)
    return replace(sample, cost_micro_usd=cost, price_source="list", list_cost_micro_usd=None)


def _matches(rule: _PriceRule, sample: CostSample) -> bool:
    named = rule.model.match(sample.model_ref) and rule.provider.match(sample.provider_ref)
    return bool(named) and rule.start <= sample.occurred_at


def _cost(price: TenantPrice, sample: CostSample) -> Decimal | None:
    """In micro-dollars, or None if this price cannot price the sample in full."""
    if price.discount_percent is not None:
        return None if sample.unpriced else sample.cost_micro_usd * (1 - Decimal(str(price.discount_percent)) / 100)
    media = sample.audio_input_tokens, sample.audio_output_tokens, sample.image_input_tokens, sample.image_output_tokens
    if any(media) or (sample.unpriced and not (sample.input_tokens or sample.output_tokens)):
        return None
    read = sample.cache_read_tokens or 0
    written = (sample.cache_creation_5m_tokens or 0) + (sample.cache_creation_1h_tokens or 0)
    tokens = max(sample.input_tokens - read - written, 0), sample.output_tokens, read, written
    rates = (price.input_usd if (rate := getattr(price, name)) is None else rate for name in RATES)
    return sum((count * Decimal(str(rate)) for count, rate in zip(tokens, rates, strict=True)), Decimal(0))


def _start(price: TenantPrice, place: str = "A price") -> datetime:
    if not price.since:
        return datetime.min.replace(tzinfo=UTC)
    try:
        if len(price.since) == len("2026-08-23"):
            return datetime.combine(date.fromisoformat(price.since), time(), UTC)
        if (moment := datetime.fromisoformat(price.since)).tzinfo:
            return moment.astimezone(UTC)
    except (ValueError, OverflowError):
        pass
    raise InvalidError(
        f"{place} has a since that is not a day with the year first, or a time with a zone.",
        field=place,
        hint="Write, say, 2026-08-23 or 2026-08-23T10:00:00Z.",
    )


@lru_cache(maxsize=32)
def _decoded_list(encoded: bytes) -> PriceList:
    return PriceList(msgspec.json.decode(encoded, type=list[TenantPrice]))


def _glob(text: str) -> re.Pattern[str]:
    return re.compile(translate(text), re.IGNORECASE)


def _specificity(glob: str) -> tuple[bool, int]:
    literal = re.sub(r"[*?]|\[.+?\]", "", glob)
    return literal == glob, len(literal)
