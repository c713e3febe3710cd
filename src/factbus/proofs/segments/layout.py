"""Where a segment lies in an archive, and what it says about itself. Old segments must always decode.

- A segment is one Parquet file of consecutive records of one tenant, which arrived on one day.
- Its name never changes, and a rewrite replaces it in one step. So a reader of the folder sees each record once.
- Its footer holds all that is needed to verify it alone.
- Whatever else is in the archive has a name that begins with `_` or `.`, and does not end in `.parquet`.
"""

import re
from collections.abc import Iterable, Iterator
from datetime import date

from msgspec import Struct

from factbus.errors import InvalidError
from factbus.proofs.checkpoint import Checkpoint
from factbus.proofs.manifest import ProvenRedaction, RecordSeq, RemovalReason
from factbus.proofs.merkle import BadProofError, Frontier, leaf_hash

FORMAT_VERSION = 1

MARKER_FILE = "_factbus.json"
SET_ASIDE_FOLDER = "_set-aside"
FOOTER_KEY = "factbus"

SEGMENT_PATH = re.compile(r"(?P<folder>[^_./][^/]*)/date=\d{4}-\d\d-\d\d/(?P<first_seq>\d{12,})(-\w+)?\.parquet")


class BadSegmentError(InvalidError):
    code = "bad_segment"


class Marker(Struct):
    """The file that says whose archive a folder is."""

    format_version: int
    installation: str
    id: str = ""


class SegmentProof(Struct, kw_only=True):
    """What ties a segment to a signed checkpoint.

    Attributes:
        checkpoint: A signed note, of a log that has at least `last_seq` records.
        handovers: Lead from the log's first key to `verifier_key`, which signed it.
        before: The subtrees that cover the records before the segment.
        after: Those that cover the records from there to the checkpoint.
        removed: The records that have no payload, by reason.
        redactions: The `ledger.redacted` records that account for them, each proven under the checkpoint.
        seal: A keyed hash, by which a server that was restored from a backup recognises `removed` as its own.
    """

    format_version: int = FORMAT_VERSION
    first_seq: RecordSeq
    last_seq: RecordSeq
    checkpoint: str
    verifier_key: str
    handovers: list[str]
    before: list[bytes]
    after: list[bytes]
    removed: dict[RemovalReason, list[tuple[RecordSeq, RecordSeq]]]
    redactions: list[ProvenRedaction]
    seal: bytes

    def removed_ranges(self) -> Iterator[tuple[int, int]]:
        return (each for ranges in self.removed.values() for each in ranges)

    def covers(self, headers: Iterable[bytes]) -> bool:
        """Whether these are the headers that the checkpoint has here. It does not check who signed that."""
        checkpoint = Checkpoint.parse(self.checkpoint)
        try:
            tree = Frontier(self.first_seq - 1, self.before)
            for header in headers:
                tree.append(leaf_hash(header))
            if tree.size != self.last_seq:
                return False
            tree.skip_to(checkpoint.size, self.after)
        except BadProofError:
            return False
        return tree.root() == checkpoint.root


def tenant_folder(tenant: str) -> str:
    """Acme and acme are two tenants, and would be one folder where names ignore case."""
    return re.sub("[A-Z]", r"+\g<0>", tenant)


def segment_path(tenant: str, day: date, first_seq: int, tag: str = "") -> str:
    """`tag` is random, so that a restored database never reuses a name.

    The tenant is not written `tenant=`, since some engines refuse a partition that is also a column.
    """
    return f"{tenant_folder(tenant)}/date={day.isoformat()}/{first_seq:012}{tag and '-'}{tag}.parquet"
