"""What erasure, retention and a restore ask of the archive's files. On a server with no archive, each does nothing."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from factbus.events.record import decode_header
from factbus.ledger.tenants import Tenant

PayloadTest = Callable[[bytes, bytes, bytes | None], bool]
"""Is given a record's header, payload and extensions."""


async def _nothing(*_: object) -> Sequence[str]:
    return ()


@dataclass(frozen=True, kw_only=True)
class ArchiveCleanup:
    """The archive feature provides it.

    Attributes:
        compare_files: Notice the files that are not as the database lists them.
        rewrite_files: Return once no file holds a payload that has been removed.
        delete_set_aside: Delete the files that a restore left over, if a payload passes the test. Returns their paths.
        record_removals: Put on the record the payloads that were removed from files after the database's backup.
    """

    compare_files: Callable[[Tenant], Awaitable[object]] = _nothing
    rewrite_files: Callable[[Tenant], Awaitable[object]] = _nothing
    delete_set_aside: Callable[[Tenant, PayloadTest], Awaitable[Sequence[str]]] = _nothing
    record_removals: Callable[[], Awaitable[object]] = _nothing


def arrived_before(cutoff: datetime) -> PayloadTest:
    return lambda header, *_: decode_header(header).observed_at < cutoff
