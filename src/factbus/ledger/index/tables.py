"""The index's tables, and how their keys are made."""

from hashlib import blake2b

from sqlalchemy import Index, Table

from factbus.events.subjects import SubjectKind
from factbus.ledger.tenants import Tenant
from factbus.store.columns import Instant, Number, Text, key, metadata, required

VIEW_NAME = "search"

SEGMENT_SIZE = 32_768
BLOCK_SIZE = 512
DAY_MICROS = 86_400_000_000
MAX_TERM_LENGTH = 200

# Which records are about each subject. Subjects are hashes, so without `segment` (`seq // SEGMENT_SIZE`) each row would
# dirty another page of an ever larger table. With it, writes stay in the newest few megabytes.
subject_records = Table(
    "subject_records",
    metadata,
    key("tenant_id", Number),
    key("segment", Number),
    key("subject", Number),
    key("seq", Number),
    sqlite_with_rowid=False,
)

# What each subject is searched by. `seq` is one record that gives it this name, and that `permission` may read.
subject_names = Table(
    "subject_names",
    metadata,
    key("tenant_id", Number),
    key("term", Text),
    key("subject", Number),
    key("permission", Text),
    required("seq", Number),
    Index("subject_names_by_seq", "tenant_id", "seq"),
    sqlite_with_rowid=False,
)

# When the events of each block (`seq // BLOCK_SIZE`) happened. By day, so that one late event does not widen its block.
block_times = Table(
    "block_times",
    metadata,
    key("tenant_id", Number),
    key("day", Number),
    key("block", Number),
    required("earliest", Instant),
    required("latest", Instant),
    sqlite_with_rowid=False,
)


def subject_hash(tenant: Tenant, kind: SubjectKind, id: str) -> int:
    """Hashes can collide, so a reader checks the record itself."""
    digest = blake2b(f"{kind}:{id}".encode(), key=tenant.key, person=b"subject", digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def search_term(name: str) -> str:
    """A name as it is compared. The table holds its first `MAX_TERM_LENGTH` characters."""
    return name.strip().casefold().replace("\0", "")
