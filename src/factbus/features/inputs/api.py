"""The operations that keep a call's input and read it back."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct

from factbus.api.bodies import Body
from factbus.api.operation import Operation, PerEvent

MAX_INPUT_BYTES = 512 * 2**10


class NewInput(Body, frozen=True, kw_only=True):
    event_id: Annotated[str, Meta(min_length=1, max_length=512, description="Your event that has its `input_digest`.")]
    content: Annotated[bytes, Meta(description="The bytes that were digested, at most 512 KiB.")]


class KeptInput(Struct, kw_only=True):
    """The server checked `input` against `digest` before it masked it."""

    digest: str
    input: Annotated[Any, Meta(description="The JSON value or, for other bytes, their text.")]
    masked: Annotated[bool, Meta(description="Whether something was replaced, so that it no longer has that digest.")]
    seq: Annotated[int, Meta(description="The record that seals the digest.")]
    execution_id: str | None
    kept_at: datetime


KEEP = Operation("POST", "/v1/inputs", NewInput, None, permission=PerEvent("ingest:write"), is_idempotent=True)
READ = Operation("GET", "/v1/inputs/{digest}", None, KeptInput, permission="audit:input:read")
