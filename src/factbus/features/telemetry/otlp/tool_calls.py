"""Counting an MCP call once, although the agent's framework, the MCP client and the server may each trace it.

They share no id but the trace's. Within a trace, a tool span is taken for a call that another reporter has told of,
and this one has not, if the tool is the same. Its events then take that call's ids, so the log keeps one of each.
"""

from collections.abc import Sequence

from msgspec import Struct

from factbus.features.telemetry.calls.tables import MEMORY, Tallies
from factbus.features.telemetry.otlp.facts import ToolReport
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
    traces = Tallies(change.tx, change.tenant, _TraceTools, (report.trace for report in reports))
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
    traces.save(memory=MEMORY)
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
