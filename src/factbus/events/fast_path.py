"""Admitting the commonest events in one typed decode: observations and evidence, in either form.

It takes an event that is spelled as the schema spells it, has no unknown field, and whose payload needs no masking.
Any other is left to `admit_json`. For the events that it does take, both give the same draft.
"""

import re
from collections.abc import Callable
from datetime import UTC
from functools import cache, lru_cache, reduce
from operator import attrgetter, or_
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, defstruct
from msgspec.structs import asdict, astuple

from factbus.events.catalog import CATALOG, EVIDENCE_TYPES
from factbus.events.field_rules import FIELD_RULES, KIND_OF_REFERENCE, FieldRule
from factbus.events.fingerprints import envelope_rest, event_fingerprint, id_of
from factbus.events.limits import MAX_PAYLOAD_BYTES, read_json
from factbus.events.masking import holds_no_secret, is_clean, without_addresses
from factbus.events.normalising import fold, parse_time
from factbus.events.payloads import CostSample, Payload
from factbus.events.protection import Protector
from factbus.events.record import Actor, Context, Draft, Redaction, Source
from factbus.events.schemas import schema_of
from factbus.events.sender import Sender, has_excess_cache, is_reserved
from factbus.events.strict_forms import (
    StrictContext,
    StrictForm,
    StrictLongForm,
    StrictShortForm,
    StrictSource,
    parts_of,
    strict_payload,
)
from factbus.events.submission import (
    DEFAULT_SOURCE,
    EVENT_YEARS,
    ID_PATTERN,
    MAX_LINE,
)


class _Plan(NamedTuple):
    """Where to look in one class of payload, by attribute."""

    texts: Callable[[Any], tuple[str | None, ...]]
    collections: tuple[str, ...]
    parts: tuple[tuple[str, "_Plan"], ...]
    open_enums: tuple[tuple[str, frozenset[str], frozenset[str]], ...]
    field_rules: tuple[tuple[str, FieldRule], ...]
    references: tuple[tuple[str, str], ...]  # each with the attribute that gives its kind


class _Origin(NamedTuple):
    """What follows from the part of an envelope that a run's events share."""

    sent_source: Source | None
    sent_context: Context
    context: Context
    rest: bytes
    redaction: Redaction | None
    identities: dict[str, str]


def _plan(shape: type[Payload]) -> _Plan:
    fields = dict(zip(shape.__struct_fields__, schema_of(shape)["properties"].values(), strict=True))
    free_text = [name for name, f in fields.items() if f["type"] == "string" and not f.keys() & {"enum", "format"}]
    attributes = dict(zip(shape.__struct_encode_fields__, shape.__struct_fields__, strict=True))
    parts = parts_of(shape)
    return _Plan(
        texts=attrgetter(*free_text),
        collections=tuple(name for name, f in fields.items() if f["type"] in ("object", "array") and name not in parts),
        parts=tuple((name, _plan(part)._replace(field_rules=())) for name, part in parts.items()),
        open_enums=tuple(
            (name, frozenset(f["examples"]), frozenset(map(fold, f["examples"])))
            for name, f in fields.items()
            if "examples" in f
        ),
        field_rules=tuple((attributes[name], rule) for name, rule in FIELD_RULES.items() if name in attributes),
        references=tuple(
            (attributes[name], attributes[kind]) for name, kind in KIND_OF_REFERENCE.items() if name in attributes
        ),
    )


_MAX_ENVELOPE_BYTES = 4096  # which bounds what `_origin` keeps
_SHAPES = {name: it.payloads[0] for name, it in CATALOG.items() if it.transport == "typed" or name in EVIDENCE_TYPES}
_encode = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_cache_tokens = attrgetter("cache_read_tokens", "cache_creation_1h_tokens", "cache_creation_5m_tokens")
_is_id = re.compile(ID_PATTERN).fullmatch


@cache
def _reader(form: type[StrictForm]) -> tuple[Callable[[bytes], Any], dict[type, tuple[str, _Plan]]]:
    """A decoder of the form, and the type and plan of each class that it gives. Made when first needed."""
    plans: dict[type, tuple[str, _Plan]] = {
        defstruct(name, [("payload", strict_payload(shape))], bases=(form,), kw_only=True, tag=name): (
            name,
            _plan(shape),
        )
        for name, shape in _SHAPES.items()
    }
    return msgspec.json.Decoder(reduce(or_, plans)).decode, plans


