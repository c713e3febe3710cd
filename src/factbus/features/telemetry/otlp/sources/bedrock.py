"""OpenTelemetry's instrumentation of botocore, and OpenLLMetry's of Bedrock.

Both pass on Bedrock's own counts, in which input leaves out what was read from the cache or written to it.
"""

from factbus.features.telemetry.otlp.items import OtlpSpan
from factbus.features.telemetry.otlp.sources.gen_ai import GenAiSpan

_SCOPES = ("opentelemetry.instrumentation.botocore", "opentelemetry.instrumentation.bedrock")


class BedrockSpan(GenAiSpan):
    @staticmethod
    def claims(span: OtlpSpan) -> bool:
        return span.scope.startswith(_SCOPES)

    def provider(self) -> str:
        return "aws"

    def _input_excludes_cache(self) -> bool:
        return True
