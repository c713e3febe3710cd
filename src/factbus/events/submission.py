"""The two envelopes that an event arrives in, the short form and the long, read into one shape."""

import re
from datetime import datetime
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct

from factbus.errors import InvalidError
from factbus.events.normalising import normalise, parse_time
from factbus.events.payloads.fields import Integer, PascalCasePayload, Payload, Time
from factbus.events.record import NO_CONTEXT, SCHEMA_VERSION, Actor, Context, Source
from factbus.events.schemas import schema_of

ID_PATTERN = "^[!-~]{1,200}$"
MAX_LINE = 200
DEFAULT_SOURCE = Source("api")
EVENT_YEARS = range(1970, 9000)
Version = tuple[int, int, int]

_VERSION = re.compile(r"v?([0-9]{1,6})(?:\.([0-9]{1,6}))?(?:\.([0-9]{1,6}))?(?:[-+][\w.+-]{1,40})?", re.ASCII)

SubmittedId = Annotated[
    str, Meta(pattern=f"^$|{ID_PATTERN}", description="An id is up to 200 visible ASCII characters.")
]
OneLine = Annotated[
    str,
    Meta(max_length=MAX_LINE, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$", description="Send text with no control characters."),
]


class OpenForm(Payload, frozen=True, kw_only=True):
    keeps_unknown_fields = True


class ActorForm(OpenForm, frozen=True, kw_only=True):
    type: OneLine
    id: OneLine
    credential_id: OneLine | None = None


class SourceForm(OpenForm, frozen=True, kw_only=True):
    service: OneLine
    version: OneLine | None = None


class IntegrityForm(OpenForm, frozen=True, kw_only=True):
    canonicalization: OneLine | None = None
    hash_algorithm: OneLine | None = None
    payload_hash: OneLine | None = None
    previous_event_hash: OneLine | None = None


class ContextForm(OpenForm, frozen=True, kw_only=True):
    actor: ActorForm | None = None
    execution_id: OneLine | None = None
    parent_execution_id: OneLine | None = None
    parent_event_id: OneLine | None = None
    environment: OneLine | None = None
    region: OneLine | None = None


class LongForm(ContextForm, frozen=True, kw_only=True):
    schema_version: str | Integer
    event_id: SubmittedId | None = None
    event_type: OneLine
    tenant_id: OneLine | None = None
    source: SourceForm | None = None
    event_time: Time | None = None
    payload_version: str | Integer | None = None
    payload: dict[str, Any]
    sequence: Integer | None = None
    observed_at: OneLine | None = None
    integrity: IntegrityForm | None = None


class ShortForm(PascalCasePayload, frozen=True, kw_only=True):
    id: SubmittedId | None = None
    type: OneLine
    tenant: OneLine | None = None
    source: OneLine | None = None
    time: Time | None = None
    seq: Integer | None = None  # ignored, so that what was read from one log can be sent to another
    payload: dict[str, Any]
    payload_version: str | Integer | None = None
    context: ContextForm | None = None


class FieldNames(NamedTuple):
    """What a form calls its fields, so that an error names them as the sender did."""

    id: str
    type: str
    tenant: str
    source: str
    time: str
    payload: str
    payload_version: str


SHORT_NAMES = FieldNames("ID", "Type", "Tenant", "Source", "Time", "Payload", "PayloadVersion")
LONG_NAMES = FieldNames(
    "event_id", "event_type", "tenant_id", "source.service", "event_time", "payload", "payload_version"
)


class Submission(Struct, kw_only=True):
    """What the sender said, before any default is filled in or any secret masked."""

    names: FieldNames
    id: str | None
    type: str
    tenant: str | None
    source: Source | None
    time: datetime | None
    payload: dict[str, Any]
    payload_version: str | None
    context: Context
    producer: dict[str, Any]
    extensions: dict[str, Any]


class UnsupportedVersionError(InvalidError):
    """Nothing is known to be wrong with the event, but it cannot be checked yet."""

    code = "unsupported_version"

    def __init__(self, of: str, version: str, *, field: str, hint: str) -> None:
        super().__init__(f"Version {version} of {of} is not supported.", field=field, hint=hint)
        self.version = version


def parse_version(given: object, field: str) -> Version:
    if not (match := _VERSION.fullmatch(str(given))):
        raise InvalidError(f"{field} is not a version.", field=field, hint='Write it like "1.0.0".')
    return int(match[1]), int(match[2] or 0), int(match[3] or 0)


def version_text(given: object, field: str) -> str:
    return "{}.{}.{}".format(*parse_version(given, field))


def read_submission(event: Any) -> Submission:
    if isinstance(event, dict) and event.get("schema_version") is not None:
        return _read_long(event)
    if isinstance(event, dict) and "event_type" in event:
        raise InvalidError("schema_version is missing.", field="schema_version", hint=f'Add "{SCHEMA_VERSION}".')
    return _read_short(event)


def _read_short(event: Any) -> Submission:
    form = normalise(event, schema_of(ShortForm), "")
    extensions = _take_unknown(form.get("Context", {}), ContextForm)
    return Submission(
        names=SHORT_NAMES,
        id=form.get("ID") or None,
        type=form["Type"],
        tenant=form.get("Tenant"),
        source=Source(form["Source"]) if form.get("Source") else None,
        time=parse_time(form["Time"], "Time") if "Time" in form else None,
        payload=form["Payload"],
        payload_version=version_text(form["PayloadVersion"], "PayloadVersion") if "PayloadVersion" in form else None,
        context=_context(form["Context"]) if "Context" in form else NO_CONTEXT,
        producer={},
        extensions=extensions,
    )


def _read_long(event: dict[str, Any]) -> Submission:
    version = version_text(event["schema_version"], "schema_version")
    if not version.startswith("1."):
        hint = "This server reads 1.x. The version of your own type goes in payload_version."
        raise UnsupportedVersionError("the envelope", version, field="schema_version", hint=hint)
    form = normalise(event, schema_of(LongForm), "")
    extensions = _take_unknown(form, LongForm)
    claims = {name: form[name] for name in ("sequence", "observed_at", "integrity") if name in form}
    if "observed_at" in claims:
        parse_time(claims["observed_at"], "observed_at")
    if version != SCHEMA_VERSION:
        claims["schema_version"] = version
    return Submission(
        names=LONG_NAMES,
        id=form.get("event_id") or None,
        type=form["event_type"],
        tenant=form.get("tenant_id"),
        source=Source(**form["source"]) if form.get("source", {}).get("service") else None,
        time=parse_time(form["event_time"], "event_time") if "event_time" in form else None,
        payload=form["payload"],
        payload_version=version_text(form["payload_version"], "payload_version") if "payload_version" in form else None,
        context=_context(form),
        producer=claims,
        extensions=extensions,
    )


def _take_unknown(form: dict[str, Any], shape: type[OpenForm]) -> dict[str, Any]:
    """Move what we do not know out of the envelope: a header is kept for ever, and extensions can be erased."""
    known = schema_of(shape)["properties"]
    unknown = {name: form.pop(name) for name in list(form) if name not in known}
    for name, part in (("actor", ActorForm), ("source", SourceForm), ("integrity", IntegrityForm)):
        if name in form and (within := _take_unknown(form[name], part)):
            unknown[name] = within
    return unknown


def _context(form: dict[str, Any]) -> Context:
    members = {name: form[name] for name in Context.__struct_fields__ if form.get(name)}
    if "actor" in members:
        members["actor"] = Actor(**members["actor"])
    return Context(**members)
