"""What retention asks of a view: once every event behind a name has expired, the name goes and the totals stay."""

import msgspec

from factbus.events.payloads import LedgerRedacted
from factbus.events.record import Record

REDACTED = "ledger.redacted"
EXPIRED = "[expired]"


def without_addresses(pairs: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
    """Labels or dimensions after retention. Those such as a team are what the totals are for, so they stay."""
    return tuple((name, EXPIRED if "@" in value else value) for name, value in pairs)


def split_expiry(records: list[Record]) -> tuple[list[Record], int]:
    """The view's own records, and the position up to which the notices among them say that payloads expired."""
    own = [record for record in records if record.header.event_type != REDACTED]
    if len(own) == len(records):
        return own, 0
    notices = (
        msgspec.json.decode(each.payload or b"", type=LedgerRedacted) for each in records if each.type == REDACTED
    )
    return own, max((last for each in notices if each.reason == "expired" for _, last in each.ranges), default=0)
