"""The operations of the OpenTelemetry receiver."""

from datetime import datetime

from msgspec import Struct

from factbus.api.operation import Operation
from factbus.api.queries import Page, PageRequest

PROTOBUF = "application/x-protobuf"


class SkippedCount(Struct):
    """How much telemetry did not become events for one reason, since the log began."""

    reason: str
    description: str
    count: int
    last_seen: datetime


# The receiver checks for `ingest:write` itself, so that it can count the refusal and answer it in OTLP's form.
EXPORT_TRACES = Operation("POST", "/v1/traces", None, bytes, permission=None, media_type=PROTOBUF)
EXPORT_LOGS = Operation("POST", "/v1/logs", None, bytes, permission=None, media_type=PROTOBUF)
EXPORT_METRICS = Operation("POST", "/v1/metrics", None, bytes, permission=None, media_type=PROTOBUF)
LIST_SKIPPED = Operation("GET", "/v1/m/telemetry/skipped", PageRequest, Page[SkippedCount], permission="audit:read")
