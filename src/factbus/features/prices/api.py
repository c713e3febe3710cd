"""The operations on a tenant's price list."""

from typing import Annotated

from msgspec import Meta, Struct

from factbus.api.bodies import Body, shaped
from factbus.api.operation import Operation
from factbus.events.payloads.fields import Time

MAX_PRICES = 2000
RATES = ("input_usd", "output_usd", "cache_read_usd", "cache_write_usd")

_WORD = r"[^\s\x00-\x1f\x7f\u200b-\u200f\ufeff]+"
NameGlob = Annotated[
    str, shaped(rf"{_WORD}(?: {_WORD})*", "a name or glob with no invisible character or unusual space", max_length=200)
]
Rate = Annotated[float, Meta(ge=0, le=10**6, description="US dollars for a million tokens.")]


class TenantPrice(Body, frozen=True, kw_only=True, omit_defaults=True):
    """Either rates, or a discount on the list price."""

    provider: NameGlob
    model: NameGlob
    since: Annotated[str, Meta(description="From this UTC day or zoned time.")] | None = None
    input_usd: Rate | None = None
    output_usd: Rate | None = None
    cache_read_usd: Rate | None = None
    cache_write_usd: Rate | None = None
    discount_percent: Annotated[float, Meta(ge=0, le=100)] | None = None


class TenantPrices(Body, frozen=True, kw_only=True):
    prices: Annotated[list[TenantPrice], Meta(max_length=MAX_PRICES)]


class RepricePeriod(Body, frozen=True, kw_only=True):
    since: Time
    until: Time | None = None
    dry_run: bool = False


class RepriceResult(Struct):
    """The samples whose cost changed, and their sums. `unreadable` ones have expired or been erased."""

    repriced: int = 0
    before_micro_usd: int = 0
    after_micro_usd: int = 0
    unreadable: int = 0


_PRICES = "/v1/m/finops/prices"

GET = Operation("GET", _PRICES, None, TenantPrices, permission="finops:spend:read")
REPLACE = Operation("PUT", _PRICES, TenantPrices, TenantPrices, permission="finops:budget:write")
# Telemetry carries this out, since it keeps track of which samples have been replaced.
REPRICE = Operation("POST", f"{_PRICES}/reprice", RepricePeriod, RepriceResult, permission="finops:budget:write")
