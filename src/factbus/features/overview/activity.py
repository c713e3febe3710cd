"""When the log grew. It is in order of arrival, so this is a binary search and costs intake nothing."""

from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise

from factbus.access.principal import Principal
from factbus.ledger.log import Ledger
from factbus.ledger.queries import arrival_time, records_at, scan
from factbus.store.transaction import Transaction

PERMISSION = "audit:read"  # which shows every record's header, and so all that is counted here

_HOUSEKEEPING = {"admin.recorded", "policy.changed", "ledger.checkpointed"}
_MOST_HOUSEKEEPING = 200


class Activity:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    async def began_at(self, principal: Principal) -> datetime | None:
        """When the first event arrived, not counting those that only set the tenant up."""
        principal.require(PERMISSION)
        records, _ = await self._ledger.store.read(
            lambda tx: scan(tx, principal.tenant, 1, _MOST_HOUSEKEEPING, limit=_MOST_HOUSEKEEPING)
        )
        counted = (each for each in records if each.type not in _HOUSEKEEPING or each.seq == _MOST_HOUSEKEEPING)
        return next((record.header.observed_at for record in counted), None)

    async def arrivals(self, principal: Principal, times: Sequence[datetime]) -> list[int]:
        """How many records arrived between each time and the next."""
        principal.require(PERMISSION)
        size = await self._ledger.size(principal.tenant)

        def sizes_then(tx: Transaction) -> list[int]:
            # All the searches take each step together: a billion records need thirty queries.
            sizes = [0] * len(times)
            for bit in reversed(range(size.bit_length())):
                tried = [min(each + 2**bit, size) for each in sizes]
                found = records_at(tx, principal.tenant, set(tried))
                arrived = {
                    seq: found[seq].header.observed_at if seq in found else arrival_time(tx, principal.tenant, seq)
                    for seq in set(tried)
                }
                sizes = [
                    seq if (arrived[seq] or time) < time else known
                    for known, seq, time in zip(sizes, tried, times, strict=True)
                ]
            return sizes

        return [later - earlier for earlier, later in pairwise(await self._ledger.store.read(sizes_then))]
