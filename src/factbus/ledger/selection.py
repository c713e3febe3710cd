"""Which records a reader wants, and that as SQL."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa
from msgspec import Struct

from factbus.ledger.tables import records
from factbus.store.columns import to_micros


class Selection(Struct, frozen=True, kw_only=True):
    """Which records are wanted. A type ending in `*` is a prefix, and `until` is exclusive."""

    types: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    since: datetime | None = None
    until: datetime | None = None

    @property
    def is_one_type(self) -> bool:
        return len(self.types) == 1 and self == Selection(types=(self.types[0].removesuffix("*"),))

    def has_time(self, micros: int) -> bool:
        since, until = self.since, self.until
        return not ((since and micros < to_micros(since)) or (until and micros >= to_micros(until)))


EVERYTHING = Selection()


def conditions_of(
    selection: Selection,
    type: sa.ColumnElement[Any] = records.c.type,
    source: sa.ColumnElement[Any] = records.c.source,
    earliest: sa.ColumnElement[Any] = records.c.event_time,
    latest: sa.ColumnElement[Any] = records.c.event_time,
) -> list[sa.ColumnElement[bool]]:
    """On the `records` table, or on one whose rows each stand for several records."""
    conditions = []
    if selection.types:
        names = [name for name in selection.types if not name.endswith("*")]
        prefixes = [name[:-1] for name in selection.types if name.endswith("*")]
        conditions.append(sa.or_(type.in_(names), *(type.startswith(prefix, autoescape=True) for prefix in prefixes)))
    if selection.sources:
        conditions.append(source.in_(selection.sources))
    if selection.since:
        conditions.append(latest >= selection.since)
    if selection.until:
        conditions.append(earliest < selection.until)
    return conditions
