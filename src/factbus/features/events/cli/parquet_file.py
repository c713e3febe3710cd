"""Writing the events that match a query to a Parquet file, with the archive's columns."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from factbus.api.events import LIST_SEALED
from factbus.api.queries import MAX_LIMIT
from factbus.cli.evidence_files import replacing
from factbus.cli.output import progress
from factbus.client.calling import call_operation
from factbus.client.connection import Connection
from factbus.client.modes import finish
from factbus.events.record import Record
from factbus.proofs.segments import parquet

_GROUP_BYTES = 8 * 2**20


def write_parquet(
    connection: Connection, path: Path, from_seq: int | None, limit: int | None, filters: Mapping[str, Any]
) -> int:
    """Returns how many events the file holds. It appears only once it is whole."""
    count = 0
    with replacing(path) as file, parquet.open_writer(file) as writer, progress("Writing", unit="events") as advance:
        for group in _in_groups(_read(connection, from_seq, limit, filters)):
            writer.write_table(parquet.as_table(group))
            count += len(group)
            advance(len(group))
    return count


def _read(
    connection: Connection, from_seq: int | None, limit: int | None, filters: Mapping[str, Any]
) -> Iterator[Record]:
    while limit is None or limit > 0:
        size = min(limit or MAX_LIMIT, MAX_LIMIT)
        page = finish(call_operation(connection, LIST_SEALED, from_seq=from_seq, limit=size, **filters))
        yield from (item.as_record() for item in page.items)
        if not page.has_more:
            return
        from_seq, limit = page.next_seq, None if limit is None else limit - len(page.items)


def _in_groups(records: Iterator[Record]) -> Iterator[list[Record]]:
    group: list[Record] = []
    size = 0
    for record in records:
        group.append(record)
        size += len(record.header_bytes) + len(record.payload or b"") + len(record.extensions or b"")
        if size >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
