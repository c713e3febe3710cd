"""The operations on the ledger: its key, checkpoints, records, proofs and exports."""

from typing import Annotated

from msgspec import Meta, Struct, field

from factbus.api.operation import Operation
from factbus.api.queries import MAX_SEQ, Limit, Query, Seq, Since, Until

REPORT_PAGE, REPORT_EVIDENCE = "report.html", "evidence.zip"  # the two files in a report's zip

_Position = Annotated[int, Meta(ge=1, le=MAX_SEQ)]
_Reference = Annotated[str, Meta(min_length=1, max_length=1000)]
_PRESENT_SIZE = Meta(description="By default, the present size.")


class LedgerStatus(Struct):
    """`halted` says why the log may not grow, if it may not.

    `damaged` lists the records that are missing or changed, and `damaged_tree` those that lie under missing or changed
    tree nodes, each as `[first, last]`.
    """

    origin: str
    size: int
    halted: str | None
    damaged: list[tuple[int, int]] = []
    damaged_tree: list[tuple[int, int]] = []


class LedgerCheck(LedgerStatus, kw_only=True):
    """While `has_more`, ask again from `next_seq`."""

    next_seq: int | None
    has_more: bool


class LedgerKey(Struct):
    """`earlier_keys` is oldest first, and each of `handovers` leads from one of them to the next key."""

    origin: str
    verifier_key: str
    earlier_keys: list[str]
    handovers: list[str]


class NewEpoch(LedgerKey):
    restored_size: int
    abandoned_size: int | None


class Proof(Struct):
    hashes: list[bytes]


class CheckQuery(Query, frozen=True):
    from_seq: Seq = 1


class CheckpointQuery(Query, frozen=True):
    witnessed: Annotated[bool, Meta(description="The latest that a witness has cosigned, and not a new one.")] = False


class RecordQuery(Query, frozen=True):
    from_seq: Seq = 1
    limit: Limit = 100


class InclusionQuery(Query, frozen=True):
    seq: _Position
    size: Annotated[_Position | None, _PRESENT_SIZE] = None


class ConsistencyQuery(Query, frozen=True):
    from_size: Seq = field(name="from")
    to: Annotated[Seq | None, _PRESENT_SIZE] = None


class ExportQuery(Query, frozen=True):
    from_seq: Annotated[Seq | None, Meta(description="The first record.")] = None
    to_seq: Annotated[_Position | None, Meta(description="The last record.")] = None
    since: Since = None
    until: Until = None
    execution: _Reference | None = None
    actor: _Reference | None = None
    after_size: Annotated[Seq | None, Meta(description="Add a consistency proof from a tree of this size.")] = None


class ReportQuery(Query, frozen=True):
    effect: Annotated[_Reference | None, Meta(description="A thing in another system, as `SYSTEM:ID`.")] = None
    execution: Annotated[_Reference | None, Meta(description="A run, with the runs that it started.")] = None
    actor: Annotated[_Reference | None, Meta(description="The runs in which this actor took a step.")] = None
    around_seconds: Annotated[
        int, Meta(ge=0, le=366 * 86_400, description="How far before and after to look for what else the agent did.")
    ] = 3600
    since: Since = None
    until: Until = None


class RestoreQuery(Query, frozen=True):
    unnoticed: Annotated[bool, Meta(description="Even if the log is not halted.")] = False


_READ, _ADMIN = "audit:read", "audit:admin"

STATUS = Operation("GET", "/v1/ledger", None, LedgerStatus, permission=_READ)
CHECK = Operation("POST", "/v1/ledger/check", CheckQuery, LedgerCheck, permission=_READ)
KEY = Operation("GET", "/v1/ledger/key", None, LedgerKey, permission=_READ)
CHECKPOINT = Operation("GET", "/v1/ledger/checkpoint", CheckpointQuery, str, permission=_READ, media_type="text/plain")
RECORDS = Operation("GET", "/v1/ledger/records", RecordQuery, str, permission=_READ, media_type="application/x-ndjson")
INCLUSION = Operation("GET", "/v1/ledger/proofs/inclusion", InclusionQuery, Proof, permission=_READ)
CONSISTENCY = Operation("GET", "/v1/ledger/proofs/consistency", ConsistencyQuery, Proof, permission=_READ)
EXPORT = Operation("GET", "/v1/ledger/export", ExportQuery, bytes, permission=_READ, media_type="application/zip")
REPORT = Operation("GET", "/v1/ledger/report", ReportQuery, bytes, permission=_READ, media_type="application/zip")
ROTATE_KEY = Operation("POST", "/v1/ledger/rotate-key", None, LedgerKey, permission=_ADMIN)
ACCEPT_RESTORE = Operation("POST", "/v1/ledger/accept-restore", RestoreQuery, NewEpoch, permission=_ADMIN)
