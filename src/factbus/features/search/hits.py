"""Describing what was found, from one record that names it."""

from typing import Any

import msgspec

from factbus.events.record import Record
from factbus.events.subjects import EventSubject
from factbus.features.search.api import HitKind, SearchHit


def kind_of(subject: EventSubject) -> HitKind:
    return "agent" if subject.kind == "actor" else subject.kind


def subject_hit(subject: EventSubject, record: Record) -> SearchHit:
    kind = kind_of(subject)
    return _hit(kind, subject.id, _title(kind, subject.id, record), record)


def event_hit(record: Record) -> SearchHit:
    return _hit("event", record.header.event_id, f"{record.type} from {record.source}", record)


def _hit(kind: HitKind, id: str, title: str, record: Record) -> SearchHit:
    header = record.header
    return SearchHit(
        kind=kind, id=id, title=title, seq=record.seq, time=header.event_time, execution_id=header.execution_id
    )


def _title(kind: HitKind, id: str, record: Record) -> str:
    """A tenant's own payload can have any shape, so each field is read only from the type that defines it."""
    payload: Any = msgspec.json.decode(record.payload or b"null")
    match kind:
        case "effect":
            made = payload["external_reference"]
            return " ".join(filter(None, (made.get("type"), made["id"], "in", made["system"])))
        case "approval":
            return f"Approval of {payload['Action']}"
        case "run" if record.type == "request.accepted" and payload.get("name"):
            return str(payload["name"])
        case "run" if record.header.actor:
            return f"Run {id}, with {record.header.actor.id}"
        case "resource" if record.type == "edge.observed":
            return f"{payload['ResourceKind']} {id}"
    return f"{kind.capitalize()} {id}"
