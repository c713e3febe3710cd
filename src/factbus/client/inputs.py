"""Sending an input to be kept. It waits in the spool with the events, behind the one that seals its digest."""

import logging

import msgspec

from factbus.api.inputs import KEEP, NewInput
from factbus.client.http import Http
from factbus.client.modes import Async
from factbus.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError, TooLargeError

_START = b'{"kept_input":'

log = logging.getLogger("factbus")


def as_entry(kept: NewInput) -> bytes:
    return _START + msgspec.json.encode(kept) + b"}"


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
