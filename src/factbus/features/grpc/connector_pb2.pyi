import datetime

from google.protobuf import empty_pb2 as _empty_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class IngestEnvelope(_message.Message):
    __slots__ = ("tenant", "source", "observation")
    TENANT_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    tenant: str
    source: str
    observation: Observation
    def __init__(self, tenant: _Optional[str] = ..., source: _Optional[str] = ..., observation: _Optional[_Union[Observation, _Mapping]] = ...) -> None: ...

class IngestSummary(_message.Message):
    __slots__ = ("accepted", "duplicates")
    ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    DUPLICATES_FIELD_NUMBER: _ClassVar[int]
    accepted: int
    duplicates: int
    def __init__(self, accepted: _Optional[int] = ..., duplicates: _Optional[int] = ...) -> None: ...

class Observation(_message.Message):
    __slots__ = ("edge", "cost", "finding", "metric")
    EDGE_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    FINDING_FIELD_NUMBER: _ClassVar[int]
    METRIC_FIELD_NUMBER: _ClassVar[int]
    edge: EdgeObservation
    cost: CostSample
    finding: FindingReport
    metric: MetricSample
    def __init__(self, edge: _Optional[_Union[EdgeObservation, _Mapping]] = ..., cost: _Optional[_Union[CostSample, _Mapping]] = ..., finding: _Optional[_Union[FindingReport, _Mapping]] = ..., metric: _Optional[_Union[MetricSample, _Mapping]] = ...) -> None: ...

class EdgeObservation(_message.Message):
    __slots__ = ("origin_kind", "origin_ref", "resource_kind", "resource_ref", "mode", "source", "confidence", "tool_ref", "observed_at", "labels")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ORIGIN_KIND_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_REF_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_KIND_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_REF_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    TOOL_REF_FIELD_NUMBER: _ClassVar[int]
    OBSERVED_AT_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    origin_kind: str
    origin_ref: str
    resource_kind: str
    resource_ref: str
    mode: str
    source: str
    confidence: str
    tool_ref: str
    observed_at: _timestamp_pb2.Timestamp
    labels: _containers.ScalarMap[str, str]
    def __init__(self, origin_kind: _Optional[str] = ..., origin_ref: _Optional[str] = ..., resource_kind: _Optional[str] = ..., resource_ref: _Optional[str] = ..., mode: _Optional[str] = ..., source: _Optional[str] = ..., confidence: _Optional[str] = ..., tool_ref: _Optional[str] = ..., observed_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., labels: _Optional[_Mapping[str, str]] = ...) -> None: ...

class CostSample(_message.Message):
    __slots__ = ("provider_ref", "model_ref", "session_ref", "input_tokens", "output_tokens", "cost_micro_usd", "occurred_at", "cache_read_tokens", "cache_creation_1h_tokens", "cache_creation_5m_tokens", "workspace_ref", "api_key_ref", "service_tier", "context_window", "inference_geo", "gateway", "provenance", "cost_type", "actor", "labels", "speed", "call_ref", "agent_ref", "unpriced", "reverses", "reasoning_tokens", "audio_input_tokens", "audio_output_tokens", "image_input_tokens", "image_output_tokens", "price_source", "list_cost_micro_usd")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    PROVIDER_REF_FIELD_NUMBER: _ClassVar[int]
    MODEL_REF_FIELD_NUMBER: _ClassVar[int]
    SESSION_REF_FIELD_NUMBER: _ClassVar[int]
    INPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    COST_MICRO_USD_FIELD_NUMBER: _ClassVar[int]
    OCCURRED_AT_FIELD_NUMBER: _ClassVar[int]
    CACHE_READ_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CACHE_CREATION_1H_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CACHE_CREATION_5M_TOKENS_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_REF_FIELD_NUMBER: _ClassVar[int]
    API_KEY_REF_FIELD_NUMBER: _ClassVar[int]
    SERVICE_TIER_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_WINDOW_FIELD_NUMBER: _ClassVar[int]
    INFERENCE_GEO_FIELD_NUMBER: _ClassVar[int]
    GATEWAY_FIELD_NUMBER: _ClassVar[int]
    PROVENANCE_FIELD_NUMBER: _ClassVar[int]
    COST_TYPE_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    SPEED_FIELD_NUMBER: _ClassVar[int]
    CALL_REF_FIELD_NUMBER: _ClassVar[int]
    AGENT_REF_FIELD_NUMBER: _ClassVar[int]
    UNPRICED_FIELD_NUMBER: _ClassVar[int]
    REVERSES_FIELD_NUMBER: _ClassVar[int]
    REASONING_TOKENS_FIELD_NUMBER: _ClassVar[int]
    AUDIO_INPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    AUDIO_OUTPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    IMAGE_INPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    IMAGE_OUTPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    PRICE_SOURCE_FIELD_NUMBER: _ClassVar[int]
    LIST_COST_MICRO_USD_FIELD_NUMBER: _ClassVar[int]
    provider_ref: str
    model_ref: str
    session_ref: str
    input_tokens: int
    output_tokens: int
    cost_micro_usd: int
    occurred_at: _timestamp_pb2.Timestamp
    cache_read_tokens: int
    cache_creation_1h_tokens: int
    cache_creation_5m_tokens: int
    workspace_ref: str
    api_key_ref: str
    service_tier: str
    context_window: str
    inference_geo: str
    gateway: str
    provenance: str
    cost_type: str
    actor: str
    labels: _containers.ScalarMap[str, str]
    speed: str
    call_ref: str
    agent_ref: str
    unpriced: bool
    reverses: str
    reasoning_tokens: int
    audio_input_tokens: int
    audio_output_tokens: int
    image_input_tokens: int
    image_output_tokens: int
    price_source: str
    list_cost_micro_usd: int
    def __init__(self, provider_ref: _Optional[str] = ..., model_ref: _Optional[str] = ..., session_ref: _Optional[str] = ..., input_tokens: _Optional[int] = ..., output_tokens: _Optional[int] = ..., cost_micro_usd: _Optional[int] = ..., occurred_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., cache_read_tokens: _Optional[int] = ..., cache_creation_1h_tokens: _Optional[int] = ..., cache_creation_5m_tokens: _Optional[int] = ..., workspace_ref: _Optional[str] = ..., api_key_ref: _Optional[str] = ..., service_tier: _Optional[str] = ..., context_window: _Optional[str] = ..., inference_geo: _Optional[str] = ..., gateway: _Optional[str] = ..., provenance: _Optional[str] = ..., cost_type: _Optional[str] = ..., actor: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., speed: _Optional[str] = ..., call_ref: _Optional[str] = ..., agent_ref: _Optional[str] = ..., unpriced: _Optional[bool] = ..., reverses: _Optional[str] = ..., reasoning_tokens: _Optional[int] = ..., audio_input_tokens: _Optional[int] = ..., audio_output_tokens: _Optional[int] = ..., image_input_tokens: _Optional[int] = ..., image_output_tokens: _Optional[int] = ..., price_source: _Optional[str] = ..., list_cost_micro_usd: _Optional[int] = ...) -> None: ...

