"""Strands Agents.

- It gives its own name as the provider, so the provider is found from the model's name.
- Input includes the cache. In versions where it does not, the total shows that.
- Only the agent's own span names the agent.
"""

from factbus.features.telemetry.otlp.items import OtlpSpan
from factbus.features.telemetry.otlp.sources.gen_ai import GenAiSpan


class StrandsSpan(GenAiSpan):
    IS_FRAMEWORK = True

    @staticmethod
    def claims(span: OtlpSpan) -> bool:
        return "strands-agents" in (span.attributes.get("gen_ai.system"), span.attributes.get("gen_ai.provider.name"))

    def has_failed(self) -> bool:
        return super().has_failed() or self.attributes.get("gen_ai.tool.status") == "error"
