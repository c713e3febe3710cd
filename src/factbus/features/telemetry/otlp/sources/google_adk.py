"""Google's Agent Development Kit.

- Input includes the cache, and output includes thinking. There is no response id.
- Under its first schema, a `call_llm` span surrounds each model call and gives the kit's own name as the provider.
- In version 1, output leaves out thinking, which `call_llm` counts apart. The cache is counted only in its copy of
  the response.
- Tools that ran in parallel each have a span, and one more span stands for all of them.
"""

from factbus.features.telemetry.otlp.items import OtlpSpan
from factbus.features.telemetry.otlp.sources.gen_ai import GenAiSpan, SpanRole
from factbus.features.telemetry.otlp.usage import TokenUsage

_KIT = "gcp.vertex.agent"


class GoogleAdkSpan(GenAiSpan):
    IS_FRAMEWORK = True

    @staticmethod
    def claims(span: OtlpSpan) -> bool:
        return span.scope == _KIT

    def role(self) -> SpanRole:
        return SpanRole.REPEAT if self.span.name == "execute_tool (merged)" else super().role()

    def _reported_usage(self) -> TokenUsage:
        usage = super()._reported_usage()
        if usage.reasoning is None and (
            thinking := self.attributes.count("gen_ai.usage.experimental.reasoning_tokens")
        ):
            usage.output, usage.reasoning = usage.output + thinking, thinking
        if usage.cache_read is None:
            response = self.attributes.within(f"{_KIT}.llm_response", "usage_metadata")
            usage.cache_read = response.count("cached_content_token_count")
        return usage
