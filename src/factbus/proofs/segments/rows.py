"""Reading a segment that is not trusted, and checking all that a warehouse reads in it beside the sealed bytes.

- It has the documented columns and no others.
- The columns that repeat the header agree with it.
- Its row counts and statistics are true, since engines answer from them and skip row groups by them.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

from factbus.events.record import Record
from factbus.proofs.archive import BrokenExportError
from factbus.proofs.segments import parquet
from factbus.proofs.segments.layout import BadSegmentError

# The writer stops at 32 MiB before compression.
MAX_SEGMENT_BYTES = 256 * 2**20
MAX_GROUP_ROWS = 2**16


class UntrustedSegment:
    """The file is read once, so that what was checked is what was hashed."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self._content = file.read(min(path.stat().st_size, MAX_SEGMENT_BYTES) + 1)
        if len(self._content) > MAX_SEGMENT_BYTES:
            raise BadSegmentError(f"It is larger than {MAX_SEGMENT_BYTES:,} bytes.")
        parquet.SegmentFooter.length_of(self._content[-8:])
        self._footer = parquet.SegmentFooter(self._content)
        self.proof = self._footer.proof()

    def groups(self) -> Iterator["RowGroup"]:
        metadata, rows = self._footer.metadata, 0
        if not metadata.schema.equals(_parquet_schema()):
            raise BadSegmentError("Its columns are not those of a segment.")
        # The library hides the statistics of some other writers as unreliable, and an engine might still use them.
        if not (metadata.created_by or "").startswith("parquet-cpp-arrow "):
            raise BadSegmentError("Another program has written it again.")
        for number in range(metadata.num_row_groups):
            said = metadata.row_group(number)
            if said.num_rows > MAX_GROUP_ROWS or said.total_byte_size > MAX_SEGMENT_BYTES:
                raise BadSegmentError("It has a row group larger than any that factbus writes.")
            table = self._footer.read(self._content, number)
            if table.schema != parquet.SCHEMA or said.sorting_columns:
                raise BadSegmentError("Its columns are not those of a segment.")
            rows += table.num_rows
            yield RowGroup(
                table, said, [self._footer.statistics(number, column) for column in range(table.num_columns)]
            )
        if rows != metadata.num_rows:
            raise BadSegmentError("Its footer counts other rows than it holds.")


class RowGroup:
    def __init__(self, table: Any, metadata: Any, statistics: list[Any]) -> None:
        self.rows = parquet.sealed_rows(table)
        self._table = table
        self._metadata = metadata
        self._statistics = statistics

    def require_columns_of(self, records: Sequence[Record]) -> None:
        """`records` are its rows, once they have been checked."""
        expected = parquet.as_table(records)
        if self._metadata.num_rows != len(records):
            raise BadSegmentError("Its footer counts other rows than it holds.")
        for position, name in enumerate(parquet.SCHEMA.names):
            found, right = self._table[name], expected[name]
            if not found.equals(right):
                first = next(row for row in range(len(records)) if not found[row].equals(right[row]))
                raise BrokenExportError(f"was changed: its column {name} is not as sealed.", at=records[first].seq)
            if not _describes(self._metadata.column(position), self._statistics[position], right):
                raise BadSegmentError(f"Its statistics of the column {name} are false, so a query could miss rows.")


@cache
def _parquet_schema() -> Any:
    parquet.open_writer(empty := BytesIO()).close()
    return parquet.SegmentFooter(empty.getvalue()).metadata.schema


def _describes(chunk: Any, said: Any, values: Any) -> bool:
    # A page index or a Bloom filter could hide rows too, and a path leads to another file. The writer makes none.
    if chunk.has_column_index or chunk.bloom_filter_offset is not None or chunk.file_path:
        return False
    if chunk.num_values != len(values):
        return False
    if said is None:
        return True
    if said.has_null_count and said.null_count != values.null_count:
        return False
    if not len(present := values.drop_null()):
        return not said.has_min_max
    raw = present.cast("int64" if said.physical_type == "INT64" else "binary").to_pylist()
    return bool(said.has_min_max and (said.min_raw, said.max_raw) == (min(raw), max(raw)))
