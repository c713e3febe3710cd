"""What the SDK, the hook and the MCP gate add to a spool in order to keep an input."""

from factbus.api.inputs import MAX_INPUT_BYTES, NewInput
from factbus.client.digests import as_json
from factbus.client.inputs import as_entry, log


def input_entries(event_id: str, content: object) -> list[bytes]:
    """What to spool after the event whose `input_digest` is `digest(content)`. Nothing, if it cannot be kept."""
    if content is None:
        return []
    digested = bytes(content) if isinstance(content, bytes | bytearray) else as_json(content)
    if len(digested) > MAX_INPUT_BYTES:
        log.warning(
            "An input of %d bytes is not kept, only its digest: the limit is %d.", len(digested), MAX_INPUT_BYTES
        )
        return []
    return [as_entry(NewInput(event_id=str(event_id), content=digested))]
