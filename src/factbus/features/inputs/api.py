"""Reading a kept input. `factbus.api.inputs` has the operation that keeps one."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct

from factbus.api.operation import Operation


class KeptInput(Struct, kw_only=True):
    """The server checked `input` against `digest` before it masked it."""

    digest: str
    input: Annotated[Any, Meta(description="The JSON value or, for other bytes, their text.")]
    masked: Annotated[bool, Meta(description="Whether something was replaced, so that it no longer has that digest.")]
    seq: Annotated[int, Meta(description="The record that seals the digest.")]
    execution_id: str | None
    kept_at: datetime


READ = Operation("GET", "/v1/inputs/{digest}", None, KeptInput, permission="audit:input:read")