def admit_plain(item: bytes | Raw, sender: Sender, *, keys_are_distinct: bool = False) -> Draft | None:
    """`keys_are_distinct` is for JSON that we encoded ourselves."""
    if len(item) > MAX_PAYLOAD_BYTES:
        return None
    item = bytes(item)
    decode, plans = _reader(StrictLongForm if item.find(b'"event_type"') >= 0 else StrictShortForm)
    try:
        event = decode(item)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return None
    (name, plan), payload, given_id = plans[type(event)], event.payload, event.id
    own_time = payload.time_field and getattr(payload, payload.time_field)
    time = event.time or own_time
    if (own_time and own_time.tzinfo is not UTC) or (time and (time.tzinfo is not UTC or time.year not in EVENT_YEARS)):
        return None
    if (event.tenant and event.tenant != sender.tenant) or not (given_id is None or _is_id(given_id)):
        return None
    if not _is_plain(payload, plan):
        return None
    if isinstance(payload, CostSample) and has_excess_cache(payload.input_tokens, _cache_tokens(payload)):
        return None
    encoded = _encode_sorted(payload)
    # To msgspec, a pattern's `$` also matches before a final line break.
    if encoded.find(b'\\n"') >= 0 or (not sender.may_administer and _may_need_admin(encoded)):
        return None
    if len(item) - len(encoded) > _MAX_ENVELOPE_BYTES:
        return None
    if (origin := _origin(event.source, event.context, event.payload_version, sender.key)) is None:
        return None
    if not keys_are_distinct and _may_repeat_a_key(item, event):
        read_json(item)  # which refuses it, if so
    rest, sent = origin.rest, origin.sent_source
    if claims := event.claims:
        if not _are_plain_claims(claims):
            return None
        rest = envelope_rest(sent, origin.sent_context, event.payload_version, producer=claims)
    digest = event_fingerprint(sender.key, given_id, name, sent.service if sent else None, event.time, encoded + rest)
    return Draft(
        id=id_of(given_id, time, digest, sender.key, event.names.id),
        type=name,
        source=sent or DEFAULT_SOURCE,
        time=time or sender.now.astimezone(UTC),
        payload=encoded,
        fingerprint=digest,
        submitted_by=sender.token_id,
        context=origin.context,
        payload_version=event.payload_version,
        producer=_encode_sorted(claims) if claims else None,
        redaction=origin.redaction,
        identities=origin.identities or None,
    )


def _is_plain(payload: Any, plan: _Plan) -> bool:
    """Whether nothing in the payload needs masking, respelling, or RFC 8785's own order of keys."""
    for name, spellings, folded in plan.open_enums:
        value = getattr(payload, name)
        if value and value not in spellings and fold(value) in folded:
            return False
    for name in plan.collections:
        if (members := getattr(payload, name)) and not ("".join(members).isascii() and is_clean(members)):
            return False
    for name, inner in plan.parts:
        if (part := getattr(payload, name)) and not _is_plain(part, inner):
            return False
    for name, rule in plan.field_rules:
        if (value := getattr(payload, name)) and rule(value, None) != value:
            return False
    for name, kind in plan.references:
        if getattr(payload, kind) == "session" and without_addresses(value := getattr(payload, name)) != value:
            return False
    return all(map(holds_no_secret, filter(None, plan.texts(payload))))


@lru_cache(maxsize=1024)
def _origin(
    sent: str | StrictSource | None, where: StrictContext | None, version: str | None, key: bytes
) -> _Origin | None:
    source = Source(*astuple(sent)) if isinstance(sent, StrictSource) else Source(sent) if sent else None
    members = asdict(where) if where else {}
    actor = members.pop("actor", None)
    lines = (*(astuple(source) if source else ()), *(astuple(actor) if actor else ()), *members.values())
    if not all(map(_is_plain_line, lines)):
        return None
    if source and is_reserved(source.service):
        return None
    context, protector = Context(actor=actor and Actor(**asdict(actor)), **members), Protector(key)
    return _Origin(
        sent_source=source,
        sent_context=context,
        rest=envelope_rest(source, context, version),
        context=protector.context(context),
        redaction=protector.redaction(),
        identities=protector.identities,
    )


def _are_plain_claims(claims: dict[str, Any]) -> bool:
    if not all(map(_is_plain_line, (claims.get("observed_at"), *claims.get("integrity", {}).values()))):
        return False
    if "observed_at" in claims:
        parse_time(claims["observed_at"], "observed_at")  # which refuses it, if it is no time
    return True


def _is_plain_line(text: str | None) -> bool:
    return text is None or (0 < len(text) <= MAX_LINE and text.isprintable() and holds_no_secret(text))


def _may_repeat_a_key(item: bytes, event: StrictForm) -> bool:
    """The decoder keeps the last of two, and what it dropped shows as quotes that are unaccounted for."""
    return item.count(b'"') != _encode(event).count(b'"') or item.find(b"\\u0022") >= 0


def _may_need_admin(payload: bytes) -> bool:
    text = payload.decode()
    return '":-' in text or '"Reverses":' in text or '"Source":"policy"' in text
