"""The libraries whose spans depart from the `gen_ai` conventions. The first that claims a span reads it."""

from factbus.features.telemetry.otlp.items import Span
from factbus.features.telemetry.otlp.sources.bedrock import BedrockSpan
from factbus.features.telemetry.otlp.sources.gen_ai import GenAiSpan
from factbus.features.telemetry.otlp.sources.google_adk import GoogleAdkSpan
from factbus.features.telemetry.otlp.sources.litellm import LiteLlmSpan
from factbus.features.telemetry.otlp.sources.openinference import LangChainSpan, OpenAiAgentsSpan, OpenInferenceSpan
from factbus.features.telemetry.otlp.sources.strands import StrandsSpan
from factbus.features.telemetry.otlp.sources.vercel_ai import VercelAiSpan

_LIBRARIES = (
    LiteLlmSpan,
    VercelAiSpan,
    StrandsSpan,
    GoogleAdkSpan,
    BedrockSpan,
    LangChainSpan,
    OpenAiAgentsSpan,
    OpenInferenceSpan,
    GenAiSpan,
)


def read_span(span: Span) -> GenAiSpan:
    return next(library for library in _LIBRARIES if library.claims(span))(span)
