"""List prices for model calls, from the table that ships inside genai-prices. Nothing is fetched.

A call is priced in full or not at all. It is `unpriced` if:

- the table lacks its model, or has no rate for its tokens;
- it ran in a tier, such as `batch`, for which the table has no rates;
- it has audio, or produced images or video, and the table has only a rate for text;
- its model has a rate of its own for such output, and the report does not say how much of the output that was.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import ROUND_HALF_UP, Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from factbus.connectors.providers import UNKNOWN, provider_name, provider_of_model
from factbus.events.payloads import CostSample

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice, Provider, TieredPrices

MEDIA = ("audio", "image", "video")

_MEDIA_OUTPUT = [(f"output_{medium}_tokens", f"output_{medium}_mtok") for medium in MEDIA]
_ORDINARY_TIERS = {"auto", "default", "standard", "standard_only", "on_demand", "normal", "unspecified"}
# These produce nothing else, so the table's plain output rate is the one for their audio or images.
_MEDIA_ONLY_MODELS = ("tts", "gpt-image-1")


class _Price(NamedTuple):
    dollars: Decimal
    rates: "ModelPrice"
    model: "ModelInfo"
    provider: "Provider"


def priced(sample: CostSample, media: Mapping[str, int] | None = None) -> CostSample:
    """The sample at the list price of its day, or marked `unpriced`.

    `media` adds counts for which a sample has no field, by the table's names, such as `cache_audio_read_tokens`.
    """
    media = {**_media_of(sample), **(media or {})}
    price = _list_price(sample, media) if sample.input_tokens or sample.output_tokens else None
    if price is None or not _is_complete(price, sample, media):
        return replace(sample, cost_micro_usd=0, unpriced=True, price_source=None)
    return replace(sample, cost_micro_usd=micro_usd(price.dollars), unpriced=None, price_source="list")


def micro_usd(dollars: Decimal) -> int:
    return int((dollars * 10**6).to_integral_value(ROUND_HALF_UP))


def _media_of(sample: CostSample) -> dict[str, int]:
    counts = {
        "input_audio_tokens": sample.audio_input_tokens,
        "output_audio_tokens": sample.audio_output_tokens,
        "input_image_tokens": sample.image_input_tokens,
        "output_image_tokens": sample.image_output_tokens,
    }
    return {unit: tokens for unit, tokens in counts.items() if tokens is not None}


def _list_price(sample: CostSample, media: Mapping[str, int]) -> _Price | None:
    if (listed := _find_model(sample.provider_ref, sample.model_ref)) is None:
        return None
    (provider, model), counts, terms = listed, _text_counts(sample), _special_terms(sample)
    rates = model.get_prices(sample.occurred_at)
    if terms or any(media.values()) or (dollars := _text_price(counts, vars(rates))) is None:
        return _library_price(sample, {**counts, **media}, provider, model)
    return _Price(dollars, rates, model, provider)


def _text_counts(sample: CostSample) -> dict[str, int]:
    for_an_hour = sample.cache_creation_1h_tokens or 0
    return {
        "input_tokens": sample.input_tokens,
        "output_tokens": sample.output_tokens,
        "cache_read_tokens": sample.cache_read_tokens or 0,
        "cache_write_tokens": (sample.cache_creation_5m_tokens or 0) + for_an_hour,
        "cache_write_1h_tokens": for_an_hour,
    }


def _library_price(
    sample: CostSample, counts: Mapping[str, int], provider: "Provider", model: "ModelInfo"
) -> _Price | None:
    from genai_prices import Usage

    try:
        price = model.calc_price(
            Usage(**counts), provider, genai_request_timestamp=sample.occurred_at, price_context=_special_terms(sample)
        )
    except ValueError:  # The counts contradict each other.
        return None
    return _Price(price.total_price, price.model_price, model, provider)


def _text_price(counts: Mapping[str, int], rates: Mapping[str, Any]) -> Decimal | None:
    """What genai-prices gives for text, without the checks of its own table that it repeats for every call.

    None leaves the call to it.
    """
    input, output, read, written, for_an_hour = counts.values()
    by_kind = input - read - written, read, written - for_an_hour, for_an_hour, output
    if min(by_kind) < 0 or rates.get("requests_kcount") or not (input_rate := rates.get("input_mtok")):
        return None
    write_rate = _either(rates.get("cache_write_mtok"), input_rate)
    by_rate = (
        input_rate,
        _either(rates.get("cache_read_mtok"), input_rate),
        write_rate,
        _either(rates.get("cache_write_1h_mtok"), write_rate),
        rates.get("output_mtok"),
    )
    total = sum(
        tokens * _at_size(rate, input) for tokens, rate in zip(by_kind, by_rate, strict=True) if tokens and rate
    )
    return Decimal(total) / 10**6


def _either(rate: Any, otherwise: Any) -> Any:
    return otherwise if rate is None else rate


def _at_size(rate: "Decimal | TieredPrices", input_tokens: int) -> Decimal:
    """Some models charge more for every token of a long prompt."""
    if isinstance(rate, Decimal):
        return rate
    return next((tier.price for tier in reversed(rate.tiers) if input_tokens > tier.start), rate.base)


@lru_cache(maxsize=1024)
def _find_model(provider: str, model: str) -> "tuple[Provider, ModelInfo] | None":
    from genai_prices import Usage, calc_price  # loading the table takes longer than most commands do

    for provider_id, name in _listings(provider_name(provider), model):
        with suppress(LookupError, ValueError):
            found = calc_price(Usage(), name, provider_id=provider_id)
            return found.provider, found.model
    return None


def _listings(provider: str, model: str) -> Iterator[tuple[str, str]]:
    """Where to look in the table, in order. A model's name may have a prefix, such as `openai/` or `models/`."""
    names = dict.fromkeys((model, model.partition("/")[2] or model, model.rpartition("/")[2]))
    if provider == "anthropic" and "anthropic." in model:
        yield from (("aws", name) for name in names)
    yield from ((provider, name) for name in names)
    # OpenAI's client is used to call many others, and its instrumentation says "openai" for all of them.
    if provider in ("openai", UNKNOWN):
        yield from ((provider_of_model(model), name) for name in names)


def _special_terms(sample: CostSample) -> dict[str, str]:
    """The tier and the speed, unless they are the ordinary ones, as the table names them."""
    if not (sample.service_tier or sample.speed):
        return {}
    tier, speed = (sample.service_tier or "").lower(), (sample.speed or "").lower()
    terms = {"processing" if tier == "batch" else "service_tier": tier, "speed": speed}
    return {name: value for name, value in terms.items() if value and value not in _ORDINARY_TIERS}


def _is_complete(price: _Price, sample: CostSample, media: Mapping[str, int]) -> bool:
    """genai-prices falls back on the ordinary rate for text, or on zero, where it has no better one."""
    rates = {name for name, rate in vars(price.rates).items() if rate is not None}
    if rates and rates.isdisjoint(("input_mtok", "output_mtok")):  # it is sold by the hour or the page
        return False
    if _special_terms(sample) and price.rates == price.model.get_prices(sample.occurred_at):
        return False
    # Google lists a rate for audio input only where it differs from that for text.
    if media.get("input_audio_tokens") and "input_audio_mtok" not in rates and price.provider.id != "google":
        return False
    for unit, rate in _MEDIA_OUTPUT:
        produced, has_rate = media.get(unit), rate in rates
        if has_rate and produced is None and sample.output_tokens:
            return False
        if produced and not has_rate and not any(name in price.model.id for name in _MEDIA_ONLY_MODELS):
            return False
    return True
