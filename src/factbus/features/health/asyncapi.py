"""The catalog as an AsyncAPI 3.0 document."""

import json
from functools import cache
from typing import Any

import yaml

from factbus.events.catalog import CATALOG, EventType
from factbus.events.schemas import Schema, schema_of
from factbus.events.submission import ID_PATTERN, ContextForm

_HEADERS = {
    "X-Olivares-Event": "The event's id, the same on every retry and replay. Deduplicate on it.",
    "X-Olivares-Event-Type": "The event's type.",
    "X-Olivares-Delivery": "The delivery's id. A replay is a new delivery of the same event.",
    "X-Olivares-Timestamp": "When the request was signed, in Unix seconds.",
    "X-Olivares-Signature": "`t=<timestamp>,v1=<hex HMAC-SHA256 of timestamp.body>`.",
}


@cache
def asyncapi_yaml() -> str:
    # Through JSON, so that a schema used twice is written twice rather than as a YAML alias.
    return yaml.safe_dump(json.loads(json.dumps(_document())), sort_keys=False, allow_unicode=True, width=120)


def _document() -> dict[str, Any]:
    entries = CATALOG.values()
    headers = {name: {"type": "string", "description": description} for name, description in _HEADERS.items()}
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "factbus events",
            "version": "1.0.0",
            "description": "Every event that factbus delivers. Delivery is at least once: deduplicate on `ID`.",
        },
        "defaultContentType": "application/json",
        "channels": {entry.name: _channel(entry) for entry in entries},
        "operations": {f"deliver.{entry.name}": _operation(entry) for entry in entries},
        "components": {
            "messages": {entry.name: _message(entry) for entry in entries},
            "schemas": {
                "WebhookHeaders": {"type": "object", "properties": headers},
                "Context": schema_of(ContextForm) | {"title": "Context", "description": "Who acted, and in which run."},
                **{payload.__name__: _tolerant(schema_of(payload)) for entry in entries for payload in entry.payloads},
            },
        },
    }


def _channel(entry: EventType) -> dict[str, Any]:
    return {
        "address": entry.name,
        "description": entry.description,
        "messages": {entry.name: _ref(f"components/messages/{entry.name}")},
        "x-stability": entry.stability,
        "x-permission": entry.permission,
        "x-transport": entry.transport,
    }


def _operation(entry: EventType) -> dict[str, Any]:
    return {
        "action": "send",
        "summary": f"Sent to subscribers who hold {entry.permission}.",
        "channel": _ref(f"channels/{entry.name}"),
        "messages": [_ref(f"channels/{entry.name}/messages/{entry.name}")],
    }


def _message(entry: EventType) -> dict[str, Any]:
    shapes = [_ref(f"components/schemas/{payload.__name__}") for payload in entry.payloads]
    fields = {
        "ID": {"type": "string", "pattern": ID_PATTERN},
        "Type": {"type": "string", "const": entry.name},
        "Tenant": {"type": "string"},
        "Source": {"type": "string", "description": "What sent the event."},
        "Time": {"type": "string", "format": "date-time", "description": "When it happened, by the sender's clock."},
        "Seq": {"type": "integer", "minimum": 1, "description": "Its place in the tenant's log."},
        "Payload": shapes[0] if len(shapes) == 1 else {"oneOf": shapes},
    }
    optional = {"PayloadVersion": {"type": "string"}, "Context": _ref("components/schemas/Context")}
    return {
        "name": entry.name,
        "summary": entry.description,
        "headers": _ref("components/schemas/WebhookHeaders"),
        "payload": {
            "type": "object",
            "properties": fields | (optional if entry.has_context else {}),
            "required": [*fields],
        },
    }


def _tolerant(schema: Schema) -> Schema:
    """We refuse unknown fields from producers, but a consumer made from this document must survive added ones."""
    return {keyword: value for keyword, value in schema.items() if keyword != "additionalProperties"}


def _ref(path: str) -> dict[str, str]:
    return {"$ref": f"#/{path}"}
