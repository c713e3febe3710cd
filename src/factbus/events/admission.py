"""Admitting an event: it is checked, fingerprinted and masked, and comes out as a `Draft`."""

from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from factbus.errors import InvalidError
from factbus.events.canonical import canonical
from factbus.events.catalog import CATALOG, CUSTOM_PREFIX, EVIDENCE_TYPES, EventType
from factbus.events.event import Event
from factbus.events.fast_path import admit_plain
from factbus.events.field_rules import fitted
from factbus.events.fingerprints import fingerprint_of, id_of
from factbus.events.limits import bounded_canonical, check_values, read_json
from factbus.events.masking import excerpt
from factbus.events.normalising import fold, normalise, parse_time, suggestion
from factbus.events.payloads import ApprovalRecorded, FindingReport, ObservedText, Payload
from factbus.events.protection import Protector
from factbus.events.record import NO_CONTEXT, Context, Draft, Source
from factbus.events.schemas import schema_of
from factbus.events.sender import Sender, check_envelope, check_payload
from factbus.events.submission import (
    DEFAULT_SOURCE,
    EVENT_YEARS,
    Submission,
    UnsupportedVersionError,
    read_submission,
)
from factbus.ids import new_id

_encode = msgspec.json.Encoder().encode


class UnknownTypeError(InvalidError):
    code = "unknown_type"


def admit(item: bytes | Raw, sender: Sender) -> Draft:
    """Admit one event as it was sent, or raise an error that names the field at fault."""
    return admit_plain(item, sender) or admit_json(read_json(item), sender)


def admit_event(event: Event, sender: Sender) -> Draft:
    """Admit a typed event, with the same outcome as if it had been sent as JSON."""
    return _admit_plain_event(event, sender) or admit_json(msgspec.to_builtins(event, str_keys=True), sender)


def _admit_plain_event(event: Event, sender: Sender) -> Draft | None:
    # Plain JSON is left out, since a NaN in it would be encoded as null.
    if not isinstance(event.payload, Payload):
        return None
    try:
        encoded = _encode(event)
    except UnicodeError:
        return None
    return admit_plain(encoded, sender, keys_are_distinct=True)


def admit_json(event: Any, sender: Sender) -> Draft:
    check_values(event)
    submission = read_submission(event)
    entry = CATALOG.get(submission.type)
    check_envelope(submission, entry, sender)
    protector = Protector(sender.key)
    if entry:
        submission.payload = _normalised_payload(submission, entry)
        check_payload(submission, entry, submission.payload, sender)
        return _draft(submission, submission.payload, protector, sender)
    if (custom := sender.custom_types.get(submission.type)) is None:
        raise _unknown_type(submission, sender)
    bounded_canonical(submission.payload, submission.names.payload)
    version, schema = custom.check(submission)
    protector.policy = f"{submission.type}@{version}"
    draft = _draft(submission, protector.apply_classes(submission.payload, schema, "payload"), protector, sender)
    draft.payload_version = version
    return draft


def built_in(
    type: str,
    payload: Struct,
    *,
    source: str,
    now: datetime,
    id: str | None = None,
    submitted_by: str | None = None,
    context: Context = NO_CONTEXT,
    key: bytes | None = None,
) -> Draft:
    """Admit an event from one of the server's own modules. `key` is needed to tokenise a human actor.

    With an `id`, the same payload is the same submission whenever it is made. Without one, it never is.
    A finding that has no other detail gets the hash of its title.
    """
    if isinstance(payload, FindingReport) and not payload.detail_hash:
        payload = replace(payload, detail_hash=sha256(excerpt(payload.title).encode()).hexdigest())
    known_context = None if context == NO_CONTEXT else context
    event = Event(id=id or new_id(), type=type, source=source, payload=payload, context=known_context)
    module = Sender(tenant="", token_id=submitted_by, may_administer=True, key=key or b"", now=now)
    # An approval shows who decided it, which would give away the pseudonym that they have elsewhere.
    scope = payload.approval_id if isinstance(payload, ApprovalRecorded) else None
    if key and not scope and (draft := _admit_plain_event(event, module)):
        return draft
    plain = msgspec.to_builtins(event)
    check_values(plain)
    submission = read_submission(plain)
    submission.payload = _normalised_payload(submission, CATALOG[type])
    return _draft(submission, submission.payload, Protector(key, scope), module)


