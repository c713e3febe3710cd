"""The Vercel AI SDK's `ai.*` spans: those of versions 4 to 6, and of the legacy integration in 7.

- A span such as `ai.streamText.doStream` is one model call. The `ai.streamText` around it repeats the usage.
- `functionId` names the agent.
- From version 6, which writes `inputTokenDetails`, input includes the cache and output includes reasoning. Before that
  the counts are the provider's own: Anthropic's and Bedrock's input leaves out the cache, and Google's output leaves
  out thinking. What is missing is in `providerMetadata`.
- The SDK makes up a response id where the provider gives none.

The newer integration follows the `gen_ai` conventions.
"""

from collections.abc import Iterator
from functools import cached_property

from factbus.connectors.pricing import MEDIA
from factbus.features.telemetry.otlp.items import Attributes, OtlpSpan, Value, member, members
from factbus.features.telemetry.otlp.sources.gen_ai import GenAiSpan, SpanRole
from factbus.features.telemetry.otlp.usage import TokenUsage


class VercelAiSpan(GenAiSpan):
    IS_FRAMEWORK = True
    AGENT = (*GenAiSpan.AGENT, "ai.telemetry.functionId")
    PROVIDER = ("ai.model.provider", *GenAiSpan.PROVIDER)
    MODEL = ("ai.response.model", *GenAiSpan.MODEL, "ai.model.id")
    INPUT = ("ai.usage.inputTokens", "ai.usage.promptTokens", "ai.usage.tokens", *GenAiSpan.INPUT)
    OUTPUT = ("ai.usage.outputTokens", "ai.usage.completionTokens", *GenAiSpan.OUTPUT)
    TOTAL = ("ai.usage.totalTokens",)
    REASONING = ("ai.usage.outputTokenDetails.reasoningTokens", "ai.usage.reasoningTokens")
    CACHE_READ = ("ai.usage.inputTokenDetails.cacheReadTokens", "ai.usage.cachedInputTokens")
    CACHE_WRITE = ("ai.usage.inputTokenDetails.cacheWriteTokens",)
    TOOL = ("ai.toolCall.name",)
    TOOL_CALL_ID = ("ai.toolCall.id",)

    @staticmethod
    def claims(span: OtlpSpan) -> bool:
        return "ai.operationId" in span.attributes.own and "gen_ai.operation.name" not in span.attributes.own

    def role(self) -> SpanRole:
        operation = self.attributes.text("ai.operationId") or ""
        if operation == "ai.toolCall":
            return SpanRole.TOOL
        return SpanRole.MODEL if ".do" in operation else SpanRole.AGENT

    def has_failed(self) -> bool:
        return super().has_failed() or self.attributes.get("ai.response.finishReason") == "error"

    def service_tier(self) -> str | None:
        return self._metadata.text("serviceTier") or self._metadata.within("usage").text("service_tier")

    def proposals(self) -> Iterator[tuple[Value, Value]]:
        for call in members(self.attributes.document("ai.response.toolCalls")):
            yield member(call, "toolName"), member(call, "toolCallId")

    @cached_property
    def _metadata(self) -> Attributes:
        """What the provider added, which is kept under the provider's name."""
        by_provider = self.attributes.within("ai.response.providerMetadata").own.values()
        return Attributes(
            {name: it for added in by_provider if isinstance(added, dict) for name, it in added.items()}, {}
        )

    def _reported_id(self) -> str | None:
        id = self.attributes.text("ai.response.id", "gen_ai.response.id")
        return None if id and id.startswith(("aitxt-", "aiobj-")) else id

    def _input_excludes_cache(self) -> bool:
        if any(name.startswith("ai.usage.inputTokenDetails.") for name in self.attributes.own):
            return False
        if (fresh := self._metadata.within("usage").count("input_tokens")) is not None:
            return fresh == self.attributes.count(*self.INPUT)
        provider = self.attributes.text(*self.PROVIDER) or ""
        return "anthropic" in provider or "bedrock" in provider

    def _reported_usage(self) -> TokenUsage:
        usage, added = super()._reported_usage(), self._metadata
        native, google = added.within("usage"), added.within("usageMetadata")
        usage.cache_read = (
            usage.cache_read
            or added.count("cacheReadInputTokens", "cachedPromptTokens")
            or native.count("cache_read_input_tokens", "cacheReadInputTokens")
            or google.count("cachedContentTokenCount")
            or usage.cache_read
        )
        written = added.count("cacheCreationInputTokens") or native.count("cacheWriteInputTokens")
        usage.cache_write = usage.cache_write or written or 0
        usage.add_lifetimes(native.within("cache_creation"))
        if thoughts := google.count("thoughtsTokenCount"):
            usage.output, usage.reasoning = (google.count("candidatesTokenCount") or 0) + thoughts, thoughts
        usage.media |= _google_media(google)
        return usage


def _google_media(usage: Attributes) -> dict[str, int]:
    lists = {
        "input_{}_tokens": "promptTokensDetails",
        "output_{}_tokens": "candidatesTokensDetails",
        "cache_{}_read_tokens": "cacheTokensDetails",
    }
    media: dict[str, int] = {}
    for unit, name in lists.items():
        if entries := [Attributes.of(entry) for entry in members(usage.get(name))]:
            counts = {entry.text("modality"): entry.count("tokenCount") for entry in entries}
            media |= {unit.format(medium): counts.get(medium.upper()) or 0 for medium in MEDIA}
    return media
