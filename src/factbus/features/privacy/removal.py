"""Taking payloads out of the log. Headers stay, so every hash and proof does."""

from collections.abc import Iterable
from typing import Literal

import sqlalchemy as sa

from factbus.errors import UnavailableError
from factbus.events.payloads import LedgerRedacted
from factbus.ledger.change import Change
from factbus.ledger.cursors import read_cursor
from factbus.ledger.log import Ledger
from factbus.ledger.tables import records
from factbus.ledger.tenants import Tenant
from factbus.ledger.views import Views

BATCH_SIZE = 1500  # the ranges of so many records fit in one payload, however they are scattered

# None of these names a person, and an erasure must not be a way to clear them. Expiring checkpoints would also make
# retention feed itself: each removal grows the log, which is checkpointed, which expires.
KEPT_FOR_EVER = ("admin.recorded", "ledger.checkpointed", "ledger.redacted")

_VIEWS_OF_TOTALS = ("spend", "access", "metrics")


def remove_payloads(
    ledger: Ledger, change: Change, chosen: sa.ColumnElement[bool], reason: Literal["expired", "erased"]
) -> int:
    """Remove at most `BATCH_SIZE` payloads and put that on the record, in one transaction."""
    removal = (
        sa.update(records)
        .filter_by(tenant_id=change.tenant.id)
        .where(chosen, records.c.payload.is_not(None), records.c.type.not_in(KEPT_FOR_EVER))
        .values(salt=None, payload=None, extensions=None)
    )
    if seqs := change.tx.scalars(removal.returning(records.c.seq)):
        if any(read_cursor(change.tx, change.tenant, f"view/{name}") < max(seqs) for name in _VIEWS_OF_TOTALS):
            raise UnavailableError("A view is being rebuilt, and has yet to count these payloads.", hint="Try again.")
        ledger.note_redaction(change.tx)
        change.record(
            "ledger.redacted", LedgerRedacted(reason=reason, ranges=as_ranges(seqs)), source="factbus.privacy"
        )
    return len(seqs)


def as_ranges(seqs: Iterable[int]) -> list[tuple[int, int]]:
    ranges: list[tuple[int, int]] = []
    for seq in sorted(seqs):
        first = ranges.pop()[0] if ranges and ranges[-1][1] == seq - 1 else seq
        ranges.append((first, seq))
    return ranges


async def settle_views(views: Views, tenant: Tenant) -> None:
    """Before a removal, so that totals count what is about to go. After one, so that views drop their copies."""
    if not await views.catch_up(tenant, seconds=None):
        raise UnavailableError("The views could not be brought up to date.", hint="Try again.")
