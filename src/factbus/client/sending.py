"""Sending encoded events in batches, and emptying a backlog of them."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol

import msgspec

from factbus.api.events import PUBLISH, Problem, Published, Receipt
from factbus.client.http import Http
from factbus.client.inputs import is_input_entry, send_input
from factbus.client.modes import Async
from factbus.errors import ConflictError, InvalidError, TooLargeError

BATCH_EVENTS = 500
BATCH_BYTES = 4 * 2**20

log = logging.getLogger("factbus")


async def send(http: Http[Async], events: Iterable[bytes]) -> list[Receipt]:
    """A receipt for each event, in order. Raises when the trouble is with the server or the token instead."""
    return [receipt for batch in _batches(events) for receipt in await _send_batch(http, batch)]


def _batches(events: Iterable[bytes]) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for event in events:
        if batch and (len(batch) == BATCH_EVENTS or size + len(event) > BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(event)
        size += len(event)
    if batch:
        yield batch


async def _send_batch(http: Http[Async], batch: Sequence[bytes]) -> list[Receipt]:
    try:
        answer = await http.post(PUBLISH.path, b"[%b]" % b",".join(batch), repeatable=True)
    except (InvalidError, ConflictError, TooLargeError) as error:
        if error.code == "unexpected_answer" and not isinstance(error, TooLargeError):
            raise
        if len(batch) == 1:
            return [Receipt("rejected", error=Problem(**error.describe()))]
        # One event can spoil a whole request, by its size for instance. Halving finds it and spares the rest.
        half = len(batch) // 2
        return await _send_batch(http, batch[:half]) + await _send_batch(http, batch[half:])
    return msgspec.convert(answer, Published).results


class EventBacklog(Protocol):
    """Events that wait on the producer's side, each under a number."""

    def oldest(self, limit: int) -> Mapping[int, bytes]: ...

    def settle(self, stored: Sequence[int], refused: Mapping[int, Problem]) -> None: ...


async def forward(backlog: EventBacklog, http: Http[Async], *, harmless: frozenset[str] = frozenset()) -> int:
    """Send the oldest entries, settle them after the answer, and count them. A `harmless` refusal counts as stored.

    Inputs go last, because the server takes one only when it has the event that seals its digest.
    """
    entries = backlog.oldest(BATCH_EVENTS)
    inputs = {number: entry for number, entry in entries.items() if is_input_entry(entry)}
    events = {number: entry for number, entry in entries.items() if number not in inputs}
    receipts = dict(zip(events, await send(http, events.values()), strict=True))
    refused = {
        number: receipt.error
        for number, receipt in receipts.items()
        if receipt.error and receipt.error.code not in harmless
    }
    if events:
        backlog.settle([number for number in events if number not in refused], refused)
    for problem in refused.values():
        log.warning("factbus refused an event, which was set aside: %s (%s)", problem.message, problem.code)
    for receipt in receipts.values():
        if receipt.status == "quarantined":
            log.warning("factbus quarantined event %s: its version is not supported.", receipt.id)
    for number, entry in inputs.items():
        await send_input(http, entry)
        backlog.settle([number], {})
    return len(entries)