class FindingReport(_message.Message):
    __slots__ = ("kind", "severity", "subject_kind", "subject_ref", "title", "detail_hash", "occurred_at", "owasp_llm", "owasp_asi", "atlas")
    KIND_FIELD_NUMBER: _ClassVar[int]
    SEVERITY_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_KIND_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_REF_FIELD_NUMBER: _ClassVar[int]
    TITLE_FIELD_NUMBER: _ClassVar[int]
    DETAIL_HASH_FIELD_NUMBER: _ClassVar[int]
    OCCURRED_AT_FIELD_NUMBER: _ClassVar[int]
    OWASP_LLM_FIELD_NUMBER: _ClassVar[int]
    OWASP_ASI_FIELD_NUMBER: _ClassVar[int]
    ATLAS_FIELD_NUMBER: _ClassVar[int]
    kind: str
    severity: str
    subject_kind: str
    subject_ref: str
    title: str
    detail_hash: str
    occurred_at: _timestamp_pb2.Timestamp
    owasp_llm: _containers.RepeatedScalarFieldContainer[str]
    owasp_asi: _containers.RepeatedScalarFieldContainer[str]
    atlas: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, kind: _Optional[str] = ..., severity: _Optional[str] = ..., subject_kind: _Optional[str] = ..., subject_ref: _Optional[str] = ..., title: _Optional[str] = ..., detail_hash: _Optional[str] = ..., occurred_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., owasp_llm: _Optional[_Iterable[str]] = ..., owasp_asi: _Optional[_Iterable[str]] = ..., atlas: _Optional[_Iterable[str]] = ...) -> None: ...

class MetricSample(_message.Message):
    __slots__ = ("name", "value", "unit", "subject_kind", "subject_ref", "occurred_at", "dimensions", "labels", "additive")
    class DimensionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    UNIT_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_KIND_FIELD_NUMBER: _ClassVar[int]
    SUBJECT_REF_FIELD_NUMBER: _ClassVar[int]
    OCCURRED_AT_FIELD_NUMBER: _ClassVar[int]
    DIMENSIONS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    ADDITIVE_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: int
    unit: str
    subject_kind: str
    subject_ref: str
    occurred_at: _timestamp_pb2.Timestamp
    dimensions: _containers.ScalarMap[str, str]
    labels: _containers.ScalarMap[str, str]
    additive: bool
    def __init__(self, name: _Optional[str] = ..., value: _Optional[int] = ..., unit: _Optional[str] = ..., subject_kind: _Optional[str] = ..., subject_ref: _Optional[str] = ..., occurred_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., dimensions: _Optional[_Mapping[str, str]] = ..., labels: _Optional[_Mapping[str, str]] = ..., additive: _Optional[bool] = ...) -> None: ...

class Event(_message.Message):
    __slots__ = ("id", "type", "tenant", "source", "time", "edge", "cost", "finding", "json_payload", "metric")
    ID_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    EDGE_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    FINDING_FIELD_NUMBER: _ClassVar[int]
    JSON_PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    METRIC_FIELD_NUMBER: _ClassVar[int]
    id: str
    type: str
    tenant: str
    source: str
    time: _timestamp_pb2.Timestamp
    edge: EdgeObservation
    cost: CostSample
    finding: FindingReport
    json_payload: bytes
    metric: MetricSample
    def __init__(self, id: _Optional[str] = ..., type: _Optional[str] = ..., tenant: _Optional[str] = ..., source: _Optional[str] = ..., time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., edge: _Optional[_Union[EdgeObservation, _Mapping]] = ..., cost: _Optional[_Union[CostSample, _Mapping]] = ..., finding: _Optional[_Union[FindingReport, _Mapping]] = ..., json_payload: _Optional[bytes] = ..., metric: _Optional[_Union[MetricSample, _Mapping]] = ...) -> None: ...

class SubscribeRequest(_message.Message):
    __slots__ = ("types",)
    TYPES_FIELD_NUMBER: _ClassVar[int]
    types: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, types: _Optional[_Iterable[str]] = ...) -> None: ...
