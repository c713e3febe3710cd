"""An event on its way into the log (`Draft`) and once it is there (`Record`).

The header's structs list their fields in alphabetical order, so encoding one gives canonical JSON at once.
"""

from base64 import b64encode
from datetime import datetime
from hashlib import sha256

import msgspec
from msgspec import Raw, Struct

SCHEMA_VERSION = "1.0.0"
NO_PREVIOUS_HASH = bytes(32)
_ABSENT = Raw(b"")

_encode = msgspec.json.Encoder().encode


class Actor(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """Who acted, and the technical identity that they used."""

    credential_id: str | None = None
    id: str
    type: str


class Context(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """Where in an agent's run an event happened."""

    actor: Actor | None = None
    environment: str | None = None
    execution_id: str | None = None
    parent_event_id: str | None = None
    parent_execution_id: str | None = None
    region: str | None = None


class Redaction(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """Which fields were masked or tokenised before sealing, and under which rules."""

    fields: tuple[str, ...]
    key_version: int | None = None
    policy: str


class Source(Struct, frozen=True, omit_defaults=True, gc=False):
    service: str
    version: str | None = None


class Integrity(Struct, omit_defaults=True, kw_only=True, gc=False):
    canonicalization: str
    extensions_hash: str | None = None
    hash_algorithm: str
    payload_hash: str
    previous_event_hash: str


class Header(Struct, omit_defaults=True, kw_only=True, gc=False):
    """The part of a record that is hashed into the tree and kept for ever."""

    actor: Actor | None = None
    environment: str | None = None
    event_id: str
    event_time: datetime
    event_type: str
    execution_id: str | None = None
    integrity: Integrity
    observed_at: datetime
    parent_event_id: str | None = None
    parent_execution_id: str | None = None
    payload_version: str | None = None
    producer: Raw = _ABSENT
    redaction: Redaction | None = None
    region: str | None = None
    schema_version: str
    sequence: int
    source: Source
    submitted_by: str | None = None
    tenant_id: str

    @property
    def context(self) -> Context:
        return Context(
            actor=self.actor,
            environment=self.environment,
            execution_id=self.execution_id,
            parent_event_id=self.parent_event_id,
            parent_execution_id=self.parent_execution_id,
            region=self.region,
        )


NO_CONTEXT = Context()


class Draft(Struct, gc=False):
    """An event that has been checked and masked, and lacks only its place in the log.

    `payload`, `extensions` and `producer` are canonical JSON, and `time` is in UTC. Two drafts with one id
    are the same submission when their fingerprints are equal.
    """

    id: str
    type: str
    source: Source
    time: datetime
    payload: bytes
    fingerprint: bytes
    submitted_by: str | None = None
    context: Context = NO_CONTEXT
    payload_version: str | None = None
    producer: bytes | None = None
    redaction: Redaction | None = None
    extensions: bytes | None = None
    identities: dict[str, str] | None = None  # whom each pseudonym in the event stands for; stored, never sealed


class Record(Struct, gc=False):
    """A sealed event. `salt`, `payload` and `extensions` are None once they have expired or been erased."""

    header: Header
    header_bytes: bytes
    salt: bytes | None
    payload: bytes | None
    extensions: bytes | None

    @property
    def seq(self) -> int:
        return self.header.sequence

    @property
    def type(self) -> str:
        return self.header.event_type

    @property
    def source(self) -> str:
        return self.header.source.service

    @property
    def hash(self) -> bytes:
        """The next record's `previous_event_hash`, and this record's leaf in the tree."""
        return sha256(b"\x00" + self.header_bytes).digest()

    def line(self) -> bytes:
        """The whole record as canonical JSON, put together from the very bytes that were hashed."""
        if self.salt is None or self.payload is None:
            return self.header_bytes
        members = _decode_members(self.header_bytes)
        members["salt"] = Raw(b'"%b"' % b64encode(self.salt))
        members["payload"] = Raw(self.payload)
        if self.extensions is not None:
            members["extensions"] = Raw(self.extensions)
        return _encode_sorted(members)


def salted_hash(salt: bytes, canonical: bytes) -> str:
    return "sha256:" + sha256(salt + canonical).hexdigest()


def seal(draft: Draft, *, tenant: str, seq: int, previous_hash: bytes, salt: bytes, now: datetime) -> Record:
    context = draft.context
    header = Header(
        actor=context.actor,
        environment=context.environment,
        event_id=draft.id,
        event_time=draft.time,
        event_type=draft.type,
        execution_id=context.execution_id,
        integrity=Integrity(
            canonicalization="jcs-v1",
            extensions_hash=salted_hash(salt, draft.extensions) if draft.extensions else None,
            hash_algorithm="sha-256",
            payload_hash=salted_hash(salt, draft.payload),
            previous_event_hash="sha256:" + previous_hash.hex(),
        ),
        observed_at=now,
        parent_event_id=context.parent_event_id,
        parent_execution_id=context.parent_execution_id,
        payload_version=draft.payload_version,
        producer=Raw(draft.producer) if draft.producer else _ABSENT,
        redaction=draft.redaction,
        region=context.region,
        schema_version=SCHEMA_VERSION,
        sequence=seq,
        source=draft.source,
        submitted_by=draft.submitted_by,
        tenant_id=tenant,
    )
    return Record(header, _encode(header), salt, draft.payload, draft.extensions)


decode_header = msgspec.json.Decoder(Header).decode
_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
