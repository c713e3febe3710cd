"""Records as Parquet. `header`, `payload` and `extensions` are the exact text that was hashed.

The other columns repeat the header for queries, and nothing is ever rebuilt from them.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from factbus.errors import MissingExtraError
from factbus.events.record import Record
from factbus.proofs.segments.layout import FOOTER_KEY, FORMAT_VERSION, BadSegmentError, SegmentProof

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError:
    raise MissingExtraError("archive", "Parquet") from None

_TIME = pa.timestamp("us", tz="UTC")

SCHEMA = pa.schema(
    [
        pa.field("tenant", pa.string(), nullable=False),
        pa.field("sequence", pa.int64(), nullable=False),
        pa.field("event_id", pa.string(), nullable=False),
        pa.field("event_type", pa.string(), nullable=False),
        pa.field("source", pa.string(), nullable=False),
        pa.field("event_time", _TIME, nullable=False),
        pa.field("observed_at", _TIME, nullable=False),
        pa.field("actor_id", pa.string()),
        pa.field("execution_id", pa.string()),
        pa.field("header", pa.string(), nullable=False),
        pa.field("salt", pa.binary()),
        pa.field("payload", pa.string()),
        pa.field("extensions", pa.string()),
    ]
)

_SEALED_COLUMNS = ["sequence", "header", "salt", "payload", "extensions"]
_AS_BYTES = pa.schema([("sequence", pa.int64()), *((name, pa.binary()) for name in _SEALED_COLUMNS[1:])])
# A header is mostly hashes, on which higher levels are slower and do worse. Level 1 would keep each salt's length.
_ZSTD_LEVELS = dict.fromkeys(SCHEMA.names, 1) | {"salt": 3}


class SealedRow(NamedTuple):
    """The parts of a record that its hashes cover, as a file gives them. Nothing has checked them yet."""

    seq: int
    header: bytes
    salt: bytes | None
    payload: bytes | None
    extensions: bytes | None


def as_table(records: Sequence[Record]) -> pa.Table:
    headers = [record.header for record in records]
    columns = [
        [header.tenant_id for header in headers],
        [header.sequence for header in headers],
        [header.event_id for header in headers],
        [header.event_type for header in headers],
        [header.source.service for header in headers],
        [header.event_time for header in headers],
        [header.observed_at for header in headers],
        [header.actor and header.actor.id for header in headers],
        [header.execution_id for header in headers],
        [record.header_bytes for record in records],
        [record.salt for record in records],
        [record.payload for record in records],
        [record.extensions for record in records],
    ]
    return pa.table(columns, schema=SCHEMA)


def open_writer(file: Path | IO[bytes]) -> pq.ParquetWriter:
    """Each table that is written to it becomes one row group."""
    return pq.ParquetWriter(
        file,
        SCHEMA,
        compression="zstd",
        compression_level=_ZSTD_LEVELS,
        use_dictionary=["tenant", "event_type", "source", "actor_id", "execution_id"],
        column_encoding=dict.fromkeys(["sequence", "event_time", "observed_at"], "DELTA_BINARY_PACKED"),
        write_statistics=["sequence", "event_type", "event_time", "observed_at"],
        write_page_checksum=True,
        store_schema=False,
    )


def write_segment(file: IO[bytes], groups: Iterable[pa.Table], proof: SegmentProof) -> None:
    with open_writer(file) as writer:
        for group in groups:
            writer.write_table(group)
        writer.add_key_value_metadata({FOOTER_KEY: msgspec.json.encode(proof)})


def sealed_rows(table: pa.Table) -> list[SealedRow]:
    with _decoding():
        columns = table.select(_SEALED_COLUMNS).cast(_AS_BYTES).columns
        return list(map(SealedRow, *(column.to_pylist() for column in columns)))


def headers_in(table: pa.Table) -> list[bytes]:
    headers: list[bytes] = table["header"].cast(pa.binary()).to_pylist()
    return headers


class SegmentFooter:
    """The end of a segment, which says where its row groups lie and holds its proof."""

    def __init__(self, tail: bytes) -> None:
        """`tail` is the whole file, or at least its last `length_of` bytes."""
        with _decoding():
            self.metadata = pq.read_metadata(pa.BufferReader(tail))
            self._positions = [self.metadata.schema.names.index(name) for name in _SEALED_COLUMNS]

    @staticmethod
    def length_of(tail: bytes) -> int:
        """How long the footer is, given at least the file's last eight bytes."""
        if not tail.endswith(b"PAR1"):
            raise BadSegmentError("It is not a Parquet file, or it has been cut short.")
        return int.from_bytes(tail[-8:-4], "little") + 8

    @property
    def group_count(self) -> int:
        return int(self.metadata.num_row_groups)

    def proof(self) -> SegmentProof:
        try:
            proof = msgspec.json.decode((self.metadata.metadata or {})[FOOTER_KEY.encode()], type=SegmentProof)
        except (KeyError, ValueError):
            raise BadSegmentError("Its footer holds no proof, so factbus did not archive it.") from None
        if proof.format_version != FORMAT_VERSION:
            raise BadSegmentError("It was written by a later factbus.", hint="Upgrade factbus on this machine.")
        return proof

    def seqs_in(self, group: int) -> range:
        with _decoding():
            bounds = self.statistics(group, self._positions[0])
            return range(bounds.min, bounds.max + 1)

    def statistics(self, group: int, column: int) -> pq.Statistics:
        """None if it has none."""
        with _decoding():
            chunk = self.metadata.row_group(group).column(column)
            # The library would abort the process rather than raise.
            if chunk.physical_type != self.metadata.schema.column(column).physical_type:
                raise BadSegmentError("Its footer contradicts itself: it has been changed.")
            return chunk.statistics

    def bytes_of(self, group: int) -> range:
        """The part of the file that `read_sealed` needs."""
        with _decoding():
            chunks = [self.metadata.row_group(group).column(position) for position in self._positions]
            starts = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks]
            ends = (start + chunk.total_compressed_size for start, chunk in zip(starts, chunks, strict=True))
            return range(min(starts), max(ends))

    def read(self, file: bytes, group: int) -> pa.Table:
        """Every column of one row group, given the whole file."""
        return self._read(pa.BufferReader(file), group, None)

    def read_sealed(self, part: bytes, group: int) -> pa.Table:
        """What `sealed_rows` takes, given only `bytes_of(group)`."""
        return self._read(pa.PythonFile(_FilePart(part, self.bytes_of(group).start), "r"), group, _SEALED_COLUMNS)

    def _read(self, source: pa.NativeFile, group: int, columns: list[str] | None) -> pa.Table:
        with _decoding():
            file = pq.ParquetFile(source, metadata=self.metadata, pre_buffer=False, page_checksum_verification=True)
            return file.read_row_group(group, columns, use_threads=False)


class _FilePart:
    """Some bytes of a file, read at the offsets that they have in the whole."""

    closed = False

    def __init__(self, content: bytes, start: int) -> None:
        self._content = content
        self._start = start
        self._position = start

    def seek(self, offset: int, whence: int = 0) -> None:
        self._position = offset + (0, self._position, self._start + len(self._content))[whence]

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        offset = self._position - self._start
        self._position += size
        return self._content[offset : offset + size]


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError, AttributeError):
        raise BadSegmentError("It cannot be read as a segment: it has been changed or cut short.") from None
