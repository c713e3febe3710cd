"""OpenTelemetry's `gen_ai` conventions, with the other names that libraries have given the same things.

- Input includes the cache, and output includes reasoning. A span shows otherwise only by a total that is greater by
  exactly that much, or by more cached tokens than input.
- An agent's span repeats the usage of the model calls inside it.
- Only the attributes named here are read. Any other may hold a prompt or a secret, and so may a status message.

A library that departs from this has a subclass, in a module of its own.
"""

import re
from collections.abc import Iterator
from decimal import Decimal
from enum import Enum, auto

from factbus.connectors.pricing import MEDIA
from factbus.connectors.providers import UNKNOWN, provider_name, provider_of_model
from factbus.features.telemetry.otlp.facts import code
from factbus.features.telemetry.otlp.items import CLIENT, OtlpSpan, Value, member, members, one_line
from factbus.features.telemetry.otlp.usage import TokenUsage


class SpanRole(Enum):
    MODEL = auto()
    TOOL = auto()
    AGENT = auto()
    REPEAT = auto()  # of a call that has a span of its own
    FREE = auto()  # looks like a call, and is none
    OTHER = auto()


_KIND = ("gen_ai.operation.name", "openinference.span.kind", "llm.request.type", "traceloop.span.kind")
_ROLES = {
    **dict.fromkeys(("chat", "text_completion", "completion", "generate_content", "llm"), SpanRole.MODEL),
    **dict.fromkeys(("embeddings", "embedding", "rerank"), SpanRole.MODEL),
    **dict.fromkeys(("execute_tool", "tool"), SpanRole.TOOL),
    **dict.fromkeys(("invoke_agent", "create_agent", "invoke_workflow"), SpanRole.AGENT),
    **dict.fromkeys(("agent", "chain", "workflow", "task"), SpanRole.AGENT),
}
# The price table's names for the tokens of one medium, and the attributes that count them.
_BY_MEDIUM = {
    "input_{}_tokens": "gen_ai.usage.{}.input_tokens",
    "output_{}_tokens": "gen_ai.usage.{}.output_tokens",
    "cache_{}_read_tokens": "gen_ai.usage.{}.cache_read.input_tokens",
}
_MEDIA = [
    (unit.format(medium), name.format(medium), f"gen_ai.usage.details.{unit.format(medium)}", name.format("text"))
    for unit, name in _BY_MEDIUM.items()
    for medium in MEDIA
]
_MEDIA_NAMES = frozenset(name for _, *names in _MEDIA for name in names)
_CACHE_WRITE_FOR = "anthropic.usage.cache_creation.ephemeral_{}_input_tokens"
_FLAT_TOOL_NAME = re.compile(
    r"(llm\.output_messages\.\d+\.message\.tool_calls\.\d+\.tool_call\.)function\.name"
    r"|(gen_ai\.completion\.\d+\.tool_calls\.\d+\.)name"
)
# Different calls share these. Ollama numbers its responses at random from 0 to 998, and the OpenAI Agents SDK has a
# placeholder for models that lack the Responses API.
_NO_REAL_ID = re.compile(r"(?:chat)?cmpl-\d{1,3}|__fake_id__")

AttributeNames = tuple[str, ...]


