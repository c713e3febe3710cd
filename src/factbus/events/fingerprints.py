"""What makes two submissions the same. Fingerprints and ids are kept for ever, so their recipes must never change."""

from datetime import datetime
from functools import lru_cache
from hashlib import blake2b

import msgspec

from factbus.errors import InvalidError
from factbus.events.canonical import canonical
from factbus.events.masking import scrub
from factbus.events.record import Context, Source
from factbus.events.submission import Submission
from factbus.ids import derived_id, new_id

# A hook and the telemetry both report one tool call, each in its own words. The first copy is the one kept.
FIRST_COPY_WINS = "claude-code:tool:"
# Ids outlast erasure, so one that would give its content away asks to be stored as a keyed hash.
KEYED = "factbus.keyed:"

_encode = msgspec.json.Encoder().encode


def fingerprint(key: bytes, type: str, source: str | None, time: datetime | None, said: bytes) -> bytes:
    """Of what the sender said, defaults left out. Keyed, so that an erased payload cannot be guessed from it."""
    keyed = _keyed(key).copy()
    keyed.update(_encode((type, source, time)) + said)
    return keyed.digest()


@lru_cache(maxsize=256)
def _keyed(key: bytes) -> blake2b:
    return blake2b(key=key, digest_size=16)


def fingerprint_of(submission: Submission, payload: bytes, key: bytes) -> bytes:
    """`payload` is the submission's, as canonical JSON."""
    source, claims = submission.source, {"extensions": submission.extensions, "producer": submission.producer}
    service = source.service if source else None
    said = payload + envelope_rest(source, submission.context, submission.payload_version, **claims)
    return event_fingerprint(key, submission.id, submission.type, service, submission.time, said)


def event_fingerprint(
    key: bytes, id: str | None, type: str, source: str | None, time: datetime | None, said: bytes
) -> bytes:
    """`said` is the payload followed by `envelope_rest`."""
    if id and id.startswith(FIRST_COPY_WINS):
        return fingerprint(key, "", None, None, b"")
    return fingerprint(key, type, source, time, said)


def envelope_rest(source: Source | None, context: Context, payload_version: str | None, **more: object) -> bytes:
    """What else an envelope says, as canonical JSON. Empty if there is nothing."""
    parts = {
        "context": msgspec.to_builtins(context),
        "payload_version": payload_version,
        "source_version": source and source.version,
        **more,
    }
    rest = {name: part for name, part in parts.items() if part}
    return canonical(rest) if rest else b""


def id_of(given: str | None, time: datetime | None, digest: bytes, key: bytes, field: str) -> str:
    if given:
        return stored_id(given, key, field)
    return derived_id(time, digest) if time else new_id()


def stored_id(given: str, key: bytes, field: str) -> str:
    if given.startswith(KEYED):
        return "keyed-" + blake2b(given.encode(), key=key, person=b"id", digest_size=16).hexdigest()
    # Refused rather than masked, which would make different events share an id.
    if scrub(given) != given:
        raise InvalidError(f"{field} looks like a credential.", field=field, hint="Use an id that is no secret.")
    return given
