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
from typing import TYPE_CHECKING

from msgspec.structs import replace

from factbus.connectors.providers import UNKNOWN, provider_name, provider_of_model
from factbus.events.payloads import CostSample

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

MEDIA = ("audio", "image", "video")

_ORDINARY_TIERS = {"auto", "default", "standard", "standard_only", "on_demand", "normal", "unspecified"}
# These produce nothing else, so the table's plain output rate is the one for their audio or images.
_MEDIA_ONLY_MODELS = ("tts", "gpt-image-1")


def priced(sample: CostSample, media: Mapping[str, int] | None = None) -> CostSample:
    """The sample at the list price of its day, or marked `unpriced`.

    `media` adds counts for which a sample has no field, by the table's names, such as `cache_audio_read_tokens`.
    """
    media = {**_media_of(sample), **(media or {})}
    price = _list_price(sample, media) if sample.input_tokens or sample.output_tokens else None
    if price is None or not _is_complete(price, sample, media):
        return replace(sample, cost_micro_usd=0, unpriced=True, price_source=None)
    return replace(sample, cost_micro_usd=micro_usd(price.total_price), unpriced=None, price_source="list")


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


def _list_price(sample: CostSample, media: Mapping[str, int]) -> "PriceCalculation | None":
    from genai_prices import Usage, calc_price  # loading the table takes longer than most commands do

    for_an_hour = sample.cache_creation_1h_tokens or 0
    for provider, model in _listings(provider_name(sample.provider_ref), sample.model_ref):
        with suppress(LookupError, ValueError):
            usage = Usage(
                input_tokens=sample.input_tokens,
                output_tokens=sample.output_tokens,
                cache_read_tokens=sample.cache_read_tokens or 0,
                cache_write_tokens=(sample.cache_creation_5m_tokens or 0) + for_an_hour,
                cache_write_1h_tokens=for_an_hour,
                **media,
            )
            return calc_price(
                usage,
                model,
                provider_id=provider,
                genai_request_timestamp=sample.occurred_at,
                price_context=_special_terms(sample),
            )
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
    tier, speed = (sample.service_tier or "").lower(), (sample.speed or "").lower()
    terms = {"processing" if tier == "batch" else "service_tier": tier, "speed": speed}
    return {name: value for name, value in terms.items() if value and value not in _ORDINARY_TIERS}


def _is_complete(price: "PriceCalculation", sample: CostSample, media: Mapping[str, int]) -> bool:
    """genai-prices falls back on the ordinary rate for text, or on zero, where it has no better one."""
    rates = {name for name, rate in vars(price.model_price).items() if rate is not None}
    if rates and rates.isdisjoint(("input_mtok", "output_mtok")):  # it is sold by the hour or the page
        return False
    if _special_terms(sample) and price.model_price == price.model.get_prices(sample.occurred_at):
        return False
    # Google lists a rate for audio input only where it differs from that for text.
    if media.get("input_audio_tokens") and "input_audio_mtok" not in rates and price.provider.id != "google":
        return False
    for medium in MEDIA:
        produced, has_rate = media.get(f"output_{medium}_tokens"), f"output_{medium}_mtok" in rates
        if has_rate and produced is None and sample.output_tokens:
            return False
        if produced and not has_rate and not any(name in price.model.id for name in _MEDIA_ONLY_MODELS):
            return False
    return True
