"""A series is a combination of names, such as a model and an agent. A view's rows hold its number, not the names."""

from collections.abc import Callable, Mapping, Sequence
from hashlib import blake2b
from typing import Any, Generic, Protocol, Self, TypeVar

import msgspec
import sqlalchemy as sa

from factbus.events.mentions import Mentions
from factbus.ledger.tenants import Tenant
from factbus.store.columns import Bytes, Number, Text, key, metadata, optional, required
from factbus.store.transaction import Transaction

# Among the views' tables, only this one and the access map's name a person.
series = sa.Table(
    "view_series",
    metadata,
    key("tenant_id", Number),
    key("view", Text),
    key("id", Number),
    optional("digest", Bytes),  # of source and names; dropped at erasure, as a name could be guessed from it
    required("source", Text),
    required("names", Text),  # JSON
    required("last_seq", Number),  # 0 once that event has expired
    sa.Index("view_series_by_digest", "digest"),
    sqlite_with_rowid=False,
)


class SeriesNames(Protocol):
    """A frozen Struct of names, and what is left of them after an erasure and after retention."""

    def without(self, person: Mentions) -> Self: ...

    def expired(self) -> Self: ...


NamesT = TypeVar("NamesT", bound=SeriesNames)

_LOOKUP_SIZE = 2000
_BY_DIGEST = sa.select(series.c.digest, series.c.id).where(series.c.digest.in_(sa.bindparam("digests", expanding=True)))
_MET_AGAIN = "(tenant_id, view, id) DO UPDATE SET last_seq = excluded.last_seq"


class Series(Generic[NamesT]):
    def __init__(self, view: str, shape: type[NamesT]) -> None:
        self.decode: Callable[[str], NamesT] = msgspec.json.Decoder(shape).decode
        self._view = view

    def of(self, tenant: Tenant) -> sa.ColumnElement[bool]:
        return sa.and_(series.c.tenant_id == tenant.id, series.c.view == self._view)

    def sources(self, tenant: Tenant) -> sa.Select[Any]:
        return sa.select(series.c.source).where(self.of(tenant))

    def look_up(self, tenant: Tenant, column: str, id: sa.ColumnElement[int]) -> sa.ScalarSelect[Any]:
        """Not a join, for which PostgreSQL adds everything up again for each series until it has statistics."""
        return sa.select(series.c[column]).where(self.of(tenant), series.c.id == id).scalar_subquery()

    def number(
        self, tx: Transaction, tenant: Tenant, met: Mapping[tuple[str, NamesT], int]
    ) -> dict[tuple[str, NamesT], int]:
        """The id of each pair of source and names, which is given with the last position at which it was seen."""
        within = f"{tenant.id}/{self._view}/".encode()
        wanted = {blake2b(within + msgspec.json.encode(each), digest_size=16).digest(): each for each in met}
        digests = list(wanted)
        ids: dict[bytes, int] = {}
        for start in range(0, len(digests), _LOOKUP_SIZE):
            ids.update(map(tuple, tx.rows(_BY_DIGEST, {"digests": digests[start : start + _LOOKUP_SIZE]})))
        if new := [digest for digest in digests if digest not in ids]:
            last = tx.scalar(sa.select(sa.func.max(series.c.id)).where(self.of(tenant))) or 0
            ids.update((digest, number) for number, digest in enumerate(new, last + 1))
        rows = [
            (tenant.id, self._view, ids[digest], digest, source, _text(names), met[source, names])
            for digest, (source, names) in wanted.items()
        ]
        tx.insert_rows(series, rows, on_conflict=_MET_AGAIN)
        return {each: ids[digest] for digest, each in wanted.items()}

    def erase(self, tx: Transaction, tenant: Tenant, person: Mentions) -> None:
        self._rename(tx, self.of(tenant), lambda names: names.without(person))

    def expire(self, tx: Transaction, tenant: Tenant, through_seq: int) -> None:
        if through_seq:
            due = sa.and_(self.of(tenant), series.c.last_seq.between(1, through_seq))
            self._rename(tx, due, lambda names: names.expired())
            tx.execute(sa.update(series).where(due).values(last_seq=0))

    def reset(self, tx: Transaction, tenant: Tenant, *, keeping: Sequence[sa.Select[Any]] = ()) -> None:
        """Delete every series but those whose ids the queries in `keeping` give."""
        unused = sa.select(series.c.id).where(self.of(tenant)).except_(*keeping) if keeping else None
        tx.execute(sa.delete(series).where(self.of(tenant), *([] if unused is None else [series.c.id.in_(unused)])))

    def _rename(self, tx: Transaction, which: sa.ColumnElement[bool], change: Callable[[NamesT], NamesT]) -> None:
        """This is permanent: a later event under the old names starts a new series."""
        renamed = [
            {"number": number, "names": changed}
            for number, text in tx.rows(sa.select(series.c.id, series.c.names).where(which))
            if (changed := _text(change(self.decode(text)))) != text
        ]
        if renamed:
            tx.execute(
                sa.update(series).where(which, series.c.id == sa.bindparam("number")).values(digest=None), renamed
            )


def _text(names: SeriesNames) -> str:
    return msgspec.json.encode(names).decode()