def _normalised_payload(submission: Submission, entry: EventType) -> dict[str, Any]:
    names, version = submission.names, submission.payload_version
    if version and not version.startswith("1."):
        raise UnsupportedVersionError(entry.name, version, field=names.payload_version, hint="This server reads 1.x.")
    shapes = [schema_of(payload) for payload in entry.payloads]
    if len(shapes) > 1:
        given = set(map(fold, submission.payload))
        shapes.sort(key=lambda shape: len(given ^ set(map(fold, shape["properties"]))))
    payload: dict[str, Any] = normalise(submission.payload, shapes[0], names.payload)
    return payload


def _draft(submission: Submission, payload: dict[str, Any], protector: Protector, sender: Sender) -> Draft:
    names, source = submission.names, submission.source or DEFAULT_SOURCE
    as_sent = bounded_canonical(submission.payload, names.payload)
    digest = fingerprint_of(submission, as_sent, sender.key)
    time = _time(submission)
    entry = CATALOG.get(submission.type)
    payload = _masked_payload(payload, entry, protector) if entry else protector.mask(payload, "payload")
    extensions, claims = submission.extensions, submission.producer
    if extensions:
        bounded_canonical(extensions, "extensions")
        extensions = protector.mask(protector.without_content(extensions, {}, "extensions"), "extensions")
    draft = Draft(
        id=id_of(submission.id, time, digest, sender.key, names.id),
        type=submission.type,
        source=Source(
            protector.mask(source.service, "source.service"), protector.mask(source.version, "source.version")
        ),
        time=time or sender.now.astimezone(UTC),
        payload=as_sent if payload is submission.payload else canonical(payload),
        fingerprint=digest,
        submitted_by=sender.token_id,
        context=protector.context(submission.context),
        payload_version=submission.payload_version,
        producer=canonical(protector.mask(claims, "producer")) if claims else None,
        extensions=canonical(extensions) if extensions else None,
    )
    draft.redaction, draft.identities = protector.redaction(), protector.identities or None
    return draft


def _masked_payload(sent: dict[str, Any], entry: EventType, protector: Protector) -> dict[str, Any]:
    payload, schema = sent, schema_of(entry.payloads[0])
    if entry.payloads[0] is ObservedText:
        payload = payload | {"Text": protector.replace(payload["Text"], excerpt(payload["Text"]), "payload.Text")}
    if entry.name in EVIDENCE_TYPES:
        payload = protector.without_content(payload, schema, "payload")
    payload = protector.apply_field_rules(protector.mask(payload, "payload"), schema)
    return sent if payload is sent else fitted(payload, schema)


def _time(submission: Submission) -> datetime | None:
    """When the envelope says that the event happened, or else when its payload does."""
    time, field = submission.time, submission.names.time
    if time is None and (entry := CATALOG.get(submission.type)) and (shape := entry.payloads[0]).time_field:
        name = shape.__struct_encode_fields__[shape.__struct_fields__.index(shape.time_field)]
        field = f"{submission.names.payload}.{name}"
        time = parse_time(submission.payload[name], field) if name in submission.payload else None
    if time and time.year not in EVENT_YEARS:
        raise InvalidError(
            f"{field} is before 1970 or after 8999.", field=field, hint="Send the time that it happened."
        )
    return time


def _unknown_type(submission: Submission, sender: Sender) -> InvalidError:
    field = submission.names.type
    if submission.type.startswith(CUSTOM_PREFIX):
        nearest = suggestion(submission.type, sender.custom_types)
        advice = "Register its schema first, with `factbus schemas add`."
    else:
        nearest = suggestion(submission.type, CATALOG)
        advice = f"GET /v1/m/eventing/event-types lists the types. Your own start with {CUSTOM_PREFIX!r}."
    hint = f"{nearest} {advice}" if nearest else advice
    return UnknownTypeError(f"{field} is not a known event type.", field=field, hint=hint)
