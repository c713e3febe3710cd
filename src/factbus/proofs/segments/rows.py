"""Reading a segment that is not trusted, and checking all that a warehouse reads in it beside the sealed bytes.

- It has the documented columns and no others.
- The columns that repeat the header agree with it.
- Its row counts and statistics are true, since engines answer from them and skip row groups by them.
"""

from collections.abc import Iterator, Sequence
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
        for number in range(metadata.num_row_groups):
            said = metadata.row_group(number)
            if said.num_rows > MAX_GROUP_ROWS or said.total_byte_size > MAX_SEGMENT_BYTES:
                raise BadSegmentError("It has a row group larger than any that factbus writes.")
            table = self._footer.read(self._content, number)
            # Readers differ on which to believe where the schema of Arrow's own metadata is not Parquet's.
            if table.schema != parquet.SCHEMA or b"ARROW:schema" in metadata.metadata:
                raise BadSegmentError("Its columns are not those of a segment.")
            rows += table.num_rows
            yield RowGroup(table, said)
        if rows != metadata.num_rows:
            raise BadSegmentError("Its footer counts other rows than it holds.")


class RowGroup:
    def __init__(self, table: Any, metadata: Any) -> None:
        self.rows = parquet.sealed_rows(table)
        self._table = table
        self._metadata = metadata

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
            if not _describes(self._metadata.column(position), right):
                raise BadSegmentError(f"Its statistics of the column {name} are false, so a query could miss rows.")


def _describes(chunk: Any, values: Any) -> bool:
    # A page index or a Bloom filter could hide rows too. The writer makes neither.
    if chunk.num_values != len(values) or chunk.has_column_index or chunk.bloom_filter_offset is not None:
        return False
    if (said := chunk.statistics) is None:
        return True
    if said.has_null_count and said.null_count != values.null_count:
        return False
    present = values.drop_null()
    if not said.has_min_max or not len(present):
        return not said.has_min_max
    raw = present.cast("int64" if said.physical_type == "INT64" else "binary").to_pylist()
    return bool((said.min_raw, said.max_raw) == (min(raw), max(raw)))
