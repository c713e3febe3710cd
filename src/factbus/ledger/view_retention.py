"""What retention and erasure ask of a view: names are replaced, and totals stay.

A name expires once every event behind it has. A rebuild keeps what was counted from payloads that are gone.
"""

from collections.abc import Collection, Iterator

import msgspec
import sqlalchemy as sa

from factbus.events.masking import masked_address
from factbus.events.mentions import Mentions
from factbus.events.payloads import LedgerRedacted
from factbus.events.record import Record
from factbus.ledger import tables
from factbus.ledger.archived.summaries import any_archived_removed, has_archived_payload
from factbus.ledger.tenants import Tenant
from factbus.store.transaction import Transaction

REDACTED = "ledger.redacted"
EXPIRED = "[expired]"

_record = tables.records.c


def mentions_of(subject: str, tenant: Tenant) -> Mentions:
    """The person to erase, as written and as a masked address."""
    return Mentions(subject, masked_address(subject, tenant.key))


def without_mentions(pairs: tuple[tuple[str, str], ...], person: Mentions) -> tuple[tuple[str, str], ...]:
    """Labels or dimensions after an erasure. A key that is a plain word is a field's name, not a person's."""
    return tuple(
        (name if name.isidentifier() else person.removed_from(name), person.removed_from(value))
        for name, value in pairs
    )


def expire_addresses(pairs: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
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


def removed_by(records: list[Record]) -> Iterator[list[int]]:
    """For each notice among the records, the positions of the payloads that it says were removed."""
    for record in records:
        if record.header.event_type == REDACTED:
            notice = msgspec.json.decode(record.payload or b"", type=LedgerRedacted)
            yield [seq for first, last in notice.ranges for seq in range(first, last + 1)]


def has_payload(tenant: Tenant, seq: sa.ColumnElement[int]) -> sa.ColumnElement[bool]:
    in_a_row = sa.exists().where(_record.tenant_id == tenant.id, _record.seq == seq, _record.payload.is_not(None))
    return in_a_row | has_archived_payload(tenant, seq)


def any_removed(tx: Transaction, tenant: Tenant, types: Collection[str]) -> bool:
    """Whether any event of these types has lost its payload."""
    removed = sa.select(_record.seq).filter_by(tenant_id=tenant.id, payload=None).where(_record.type.in_(types))
    return tx.row(removed.limit(1)) is not None or any_archived_removed(tx, tenant, types)
