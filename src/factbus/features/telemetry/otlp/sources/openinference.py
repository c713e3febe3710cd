"""OpenInference's instrumentations, with what is particular to those of LangChain and the OpenAI Agents SDK.

- Input includes the cache, and output includes reasoning.
- The response id, the tier and the cache's lifetime have no attributes. They are in the response, which is recorded
  whole unless outputs are hidden.
"""

from collections.abc import Iterator
from functools import cached_property

from factbus.connectors.providers import UNKNOWN, provider_of_model
from factbus.features.telemetry.otlp.facts import code
from factbus.features.telemetry.otlp.items import Attributes, OtlpSpan, Value, member, members, one_line
from factbus.features.telemetry.otlp.sources.gen_ai import GenAiSpan, SpanRole
from factbus.features.telemetry.otlp.usage import TokenUsage

_KIND = "openinference.span.kind"
_MEDIA = {
    "input_audio_tokens": "llm.token_count.prompt_details.audio",
    "output_audio_tokens": "llm.token_count.completion_details.audio",
}
# LangGraph and LangChain give these names to a part of every agent.
_NO_AGENT_NAMES = ("agent", "Agent", "AgentExecutor", "RunnableAgent")


class OpenInferenceSpan(GenAiSpan):
    AGENT = (*GenAiSpan.AGENT, "agent.name")

    @staticmethod
    def claims(span: OtlpSpan) -> bool:
        return _KIND in span.attributes.own or span.scope.startswith("openinference.")

    def role(self) -> SpanRole:
        if self.span.name.endswith(".count_tokens"):  # it is called a model span, but it is free
            return SpanRole.FREE
        # `responses.retrieve` repeats an earlier call's usage, or gives a background call's. Only an id would tell.
        is_retrieval = self.span.name == "Response" and self.attributes.get("llm.invocation_parameters") == "{}"
        return SpanRole.OTHER if is_retrieval and not self.response_id() else super().role()

    def requested_model(self) -> str:
        asked = self.attributes.text("gen_ai.request.model")
        return asked or code(self.attributes.within("llm.invocation_parameters").get("model")) or UNKNOWN

    def service_tier(self) -> str | None:
        response = self._response
        return super().service_tier() or code(
            response.get("service_tier") or response.within("usage").get("service_tier")
        )

    @cached_property
    def _output(self) -> Attributes:
        is_json = self.attributes.get("output.mime_type") == "application/json"
        output = self.attributes.document("output.value") if is_json else None
        return Attributes.of(output[0] if isinstance(output, list) and len(output) == 1 else output)

    @property
    def _response(self) -> Attributes:
        """The provider's own answer."""
        return self._output

    def _reported_id(self) -> str | None:
        return super()._reported_id() or code(self._response.get("id"))

    def _reported_usage(self) -> TokenUsage:
        usage = super()._reported_usage()
        usage.add_lifetimes(self._response.within("usage", "cache_creation"))
        usage.media |= {unit: n for unit, name in _MEDIA.items() if (n := self.attributes.count(name)) is not None}
        return usage


class OpenAiAgentsSpan(OpenInferenceSpan):
    """It says `openai` whoever serves the model, and calls a handoff a tool.

    A streamed chat completion has its cache counts and tool calls only in the recorded response.
    """

    AGENT = (*OpenInferenceSpan.AGENT, "graph.node.id")

    @staticmethod
    def claims(span: OtlpSpan) -> bool:
        return span.scope == "openinference.instrumentation.openai_agents"

    def role(self) -> SpanRole:
        is_handoff = self.span.name == "handoff" or self.span.name.startswith("handoff to ")
        return SpanRole.FREE if is_handoff else super().role()

    def provider(self) -> str:
        if self.attributes.text("llm.provider") or (found := provider_of_model(self.model())) == UNKNOWN:
            return super().provider()
        return found

    def proposals(self) -> Iterator[tuple[Value, Value]]:
        yield from list(super().proposals()) or (
            (member(item, "name"), member(item, "call_id")) for item in members(self._response.get("output"))
        )

    def _reported_usage(self) -> TokenUsage:
        usage, details = super()._reported_usage(), self._response.within("usage", "input_tokens_details")
        if usage.cache_read is None:
            usage.cache_read, usage.cache_write = (
                details.count("cached_tokens"),
                details.count("cache_write_tokens") or 0,
            )
        return usage


class LangChainSpan(OpenInferenceSpan):
    """Any step with "agent" in its name is given the kind `AGENT`, even a tool or a model call."""

    @staticmethod
    def claims(span: OtlpSpan) -> bool:
        return span.scope in (
            "openinference.instrumentation.langchain",
            "@arizeai/openinference-instrumentation-langchain",
        )

    def role(self) -> SpanRole:
        if self.attributes.get(_KIND) == "AGENT":
            if self.attributes.text("tool.name"):
                return SpanRole.TOOL
            if self.attributes.text("llm.invocation_parameters", *self.INPUT):
                return SpanRole.MODEL
        return super().role()

    def agent(self) -> str | None:
        if named := super().agent() or self.attributes.within("metadata").text("lc_agent_name"):
            return named
        is_agent = self.attributes.get(_KIND) == "AGENT" and self.role() is SpanRole.AGENT
        return one_line(self.span.name) if is_agent and self.span.name not in _NO_AGENT_NAMES else None

    def has_failed(self) -> bool:
        is_tool = self.role() is SpanRole.TOOL
        return super().has_failed() or (is_tool and self._output.within("data").get("status") == "error")

    def tool_call_id(self) -> str | None:
        return super().tool_call_id() or code(self._output.within("data").get("tool_call_id"))

    @cached_property
    def _message(self) -> Attributes:
        first = (generation for choices in members(self._output.get("generations")) for generation in members(choices))
        return Attributes.of(member(next(first, None), "message", "kwargs"))

    @property
    def _response(self) -> Attributes:
        return self._message.within("response_metadata")

    def _reported_usage(self) -> TokenUsage:
        usage, details = super()._reported_usage(), self._message.within("usage_metadata", "input_token_details")
        usage.add_lifetimes(details)
        usage.cache_read = details.count("priority_cache_read", "flex_cache_read") or usage.cache_read
        return usage
