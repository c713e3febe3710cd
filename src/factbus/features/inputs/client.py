"""Sending an input to be kept. It waits in the spool with the events, behind the one that seals its digest."""

import logging

import msgspec

from factbus.client.digests import as_json
from factbus.client.http import Http
from factbus.client.modes import Async
from factbus.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError, TooLargeError
from factbus.features.inputs.api import KEEP, MAX_INPUT_BYTES, NewInput

_START = b'{"kept_input":'

log = logging.getLogger("factbus")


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
    return [_START + msgspec.json.encode(NewInput(event_id=str(event_id), content=digested)) + b"}"]


def is_input_entry(entry: bytes) -> bool:
    return entry.startswith(_START)


async def send_input(http: Http[Async], entry: bytes) -> None:
    """Raises if it is worth sending again. One that is refused is dropped, since it is not masked yet."""
    try:
        await http.post(KEEP.path, entry[len(_START) : -1], repeatable=True)
    except (InvalidError, NotFoundError, ConflictError, ForbiddenError, TooLargeError) as error:
        if error.code == "unexpected_answer" and not isinstance(error, TooLargeError):
            raise
        log.warning("factbus did not keep an input: %s (%s)", error.message, error.code)
