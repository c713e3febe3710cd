"""Admitting the commonest event, a correctly spelled observation with nothing to mask, in one typed decode.

Any other event is left to `admit_json`. For the events that it does take, both give the same draft.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache, reduce
from operator import attrgetter, or_
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, defstruct

from factbus.events.catalog import CATALOG, EventType
from factbus.events.field_rules import FIELD_RULES, KIND_OF_REFERENCE, FieldRule
from factbus.events.fingerprints import FIRST_COPY_WINS, KEYED, fingerprint
from factbus.events.limits import MAX_PAYLOAD_BYTES, read_json
from factbus.events.masking import is_clean, scrub, without_addresses
from factbus.events.normalising import fold
from factbus.events.payloads import CostSample
from factbus.events.record import Draft, Source
from factbus.events.schemas import schema_of
from factbus.events.sender import Sender, has_excess_cache, is_reserved
from factbus.events.submission import DEFAULT_SOURCE, EVENT_YEARS, ID_PATTERN
from factbus.ids import derived_id


class _Plan(NamedTuple):
    """Where to look in one type's payload."""

    type: str
    time: Callable[[Any], datetime]
    texts: Callable[[Any], tuple[str | None, ...]]
    collections: tuple[str, ...]
    open_enums: tuple[tuple[str, frozenset[str], frozenset[str]], ...]
    field_rules: tuple[tuple[str, FieldRule], ...]
    references: tuple[tuple[str, str], ...]  # each with the attribute that gives its kind


def _strict_envelope(entry: EventType) -> type:
    payload = defstruct(entry.name, [], bases=entry.payloads, forbid_unknown_fields=True, gc=False)
    optional = [(name, str | None, None) for name in ("ID", "Tenant", "Source")]
    fields: list[Any] = [("Payload", payload), *optional, ("Time", datetime | None, None)]
    return defstruct(entry.name, fields, tag_field="Type", tag=entry.name, forbid_unknown_fields=True, gc=False)


def _plan(entry: EventType) -> _Plan:
    (payload,) = entry.payloads
    fields = dict(zip(payload.__struct_fields__, schema_of(payload)["properties"].values(), strict=True))
    free_text = [name for name, f in fields.items() if f["type"] == "string" and not f.keys() & {"enum", "format"}]
    attributes = dict(zip(payload.__struct_encode_fields__, payload.__struct_fields__, strict=True))
    return _Plan(
        type=entry.name,
        time=attrgetter(str(payload.time_field)),
        texts=attrgetter(*free_text),
        collections=tuple(name for name, f in fields.items() if f["type"] in ("object", "array")),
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


_ENVELOPE_QUOTES = 22  # around six keys, and five values that are strings
_PLANS = {_strict_envelope(entry): _plan(entry) for entry in CATALOG.values() if entry.transport == "typed"}
_decode: Callable[[bytes | Raw], Any] = msgspec.json.Decoder(reduce(or_, _PLANS)).decode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_cache_tokens = attrgetter("cache_read_tokens", "cache_creation_1h_tokens", "cache_creation_5m_tokens")
_is_hexadecimal = re.compile("[0-9a-f-]+").fullmatch
_is_id = re.compile(f"(?!{FIRST_COPY_WINS}|{KEYED}){ID_PATTERN}").fullmatch


def admit_plain(item: bytes | Raw, sender: Sender) -> Draft | None:
    if len(item) > MAX_PAYLOAD_BYTES:
        return None
    try:
        event = _decode(item)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return None
    plan, payload, given_id = _PLANS[type(event)], event.Payload, event.ID
    own_time = plan.time(payload)
    time = event.Time or own_time
    if own_time.tzinfo is not UTC or time.tzinfo is not UTC or time.year not in EVENT_YEARS:
        return None
    if (event.Tenant and event.Tenant != sender.tenant) or not (given_id is None or _is_id(given_id)):
        return None
    source = _plain_source(event.Source) if event.Source else DEFAULT_SOURCE
    if source is None or not _is_plain(payload, plan, given_id):
        return None
    if isinstance(payload, CostSample) and has_excess_cache(payload.input_tokens, _cache_tokens(payload)):
        return None
    encoded = _encode_sorted(payload)
    if not sender.may_administer and _may_need_admin(encoded):
        return None
    if _may_repeat_a_key(bytes(item), event, encoded):
        read_json(item)  # which refuses it, if so
    digest = fingerprint(sender.key, plan.type, event.Source or None, event.Time, encoded)
    return Draft(
        id=given_id or derived_id(time, digest),
        type=plan.type,
        source=source,
        time=time,
        payload=encoded,
        fingerprint=digest,
        submitted_by=sender.token_id,
    )


def _is_plain(payload: Any, plan: _Plan, id: str | None) -> bool:
    """Whether nothing in the payload or the id needs masking, respelling, or RFC 8785's own order of keys."""
    for name, spellings, folded in plan.open_enums:
        value = getattr(payload, name)
        if value and value not in spellings and fold(value) in folded:
            return False
    for name in plan.collections:
        if (members := getattr(payload, name)) and not ("".join(members).isascii() and is_clean(members)):
            return False
    for name, rule in plan.field_rules:
        if (value := getattr(payload, name)) and rule(value, None) != value:
            return False
    for name, kind in plan.references:
        if getattr(payload, kind) == "session" and without_addresses(value := getattr(payload, name)) != value:
            return False
    if id and not _is_hexadecimal(id) and not _holds_no_secret(id):
        return False
    text = "\n".join(filter(None, plan.texts(payload)))
    return _known_to_hold_no_secret(text) if len(text) <= 500 else _holds_no_secret(text)


def _holds_no_secret(text: str) -> bool:
    return scrub(text) == text


_known_to_hold_no_secret = lru_cache(maxsize=4096)(_holds_no_secret)  # the same few names come again and again


def _may_repeat_a_key(item: bytes, event: Any, payload: bytes) -> bool:
    """The decoder keeps the last of two, and what it dropped shows as quotes that are unaccounted for."""
    absent = (event.ID, event.Tenant, event.Source, event.Time).count(None)
    return item.count(b'"') != payload.count(b'"') + _ENVELOPE_QUOTES - 4 * absent or item.find(b"\\u0022") >= 0


def _may_need_admin(payload: bytes) -> bool:
    text = payload.decode()
    return '":-' in text or '"Reverses":' in text or '"Source":"policy"' in text


def _plain_source(name: str) -> Source | None:
    return _checked_source(name) if len(name) <= 200 else None


@lru_cache(maxsize=1024)
def _checked_source(name: str) -> Source | None:
    return Source(name) if name.isprintable() and not is_reserved(name) and scrub(name) == name else None
