"""Searching the index of names.

- An event is found by its whole id, or by `#` and its position, and comes first. Names follow in alphabetical order,
  so a whole name comes before those that only begin with it.
- A thing is shown only if the caller may read a record that gives it that name, and is described from that record.
"""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator
from itertools import chain, islice
from typing import Annotated, NamedTuple

import msgspec
import sqlalchemy as sa
from msgspec import Meta

from factbus.access.principal import Principal
from factbus.api.views import BadCursorError, FoldedPage
from factbus.errors import InvalidError
from factbus.events.catalog import CATALOG
from factbus.events.field_rules import run_id_spellings
from factbus.events.record import Record
from factbus.events.subjects import EventSubject, subjects_of
from factbus.features.search import api
from factbus.features.search.api import SearchHit, SearchQuery
from factbus.features.search.hits import event_hit, kind_of, subject_hit
from factbus.ledger.damage import damaged_ranges
from factbus.ledger.index.lookups import latest_of_each_sort
from factbus.ledger.index.tables import MAX_TERM_LENGTH, VIEW_NAME, search_term, subject_hash, subject_names
from factbus.ledger.queries import find_record, records_at
from factbus.operations.handlers import serves
from factbus.server.services import Services
from factbus.store.transaction import Row, Transaction

_POSITION = re.compile(r"#([0-9]{1,15})")
_name = subject_names.c


class _Place(NamedTuple):
    """Where a hit stands among the names. An event stands before them all."""

    term: Annotated[str, Meta(pattern=r"^[^\x00]*$")]
    subject: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


@serves(api.SEARCH)
async def search(services: Services, principal: Principal, query: SearchQuery) -> FoldedPage[SearchHit]:
    """Effects, runs, sessions, agents, approvals, resources and events, by id or name."""
    principal.require_event_reader()
    if not search_term(query.q):
        raise InvalidError("There is nothing to search for.", field="q", hint="Give an id or a name.")
    after = _read_cursor(query.cursor) if query.cursor else None
    is_current = await services.views.catch_up(principal.tenant, VIEW_NAME)

    def read(tx: Transaction) -> FoldedPage[SearchHit]:
        events = [] if after or query.kind not in (None, "event") else _events(tx, principal, query.q.strip())
        named = () if query.kind == "event" else _NameSearch(tx, principal, query).hits(after)
        found = list(islice(chain(events, named), query.limit + 1))
        shown, has_more = found[: query.limit], len(found) > query.limit
        cursor = urlsafe_b64encode(msgspec.json.encode(shown[-1][0])).decode() if has_more else None
        damaged = damaged_ranges(tx, principal.tenant)
        return FoldedPage([hit for _, hit in shown], cursor, has_more, not is_current, damaged)

    return await services.ledger.query(read)


def _events(tx: Transaction, principal: Principal, text: str) -> list[tuple[_Place, SearchHit]]:
    record = find_record(tx, principal.tenant, text) or find_record(tx, principal.tenant, text.lower())
    if not record and (position := _POSITION.fullmatch(text)):
        record = records_at(tx, principal.tenant, [seq := int(position[1])]).get(seq)
    return [(_Place("", 0), event_hit(record))] if record and _may_read(principal, record) else []


class _NameSearch:
    def __init__(self, tx: Transaction, principal: Principal, query: SearchQuery) -> None:
        self._tx, self._principal, self._tenant, self._query = tx, principal, principal.tenant, query
        # An id that holds an address or a secret is stored masked. `#4711` is how people write a number.
        spellings = *run_id_spellings(query.q.strip(), self._tenant.key), query.q.strip().removeprefix("#")
        self._texts = sorted(set(filter(None, map(search_term, spellings))))

    def hits(self, after: _Place | None) -> Iterator[tuple[_Place, SearchHit]]:
        shown = None
        while rows := self._next_rows(after):
            records = records_at(self._tx, self._tenant, {row.seq for row in rows})
            for row in rows:
                after = _Place(row.term, row.subject)
                if after != shown and (hit := self._hit(after, records.get(row.seq))):
                    shown = after
                    yield after, hit

    def _next_rows(self, after: _Place | None) -> list[Row]:
        """Some names, each with all its rows: it has one for each permission."""
        held = {entry.permission for entry in CATALOG.values()} & self._principal.permissions
        names = sa.select(subject_names).filter_by(tenant_id=self._tenant.id).where(_name.permission.in_(held))
        names = names.order_by(_name.term, _name.subject, _name.permission)
        size = self._query.limit + len(held) + 1
        for text in self._texts:
            start = text[:MAX_TERM_LENGTH]
            end = start + "\U0010ffff" * (len(text) >= api.SHORTEST_PREFIX)
            onwards = (
                sa.tuple_(_name.term, _name.subject) > after if after and after.term >= start else _name.term >= start
            )
            if rows := list(self._tx.rows(names.where(onwards, _name.term <= end).limit(size))):
                last = rows[-1].term, rows[-1].subject
                return rows if len(rows) < size else [row for row in rows if (row.term, row.subject) != last]
        return []

    def _hit(self, place: _Place, record: Record | None) -> SearchHit | None:
        if record and _may_read(self._principal, record):
            return self._described(place, record)
        # A policy hides this record, or it is damaged, but another may give the same name.
        others = records_at(self._tx, self._tenant, latest_of_each_sort(self._tx, self._tenant, [place.subject]))
        hits = (self._described(place, other) for other in others.values() if _may_read(self._principal, other))
        return next(filter(None, hits), None)

    def _described(self, place: _Place, record: Record) -> SearchHit | None:
        """Several names of one thing can match. It is shown at the first."""
        own = [each for each in subjects_of(record) if subject_hash(self._tenant, each.kind, each.id) == place.subject]
        first = min((term for subject in own for term in self._matching(subject)), default=None)
        is_wanted = first == place.term and self._query.kind in (None, kind_of(own[0]))
        return subject_hit(own[0], record) if is_wanted else None

    def _matching(self, subject: EventSubject) -> Iterator[str]:
        for term in map(search_term, subject.names):
            if any(term.startswith(text) if len(text) >= api.SHORTEST_PREFIX else term == text for text in self._texts):
                yield term[:MAX_TERM_LENGTH]


def _may_read(principal: Principal, record: Record) -> bool:
    return bool(record.payload) and principal.may_read(record.type, record.source)


def _read_cursor(cursor: str) -> _Place:
    try:
        return msgspec.json.decode(urlsafe_b64decode(cursor), type=_Place)
    except (ValueError, msgspec.DecodeError):
        raise BadCursorError from None
