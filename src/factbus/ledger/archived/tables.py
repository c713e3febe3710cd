"""The list of segments, and the summaries of what they hold."""

from sqlalchemy import Index, Table

from factbus.store.columns import Bytes, Flag, Instant, Number, Text, key, metadata, optional, required

# One row, once a server has been given an archive: the id in its marker, and where it was last seen.
archive_places = Table("archive_places", metadata, key("id", Text), required("place", Text))

# A segment is listed before its file is written, so that every server would write the same records under that name.
archive_segments = Table(
    "archive_segments",
    metadata,
    key("tenant_id", Number),
    key("last_seq", Number),
    required("first_seq", Number),
    required("path", Text),
    optional("size", Number),  # of the file, once it has been written and checked
    required("is_pending", Flag),  # the file has yet to be written, or written again
    optional("problem", Text),  # why the last attempt at that failed
    Index("archive_segments_pending", "tenant_id", "is_pending"),
    sqlite_with_rowid=False,
)

archive_sections = Table(
    "archive_sections",
    metadata,
    key("tenant_id", Number),
    key("section", Number),
    required("payloads", Text),  # for each record, `1` if it has a payload and `0` if that was removed
    required("ids", Bytes),  # for each record, its fingerprint and a further hash of its id
)

# The records of one type and source in one section.
archive_kinds = Table(
    "archive_kinds",
    metadata,
    key("tenant_id", Number),
    key("section", Number),
    key("type", Text),
    key("source", Text),
    required("members", Bytes),  # a bit for each record of the section, lowest first
    required("earliest", Instant),
    required("latest", Instant),
    required("record_bytes", Number),  # on average
    Index("archive_kinds_by_type", "tenant_id", "type", "section"),
)
