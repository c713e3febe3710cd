"""Ids for tool calls that come with none, as Gemini CLI's do.

The hook and the server each number a session's calls of one tool that ended the same way. The nth from the hook and
the nth from telemetry then share an id, so the log holds as many calls as the more complete of the two reported.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from factbus.events.record import Draft
from factbus.features.telemetry.calls.reports import key_of
from factbus.features.telemetry.calls.tables import MEMORY, MEMORY_OF_TOTALS, Tallies
from factbus.features.telemetry.otlp.facts import UnnumberedCall
from factbus.ledger.change import Change


def numbered(change: Change, calls: list[tuple[UnnumberedCall, list[Draft]]]) -> list[Draft]:
    """The drafts of the calls that are new, under their final ids."""
    if not calls:
        return []
    series = [key_of("tool calls", call.session, call.tool, drafts[0].type) for call, drafts in calls]
    counts = Tallies(change.tx, change.tenant, int, series)
    numbers = Tallies(change.tx, change.tenant, int, (call.key for call, _ in calls))
    found: list[Draft] = []
    for key, (call, drafts) in zip(series, calls, strict=True):
        if call.key not in numbers:
            numbers[call.key] = counts.get(key, 0)
            counts[key] = numbers[call.key] + 1
            found += _with_ids(call, numbers[call.key], drafts)
    counts.save(memory=MEMORY_OF_TOTALS)
    numbers.save(memory=MEMORY)
    return found


def _with_ids(call: UnnumberedCall, number: int, drafts: list[Draft]) -> Iterator[Draft]:
    outcome, *edges = drafts
    for index, draft in [(0, outcome), *enumerate(edges)]:
        yield replace(draft, id=call.agent.event_id(call.session, f"{call.tool}#{number}", draft.type, index))
