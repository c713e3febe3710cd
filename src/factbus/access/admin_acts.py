"""Reading administrative changes back from the log, which keeps them for ever and says which token made each."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from factbus.events.payloads.built_in import AdminRecorded
from factbus.events.record import decode_header
from factbus.ledger.tables import records
from factbus.store.transaction import Transaction


class AdminAct(Struct, frozen=True):
    """`id` is its event's, and `by` is a token's id."""

    id: str
    by: str | None
    action: str
    subject_id: str
    details: dict[str, str | int | bool]


def admin_acts(tx: Transaction, tenant_id: int, *actions: str, after: int = 0) -> Iterator[AdminAct]:
    """In the log's order. It reads only columns that every schema has, so it works on a database before migration."""
    query = sa.select(records.c.header, records.c.payload).filter_by(tenant_id=tenant_id, type="admin.recorded")
    for row in tx.rows(query.where(records.c.seq > after).order_by(records.c.seq)):
        with suppress(ValueError):  # a damaged record must not hide the others
            payload = msgspec.json.decode(row.payload or b"", type=AdminRecorded)
            if payload.action in actions:
                header, details = decode_header(row.header), payload.details or {}
                yield AdminAct(header.event_id, header.submitted_by, payload.action, payload.subject_id, details)
