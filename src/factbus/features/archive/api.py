"""The operations on the archive, with what they take and answer."""

from datetime import datetime

from msgspec import Struct

from factbus.api.operation import Operation
from factbus.api.queries import Query, Until


class ArchivedLog(Struct, kw_only=True):
    """One tenant's part of the archive.

    Attributes:
        records: In the whole log.
        archived: How many of them, from the first, are in segments.
        due: How many more are old enough to be.
        pending: Segments that have yet to be written, or written again without removed payloads.
        problems: Why those that were tried could not be.
    """

    tenant: str
    records: int
    archived: int
    due: int
    segments: int
    bytes: int
    pending: int
    problems: list[str]


class ArchiveStatus(Struct, kw_only=True):
    """`place` is null on a server that has no archive. `problem` says why the place cannot be used just now."""

    place: str | None
    hot: str
    problem: str | None
    logs: list[ArchivedLog]


class ArchiveRunQuery(Query, frozen=True):
    until: Until = None


class ArchiveRun(Struct, kw_only=True):
    """While `has_more`, ask again with this `until`: the arrival time up to which records are being moved."""

    moved: int
    until: datetime
    has_more: bool


STATUS = Operation("GET", "/v1/archive", None, ArchiveStatus, permission="system:read")
RUN = Operation("POST", "/v1/archive/run", ArchiveRunQuery, ArchiveRun, permission="system:admin", is_idempotent=True)
