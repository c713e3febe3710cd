"""A message for a Slack incoming webhook. An event's text can never become a mention, a link or markup."""

import html
from collections.abc import Iterator
from typing import Any

import msgspec

from factbus.events.catalog import CATALOG
from factbus.events.record import Record

_MAX_FIELDS = 10  # Slack's limit for one section
_MAX_CHARACTERS = 300  # far enough under its limits to survive escaping
_HEADLINES = {
    "finding.reported": "{Title} ({Severity})",
    "approval.requested": "Approval needed: {Action}",
    "approval.resolved": "Approval {Outcome}: {Action}",
    "edge.observed": "{OriginRef} → {ResourceRef} ({Mode})",
    "admin.recorded": "Administration: {action}",
    "eventing.test": "This is a test from factbus.",
}


def slack_message(record: Record, public_url: str) -> bytes:
    payload = msgspec.json.decode(record.payload or b"{}")
    headline = _headline(record.type, payload)
    fields = [_plain(f"{name}: {value}") for name, value in _leaves(payload)][:_MAX_FIELDS]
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
        return _HEADLINES[type].format_map(payload)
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
    return text if len(text) <= _MAX_CHARACTERS else text[: _MAX_CHARACTERS - 1] + "…"


def _escaped(text: str) -> str:
    return html.escape(text, quote=False)
