"""The shapes that a delivery's body can take."""

import html
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from factbus.events.catalog import CATALOG
from factbus.events.event import envelope
from factbus.events.record import Record
from factbus.features.webhooks.api import FormatName
from factbus.features.webhooks.ocsf import ocsf_event

_SENTINEL_COLUMNS = {"ID": "EventId", "Type": "EventType", "Time": "EventTime"}
_SLACK_FIELDS = 10  # Slack's limit for one section
_SLACK_CHARACTERS = 300  # far enough under its limits to survive escaping
_SLACK_HEADLINES = {
    "finding.reported": "{Title} ({Severity})",
    "approval.requested": "Approval needed: {Action}",
    "approval.resolved": "Approval {Outcome}: {Action}",
    "edge.observed": "{OriginRef} → {ResourceRef} ({Mode})",
    "admin.recorded": "Administration: {action}",
    "eventing.test": "This is a test from factbus.",
}


class BodyFormat(NamedTuple):
    """How to write one event, how to join several, and the content type of each."""

    write: Callable[[Record], bytes]
    join: Callable[[Sequence[bytes]], bytes] = lambda events: b"[%b]" % b",".join(events)
    content_type: str = "application/json"
    batch_content_type: str = "application/json"


def format_named(name: FormatName, *, public_url: str) -> BodyFormat:
    match name:
        case "envelope":
            return BodyFormat(envelope)
        case "cloudevents":
            return BodyFormat(
                cloud_event,
                content_type="application/cloudevents+json; charset=utf-8",
                batch_content_type="application/cloudevents-batch+json; charset=utf-8",
            )
        case "ocsf":
            return BodyFormat(ocsf_event)
        case "splunk_hec":
            return BodyFormat(splunk_event, join=b"\n".join)  # a collector takes objects end to end
        case "sentinel":
            return BodyFormat(sentinel_row)
        case "slack":
            return BodyFormat(lambda record: slack_message(record, public_url))


def cloud_event(record: Record) -> bytes:
    """CloudEvents 1.0, in the structured JSON mode."""
    header = record.header
    attributes = {
        "specversion": "1.0",
        "id": header.event_id,
        "source": f"/factbus/{quote(header.tenant_id, safe='')}/{quote(record.source, safe='')}",
        "type": header.event_type,
        "time": header.event_time,
        "datacontenttype": "application/json",
        "tenant": header.tenant_id,
        # Text, because an integer attribute has only 32 bits; padded, because this extension is compared as text.
        "sequence": f"{header.sequence:020d}",
    }
    if record.type not in CATALOG or CATALOG[record.type].has_context:
        context = {
            "actortype": header.actor and header.actor.type,
            "actorid": header.actor and header.actor.id,
            "executionid": header.execution_id,
            "parentexecutionid": header.parent_execution_id,
            "parenteventid": header.parent_event_id,
            "environment": header.environment,
            "region": header.region,
        }
        attributes |= {name: value for name, value in context.items() if value}
    return msgspec.json.encode({**attributes, "data": msgspec.Raw(record.payload or b"null")})


def splunk_event(record: Record) -> bytes:
    """For Splunk's HTTP Event Collector."""
    return msgspec.json.encode(
        {
            "time": max(round(record.header.event_time.timestamp(), 3), 0),  # a collector refuses a negative time
            "source": record.source,
            "sourcetype": f"factbus:{record.type}",
            "event": msgspec.Raw(envelope(record)),
        }
    )


def sentinel_row(record: Record) -> bytes:
    """For Azure Monitor's Logs Ingestion API, whose tables need `TimeGenerated` and reserve `Type` and `id`."""
    event = msgspec.json.decode(envelope(record), type=dict[str, msgspec.Raw])
    row = {_SENTINEL_COLUMNS.get(name, name): value for name, value in event.items()}
    return msgspec.json.encode({"TimeGenerated": event["Time"], **row})


def slack_message(record: Record, public_url: str) -> bytes:
    """For a Slack incoming webhook. An event's text can never become a mention, a link or markup."""
    payload = msgspec.json.decode(record.payload or b"{}")
    headline = _headline(record.type, payload)
    fields = [_plain(f"{name}: {value}") for name, value in _leaves(payload)][:_SLACK_FIELDS]
    where = f"{record.type} from {record.source} in {record.header.tenant_id}"
    page = f"{public_url.rstrip('/')}/console" + (f"/events/{record.seq}" if record.seq else "")
    link = {"type": "mrkdwn", "text": f"<{_escaped(page)}|Open in the console>", "verbatim": True}
    blocks = [
        {"type": "section", "text": _plain(headline)},
        *([{"type": "section", "fields": fields}] if fields else []),
        {"type": "context", "elements": [_plain(f"{where}, {record.header.event_time:%Y-%m-%d %H:%M} UTC"), link]},
    ]
    notification = _escaped(_shortened(f"{record.type}: {headline}"))
    return msgspec.json.encode({"text": notification, "mrkdwn": False, "unfurl_links": False, "blocks": blocks})


def _headline(type: str, payload: Any) -> str:
    try:
        return _SLACK_HEADLINES[type].format_map(payload)
    except KeyError:
        return CATALOG[type].description if type in CATALOG else type


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, f"{name}.{key}" if name else key)
    elif value not in (None, "", []):
        yield name, ", ".join(map(str, value)) if isinstance(value, list) else value


def _plain(text: str) -> dict[str, object]:
    return {"type": "plain_text", "text": _escaped(_shortened(text)), "emoji": False}


def _shortened(text: str) -> str:
    return text if len(text) <= _SLACK_CHARACTERS else text[: _SLACK_CHARACTERS - 1] + "…"


def _escaped(text: str) -> str:
    return html.escape(text, quote=False)
