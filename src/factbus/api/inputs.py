"""Sending an input to be kept. It is here, and not in its feature, because the SDK's spool sends it."""

from typing import Annotated

from msgspec import Meta

from factbus.api.bodies import Body
from factbus.api.operation import Operation, PerEvent

MAX_INPUT_BYTES = 512 * 2**10


class NewInput(Body, frozen=True, kw_only=True):
    event_id: Annotated[str, Meta(min_length=1, max_length=512, description="Your event that has its `input_digest`.")]
    content: Annotated[bytes, Meta(description="The bytes that were digested, at most 512 KiB.")]


KEEP = Operation("POST", "/v1/inputs", NewInput, None, permission=PerEvent("ingest:write"), is_idempotent=True)
