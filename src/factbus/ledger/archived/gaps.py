"""Not passing over archived records that their files no longer give.

A damaged row is left out of a list. A missing file would take thousands with it, and is usually put back, so a list
ends just before such a record, and the request that starts at it is refused.
"""

from factbus.ledger.archived.segments import archived_through
from factbus.ledger.damage import LedgerDamagedError, as_ranges
from factbus.ledger.queries import Scan, scan
from factbus.ledger.selection import EVERYTHING, Selection
from factbus.ledger.tenants import Tenant
from factbus.proofs.ranges import ranges_text
from factbus.store.fetching import ArchiveUnavailableError
from factbus.store.transaction import Transaction


class ArchiveDamagedError(LedgerDamagedError):
    hint = "Put the file back from a copy, or start past the records that `factbus ledger check` names."

    def __init__(self, seqs: list[int]) -> None:
        super().__init__(f"A file of the archive is missing or changed, at {ranges_text(as_ranges(seqs))}.")


ARCHIVE_FAILURES = ArchiveUnavailableError, ArchiveDamagedError


def scan_to_gap(
    tx: Transaction, tenant: Tenant, first: int, last: int, *, limit: int, selection: Selection = EVERYTHING
) -> Scan:
    return cut_at_gap(tx, tenant, scan(tx, tenant, first, last, limit=limit, selection=selection), first)


def cut_at_gap(tx: Transaction, tenant: Tenant, found: Scan, first: int) -> Scan:
    """`found` is the transaction's only scan, which began at `first`."""
    if not (gaps := _gaps_met(tx, tenant)):
        return found
    if first in gaps:
        raise ArchiveDamagedError(gaps)
    if first < gaps[0]:
        return Scan([record for record in found.records if record.seq < gaps[0]], gaps[0] - 1)
    return Scan([record for record in found.records if record.seq > gaps[-1]], gaps[-1] + 1)


def require_no_gaps(tx: Transaction, tenant: Tenant) -> None:
    """Among the records that the transaction has read so far."""
    if gaps := _gaps_met(tx, tenant):
        raise ArchiveDamagedError(gaps)


def _gaps_met(tx: Transaction, tenant: Tenant) -> list[int]:
    if not (damaged := tx.damaged.get(tenant.id)):
        return []
    archived = archived_through(tx, tenant)
    return sorted(seq for seq in damaged if seq <= archived)