class GenAiSpan:
    """What a span says. Each list of names is in order of preference."""

    IS_FRAMEWORK = False  # so that a model client may report the same call

    AGENT: AttributeNames = ("gen_ai.agent.name",)
    PROVIDER: AttributeNames = ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system")
    MODEL: AttributeNames = ("gen_ai.response.model", "llm.model_name", "embedding.model_name", "gen_ai.request.model")
    INPUT: AttributeNames = ("gen_ai.usage.input_tokens", "llm.token_count.prompt", "gen_ai.usage.prompt_tokens")
    OUTPUT: AttributeNames = (
        "gen_ai.usage.output_tokens",
        "llm.token_count.completion",
        "gen_ai.usage.completion_tokens",
    )
    TOTAL: AttributeNames = ("gen_ai.usage.total_tokens", "llm.token_count.total", "llm.usage.total_tokens")
    REASONING: AttributeNames = (
        "gen_ai.usage.reasoning.output_tokens",
        "llm.token_count.completion_details.reasoning",
        "gen_ai.usage.reasoning_tokens",
        "llm.usage.reasoning_tokens",
    )
    CACHE_READ: AttributeNames = (
        "gen_ai.usage.cache_read.input_tokens",
        "llm.token_count.prompt_details.cache_read",
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.details.cache_read_tokens",
        "gen_ai.usage.details.cache_read_input_tokens",
    )
    CACHE_WRITE: AttributeNames = (
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "llm.token_count.prompt_details.cache_write",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write_input_tokens",
        "gen_ai.usage.details.cache_write_tokens",
        "gen_ai.usage.details.cache_creation_input_tokens",
    )
    SERVICE_TIER: AttributeNames = (
        "anthropic.response.service_tier",
        "openai.response.service_tier",
        "gen_ai.openai.response.service_tier",
    )
    DOLLARS: AttributeNames = ("operation.cost", "llm.cost.total", "gen_ai.usage.cost")
    TOOL: AttributeNames = ("gen_ai.tool.name", "tool.name", "traceloop.entity.name")
    TOOL_CALL_ID: AttributeNames = ("gen_ai.tool.call.id", "tool.id")

    def __init__(self, span: OtlpSpan) -> None:
        self.span, self.attributes = span, span.attributes

    @staticmethod
    def claims(span: OtlpSpan) -> bool:
        """Whether the span came from this class's library."""
        return True

    def role(self) -> SpanRole:
        role = _ROLES.get((self.attributes.text(*_KIND) or "").lower())
        if role in (SpanRole.MODEL, SpanRole.TOOL):
            return role
        has_usage = self.attributes.text(*self.INPUT, *self.OUTPUT) is not None
        if role is SpanRole.AGENT and has_usage and self.span.kind == CLIENT and not self.IS_FRAMEWORK:
            return SpanRole.OTHER  # a remote agent, whose own model calls may or may not be sent here
        return role or (SpanRole.MODEL if has_usage else SpanRole.OTHER)

    def agent(self) -> str | None:
        """The agent that this span names, for itself and for the spans below it."""
        if self.attributes.get("traceloop.span.kind") == "agent":
            return self.attributes.text(*self.AGENT, "traceloop.entity.name")
        return self.attributes.text(*self.AGENT)

    def has_failed(self) -> bool:
        return self.span.failed or self.attributes.text("error.type") is not None

    def provider(self) -> str:
        named = provider_name(self.attributes.text(*self.PROVIDER) or UNKNOWN)
        return provider_of_model(self.model()) if named == UNKNOWN else named

    def model(self) -> str:
        return self.attributes.text(*self.MODEL) or self.requested_model()

    def requested_model(self) -> str:
        return self.attributes.text("gen_ai.request.model") or UNKNOWN

    def response_id(self) -> str | None:
        id = self._reported_id()
        return None if id and _NO_REAL_ID.fullmatch(id) else id

    def service_tier(self) -> str | None:
        return self.attributes.text(*self.SERVICE_TIER)

    def stated_dollars(self) -> Decimal | None:
        """Libraries state zero for a model whose price they do not know."""
        return self.attributes.amount(*self.DOLLARS) or None

    def usage(self) -> TokenUsage:
        usage = self._reported_usage()
        beyond = max((self.attributes.count(*self.TOTAL) or 0) - usage.input - usage.output, 0)
        if self._input_excludes_cache() or usage.cached > usage.input or usage.cached == beyond:
            usage.input += usage.cached
            beyond = max(beyond - usage.cached, 0)
        if beyond == usage.reasoning:
            usage.output += beyond
        else:
            usage.unexplained = beyond
        return usage

    def unread_attributes(self) -> set[str]:
        """The names of those that are set, and are not among the counts that `usage` reads."""
        read = (*self.INPUT, *self.OUTPUT, *self.REASONING, *self.CACHE_READ, *self.CACHE_WRITE, *self.DOLLARS)
        return {name for name, value in self.attributes.own.items() if value and name not in read}

    def proposals(self) -> Iterator[tuple[Value, Value]]:
        """The name and the id of each tool call that the model asked for."""
        for message in members(self.attributes.document("gen_ai.output.messages")):
            for part in members(message, "parts"):
                if member(part, "type") == "tool_call":
                    yield member(part, "name"), member(part, "id")
        for name, value in self.attributes.own.items():
            if name.endswith(".name") and (flat := _FLAT_TOOL_NAME.fullmatch(name)):
                yield value, self.attributes.get(f"{flat[1] or flat[2]}id")

    def tool(self) -> str:
        named = self.attributes.text(*self.TOOL)
        return named or code(one_line(self.span.name).removeprefix("execute_tool ")) or UNKNOWN

    def tool_call_id(self) -> str | None:
        return self.attributes.text(*self.TOOL_CALL_ID)

    def _reported_id(self) -> str | None:
        return self.attributes.text("gen_ai.response.id")

    def _input_excludes_cache(self) -> bool:
        return False

    def _reported_usage(self) -> TokenUsage:
        """The counts as the library gives them."""
        count = self.attributes.count
        for_an_hour = count(_CACHE_WRITE_FOR.format("1h")) or 0
        return TokenUsage(
            input=count(*self.INPUT) or 0,
            output=count(*self.OUTPUT) or 0,
            reasoning=count(*self.REASONING),
            cache_read=count(*self.CACHE_READ),
            cache_write=max(count(*self.CACHE_WRITE) or 0, for_an_hour + (count(_CACHE_WRITE_FOR.format("5m")) or 0)),
            cache_write_1h=for_an_hour,
            media=self._media(),
        )

    def _media(self) -> dict[str, int]:
        """Where the tokens of text are given, a medium that is not mentioned had none."""
        media: dict[str, int] = {}
        if _MEDIA_NAMES.isdisjoint(self.attributes.own) and _MEDIA_NAMES.isdisjoint(self.attributes.resource):
            return media
        for unit, name, other_name, name_for_text in _MEDIA:
            if (tokens := self.attributes.count(name, other_name)) is not None:
                media[unit] = tokens
            elif self.attributes.get(name_for_text) is not None:
                media[unit] = 0
        return media
