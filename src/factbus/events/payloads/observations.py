"""What connectors see agents do: touch a resource, spend, misbehave, get work done."""

from typing import Annotated, Literal

from factbus.events.payloads.fields import Integer, PascalCasePayload, Time, about, classed, usually

Labels = Annotated[dict[str, str], about("Your own tags for attribution, such as team or cost centre.")]


class EdgeObservation(PascalCasePayload, frozen=True, kw_only=True):
    """An agent, identity or session touched a resource, or declared or was granted access to it."""

    time_field = "observed_at"

    origin_kind: Literal["agent", "identity", "session"]
    origin_ref: str
    resource_kind: Annotated[str, about("Such as `postgres.table` or `s3.bucket`.")]
    resource_ref: str
    mode: Literal["unknown", "read", "write", "readwrite"]
    source: Annotated[
        str,
        usually("otel", "mcp_annotation", "pg_audit", "cloudtrail", "ebpf", "policy", "a2a", "hook"),
        about("How this is known. `policy` is a grant, and needs `ingest:admin`."),
    ]
    confidence: Literal["attributed", "approximate"]
    tool_ref: str | None = None
    observed_at: Time
    labels: Labels | None = None


class CostSample(PascalCasePayload, frozen=True, kw_only=True):
    """The tokens and money that one use of a model took."""

    time_field = "occurred_at"

    provider_ref: str
    model_ref: str
    session_ref: str | None = None
    input_tokens: Annotated[Integer, about("All input, cached tokens included.")]
    output_tokens: Annotated[Integer, about("All output, reasoning included.")]
    cost_micro_usd: Annotated[Integer, about("Millionths of a US dollar. Below zero needs `ingest:admin`.")]
    occurred_at: Time
    cache_read_tokens: Integer | None = None
    cache_creation_1h_tokens: Integer | None = None
    cache_creation_5m_tokens: Integer | None = None
    workspace_ref: str | None = None
    api_key_ref: Annotated[str, about("A name for the key, never the key.")] | None = None
    actor: Annotated[str, about("Who is charged. May name a person.")] | None = None
    service_tier: str | None = None
    context_window: str | None = None
    inference_geo: str | None = None
    gateway: (
        Annotated[
            str, usually("direct", "bedrock-mantle", "bedrock-legacy", "vertex", "foundry", "claude-platform-aws")
        ]
        | None
    ) = None
    provenance: Annotated[Literal["", "estimated", "billed"], about("Estimated unless it says billed.")] | None = None
    cost_type: Annotated[str, about("Set for a charge that is not for tokens, such as a web search.")] | None = None
    labels: Labels | None = None
    speed: str | None = None
    call_ref: Annotated[str, about("The provider's id for the call. Reports that share it are one call.")] | None = None
    agent_ref: str | None = None
    reasoning_tokens: Annotated[Integer, about("The part of `OutputTokens` that was reasoning.")] | None = None
    audio_input_tokens: Annotated[Integer, about("The part of `InputTokens` that was audio.")] | None = None
    audio_output_tokens: Annotated[Integer, about("The part of `OutputTokens` that was audio.")] | None = None
    image_input_tokens: Annotated[Integer, about("The part of `InputTokens` that was images.")] | None = None
    image_output_tokens: Annotated[Integer, about("The part of `OutputTokens` that was images.")] | None = None
    price_source: (
        Annotated[
            Literal["", "stated", "list", "tenant"],
            about("Whose price the cost is: the reporter's (the default), the provider's list or the tenant's list."),
        ]
        | None
    ) = None
    list_cost_micro_usd: Annotated[Integer, about("The list price that the tenant's price replaced.")] | None = None
    unpriced: Annotated[bool, about("The cost is unknown, which is not the same as free.")] | None = None
    reverses: Annotated[str, about("The id of the sample that this one cancels. Needs `ingest:admin`.")] | None = None


class FindingReport(PascalCasePayload, frozen=True, kw_only=True):
    """Something that a guardrail, a red team or an investigation found."""

    time_field = "occurred_at"

    kind: Annotated[str, about("Such as `guardrail`, `redteam` or `forensic`.")]
    severity: Literal["info", "low", "medium", "high", "critical"]
    subject_kind: str
    subject_ref: str
    title: Annotated[str, about("One line that is safe to show.")]
    detail_hash: (
        Annotated[
            str, classed("hashed"), about("SHA-256 of the detail, in hex. Every finding that factbus makes has one.")
        ]
        | None
    ) = None
    occurred_at: Time
    owasp_llm: list[str] | None = None
    owasp_asi: list[str] | None = None
    atlas: list[str] | None = None


class MetricSample(PascalCasePayload, frozen=True, kw_only=True):
    """One measurement of usage or output."""

    time_field = "occurred_at"

    name: str
    value: Integer
    additive: Annotated[bool, about("True for a change to add up, false for a level.")] | None = None
    unit: str | None = None
    subject_kind: Annotated[str, usually("developer", "team", "session", "account", "org", "agent")]
    subject_ref: Annotated[str, about("May name a person.")]
    occurred_at: Time
    dimensions: Annotated[dict[str, str], about("What tells one series of this metric from another.")] | None = None
    labels: Labels | None = None


class ObservedText(PascalCasePayload, frozen=True, kw_only=True):
    """An excerpt of what an agent read or wrote, for guardrails to inspect."""

    surface: Literal["input", "output", "tool_args"]
    text: Annotated[str, classed("sensitive"), about("Cut to 8 KiB after masking, e-mail addresses too.")]
    agent_ref: str | None = None
    session_ref: str | None = None
    resource_ref: str | None = None


Observation = EdgeObservation | CostSample | FindingReport | MetricSample
