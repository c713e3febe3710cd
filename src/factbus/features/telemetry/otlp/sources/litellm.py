"""LiteLLM's `otel` callback, in the library and in the proxy.

- Input includes the cache. The cache, audio and images are counted only in `metadata.usage_object`.
- It states each call's cost, with the user's discounts and margins.
- It may write a call's attributes on the caller's span, so its spans are known by an attribute and not by their scope.
- An answer from its own cache repeats the usage of the first answer, and reached no provider.
- The tool calls that a model asks for have no id.
"""

import re
from collections.abc import Iterator
from decimal import Decimal

from factbus.connectors.pricing import MEDIA
from factbus.features.telemetry.otlp.items import Attributes, OtlpSpan, Value
from factbus.features.telemetry.otlp.sources.gen_ai import GenAiSpan, SpanRole
from factbus.features.telemetry.otlp.usage import TokenUsage

_FUNCTION_NAME = re.compile(r"gen_ai\.completion\.(\d+)\.function_call\.name")
_PYTHON_AS_JSON = {"'": '"', "None": "null", "True": "true", "False": "false"}


class LiteLlmSpan(GenAiSpan):
    DOLLARS = ("gen_ai.cost.total_cost", "litellm.cost.total", *GenAiSpan.DOLLARS)

    @staticmethod
    def claims(span: OtlpSpan) -> bool:
        return span.scope == "litellm" or "litellm.call_id" in span.attributes.own

    def role(self) -> SpanRole:
        if self.span.name == "raw_gen_ai_request" or self.attributes.get("litellm.cache_hit") is True:
            return SpanRole.REPEAT
        # The type is the name of the function that was called, such as `acompletion` or `aembedding`.
        call_type = self.attributes.text("llm.request.type")
        return SpanRole.MODEL if call_type and "mcp" not in call_type else super().role()

    def stated_dollars(self) -> Decimal | None:
        return super().stated_dollars() or self.attributes.within("hidden_params").amount("response_cost") or None

    def proposals(self) -> Iterator[tuple[Value, Value]]:
        yield from list(super().proposals()) or (
            (value, f"{self.span.span_id}-{found[1]}")
            for name, value in self.attributes.own.items()
            if (found := _FUNCTION_NAME.fullmatch(name))
        )

    def _reported_usage(self) -> TokenUsage:
        usage, details = super()._reported_usage(), self._usage_object()
        prompt, completion = details.within("prompt_tokens_details"), details.within("completion_tokens_details")
        usage.cache_read = usage.cache_read or prompt.count("cached_tokens")
        usage.cache_write = usage.cache_write or prompt.count("cache_creation_tokens", "cache_write_tokens") or 0
        usage.reasoning = usage.reasoning or completion.count("reasoning_tokens")
        usage.add_lifetimes(prompt.within("cache_creation_token_details"))
        for side, counts in (("input", prompt), ("output", completion)):
            usage.media |= {f"{side}_{it}_tokens": n for it in MEDIA if (n := counts.count(f"{it}_tokens")) is not None}
        return usage

    def _usage_object(self) -> Attributes:
        """It is written as Python prints a dict."""
        text = str(self.attributes.get("metadata.usage_object"))
        for python, json in _PYTHON_AS_JSON.items():
            text = text.replace(python, json)
        return Attributes({"usage": text}, {}).within("usage")
