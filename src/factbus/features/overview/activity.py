"""Counting records by time of arrival. The log is in that order, so a binary search does it with no view."""

from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise

from factbus.access.principal import Principal
from factbus.events.record import Record
from factbus.ledger.archived.gaps import ARCHIVE_FAILURES, require_no_gaps
from factbus.ledger.archived.segments import archived_through
from factbus.ledger.log import Ledger
from factbus.ledger.queries import archived_before, arrival_time, records_at, scan
from factbus.store.transaction import Transaction

PERMISSION = "audit:read"  # which shows every record's header, and so all that is counted here

_HOUSEKEEPING = {"admin.recorded", "policy.changed", "ledger.checkpointed"}
_MOST_HOUSEKEEPING = 200


async def first_arrival(ledger: Ledger, principal: Principal) -> datetime | None:
    """When the first event arrived, not counting those that only set the tenant up."""
    principal.require(PERMISSION)
    tenant = principal.tenant

    def read_first(tx: Transaction) -> list[Record]:
        records, _ = scan(tx, tenant, 1, _MOST_HOUSEKEEPING, limit=_MOST_HOUSEKEEPING)
        require_no_gaps(tx, tenant)
        return records

    try:
        records = await ledger.store.read(read_first)
    except ARCHIVE_FAILURES:  # It was no later than this, and the page is about what is recent.
        return await ledger.store.read(lambda tx: arrival_time(tx, tenant, archived_through(tx, tenant)))
    counted = (each for each in records if each.type not in _HOUSEKEEPING or each.seq == _MOST_HOUSEKEEPING)
    return next((record.header.observed_at for record in counted), None)


async def count_arrivals(ledger: Ledger, principal: Principal, times: Sequence[datetime]) -> list[int]:
    """How many records arrived between each time and the next."""
    principal.require(PERMISSION)
    size = await ledger.size(principal.tenant)

    def sizes_then(tx: Transaction) -> list[int]:
        # All the searches take each step together: a billion records need thirty steps.
        sizes = archived_before(tx, principal.tenant, times)
        for bit in reversed(range(size.bit_length())):
            tried = [min(each + 2**bit, size) for each in sizes]
            found = records_at(tx, principal.tenant, set(tried))
            require_no_gaps(tx, principal.tenant)
            arrived = {
                seq: found[seq].header.observed_at if seq in found else arrival_time(tx, principal.tenant, seq)
                for seq in set(tried)
            }
            sizes = [
                seq if (arrived[seq] or time) < time else known
                for known, seq, time in zip(sizes, tried, times, strict=True)
            ]
        return sizes

    return [later - earlier for earlier, later in pairwise(await ledger.store.read(sizes_then))]
