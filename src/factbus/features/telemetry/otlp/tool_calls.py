"""Counting a tool call once, when its reports share no id.

- An MCP call may be traced by the agent's framework, the MCP client and the server, which share only the trace's id.
  Within a trace, a tool span is taken for a call of the same tool that another reporter has reported and this one has
  not. Its events then take that call's ids, so the log keeps one of each.
- Gemini CLI's calls have no id at all. The hook and the server each number a session's calls of one tool that ended
  the same way. The nth from each then share an id, so the log holds as many calls as the more complete one reported.
"""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from factbus.events.record import Draft
from factbus.features.telemetry.calls.reports import key_of
from factbus.features.telemetry.calls.tables import KEPT_FOR, TOTALS_KEPT_FOR, RunningTotals
from factbus.features.telemetry.otlp.facts import ToolReport, UnnumberedCall
from factbus.ledger.change import Change

# Bounds what is stored for one trace. The reports of a call arrive within seconds of each other.
MAX_CALLS_KEPT = 200


class _KnownCall(Struct, array_like=True):
    """`spans` has each reporter's span id."""

    tool: str
    end_ns: int
    event_ids: list[str]
    spans: dict[str, str]


class _TraceTools(Struct, array_like=True):
    calls: list[_KnownCall] = []


def shared_ids(change: Change, reports: Sequence[ToolReport]) -> dict[str, str | None]:
    """The ids to give the events of calls that were reported before, by their own. None means to leave one out."""
    if not reports:
        return {}
    traces = RunningTotals(change.tx, change.tenant, _TraceTools, (report.trace for report in reports))
    ids: dict[str, str | None] = {}
    for report in sorted(reports, key=lambda report: report.reporter):
        calls = traces.setdefault(report.trace, _TraceTools()).calls
        if (call := _same_call(report, calls)) is None:
            calls.append(_KnownCall(report.tool, report.end_ns, report.event_ids, {report.reporter: report.span_id}))
            del calls[:-MAX_CALLS_KEPT]
            continue
        call.spans[report.reporter] = report.span_id
        if not report.reporter:
            # The framework knows the agent, so its edge is still offered: the server's may be waiting for a name.
            ids |= zip(report.event_ids, call.event_ids, strict=True)
        elif report.event_ids != call.event_ids:
            ids |= dict.fromkeys(report.event_ids)
    traces.save(memory=KEPT_FOR)
    return ids


def _same_call(report: ToolReport, calls: list[_KnownCall]) -> _KnownCall | None:
    if resent := next((call for call in calls if call.spans.get(report.reporter) == report.span_id), None):
        return resent
    alike = (call for call in calls if report.reporter not in call.spans and _is_same_tool(call.tool, report.tool))
    return min(alike, key=lambda call: abs(call.end_ns - report.end_ns), default=None)


def _is_same_tool(one: str, other: str) -> bool:
    """A framework may put the server's name in front, as in `tickets_lookup`."""
    short, long = sorted((one, other), key=len)
    return short == long or (long.endswith(short) and not long[-len(short) - 1].isalnum())


def numbered(change: Change, calls: list[tuple[UnnumberedCall, list[Draft]]]) -> list[Draft]:
    """The drafts of the calls that are new, under their final ids."""
    if not calls:
        return []
    series = [key_of("tool calls", call.session, call.tool, drafts[0].type) for call, drafts in calls]
    counts = RunningTotals(change.tx, change.tenant, int, series)
    numbers = RunningTotals(change.tx, change.tenant, int, (call.key for call, _ in calls))
    found: list[Draft] = []
    for key, (call, drafts) in zip(series, calls, strict=True):
        if call.key not in numbers:
            numbers[call.key] = counts.get(key, 0)
            counts[key] = numbers[call.key] + 1
            found += _with_ids(call, numbers[call.key], drafts)
    counts.save(memory=TOTALS_KEPT_FOR)
    numbers.save(memory=KEPT_FOR)
    return found


def _with_ids(call: UnnumberedCall, number: int, drafts: list[Draft]) -> Iterator[Draft]:
    outcome, *edges = drafts
    for index, draft in [(0, outcome), *enumerate(edges)]:
        yield replace(draft, id=call.agent.event_id(call.session, f"{call.tool}#{number}", draft.type, index))
