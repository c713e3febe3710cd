"""Publishing and reading events. It is here, and not in a feature, because the SDK itself is built on it."""

from typing import Annotated, Any, Literal, Self

from msgspec import Meta, Struct

from factbus.api.operation import Operation, PerEvent
from factbus.api.queries import Limit, Names, Query, Seq, Since, Until, Wait
from factbus.events.record import Record, decode_header

SubjectName = Annotated[str, Meta(min_length=1, max_length=4096)]


class Problem(Struct, frozen=True, omit_defaults=True):
    """Why an event or a request was refused."""

    code: str
    message: str
    field: str | None = None
    hint: str | None = None


class Receipt(Struct, frozen=True, omit_defaults=True, gc=False):
    """What became of one event. A duplicate has the `seq` of the first."""

    status: Literal["accepted", "duplicate", "quarantined", "rejected"]
    id: str | None = None
    seq: int | None = None
    error: Problem | None = None


class Published(Struct):
    accepted: int
    duplicates: int
    rejected: int
    quarantined: int
    results: list[Receipt]


class StreamQuery(Query, frozen=True):
    from_seq: Annotated[Seq | None, Meta(description="The first position to look at.")] = None
    type: Annotated[Names, Meta(description="A type, or `work.*`. Repeated, or with commas.")] = ()
    source: Annotated[tuple[str, ...], Meta(max_length=100)] = ()
    since: Since = None
    until: Until = None
    actor: Annotated[SubjectName | None, Meta(description="Named by the envelope or by the payload.")] = None
    execution: Annotated[SubjectName | None, Meta(description="Only the events of this run.")] = None
    session: Annotated[SubjectName | None, Meta(description="Of this session, or of the run with its id.")] = None


class EventQuery(StreamQuery, frozen=True):
    limit: Limit = 100
    wait: Wait = 0
    order: Annotated[Literal["asc", "desc"], Meta(description="`desc` is newest first.")] = "asc"


class EventList(Struct):
    items: list[dict[str, Any]]
    next_seq: int
    has_more: bool


class SealedQuery(StreamQuery, frozen=True):
    limit: Limit = 100


class SealedEvent(Struct, gc=False):
    """`header`, `payload` and `extensions` are JSON text, exactly as it was hashed."""

    header: str
    salt: bytes
    payload: str
    extensions: str | None

    @classmethod
    def of(cls, record: Record) -> Self:
        assert record.salt is not None
        assert record.payload is not None
        extensions = record.extensions.decode() if record.extensions else None
        return cls(record.header_bytes.decode(), record.salt, record.payload.decode(), extensions)

    def as_record(self) -> Record:
        header, extensions = self.header.encode(), self.extensions.encode() if self.extensions else None
        return Record(decode_header(header), header, self.salt, self.payload.encode(), extensions)


class SealedEventList(Struct):
    items: list[SealedEvent]
    next_seq: int
    has_more: bool


PUBLISH = Operation("POST", "/v1/events", None, Published, permission=PerEvent("ingest:write"), is_idempotent=True)
# The permission to read depends on each event's type. Events that the caller may not read are left out.
LIST = Operation("GET", "/v1/events", EventQuery, EventList, permission=None)
# A header also says which token sent the event, so this takes the permission to read the ledger as well.
LIST_SEALED = Operation("GET", "/v1/events/sealed", SealedQuery, SealedEventList, permission="audit:read")
STREAM = Operation("GET", "/v1/events/stream", StreamQuery, str, permission=None, media_type="text/event-stream")
