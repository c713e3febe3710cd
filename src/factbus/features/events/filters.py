"""A reader's filters: whether they make sense, and which records they select."""

from difflib import get_close_matches

from factbus.access.actors import actor_spellings
from factbus.access.principal import Principal
from factbus.api.events import StreamQuery
from factbus.api.views import require_ordered
from factbus.errors import InvalidError
from factbus.events.catalog import CATALOG, CUSTOM_PREFIX
from factbus.events.field_rules import run_id_spellings
from factbus.events.record import Record
from factbus.events.subjects import SubjectKind, subjects_of
from factbus.ledger.archived.gaps import cut_at_gap
from factbus.ledger.index.lookups import scan_indexed
from factbus.ledger.queries import Scan, Selection
from factbus.store.transaction import Transaction

MAX_TYPES = 200
STORED_TYPES = CATALOG.keys() - {"audit.recorded"}

_Spellings = set[tuple[SubjectKind, str]]


def check_filters(principal: Principal, query: StreamQuery) -> None:
    principal.require_event_reader()
    require_ordered(query.since, query.until)
    if len(query.type) > MAX_TYPES:
        raise InvalidError(f"A query may name {MAX_TYPES} types.", field="type", hint="Use a pattern, such as work.*.")
    for name in query.type:
        if name in STORED_TYPES or name.startswith(CUSTOM_PREFIX) or name.endswith("*"):
            continue
        if name in CATALOG:
            hint = "It is made for webhooks. Read the records themselves from /v1/ledger/records."
        else:
            nearest = get_close_matches(name[:100], STORED_TYPES, n=1)
            hint = f"Did you mean {nearest[0]}?" if nearest else "See /v1/m/eventing/event-types."
        raise InvalidError("The log holds no such type of event.", field="type", hint=hint)


def scan_filtered(tx: Transaction, principal: Principal, query: StreamQuery, first: int, last: int, limit: int) -> Scan:
    """The events that match and that the caller may read, from a bounded part of the log."""
    selection = Selection(types=query.type, sources=query.source, since=query.since, until=query.until)
    wanted = _wanted_subjects(tx, principal, query)
    about = wanted[0] if wanted else ()
    found = scan_indexed(tx, principal.tenant, first, last, limit=limit, selection=selection, about=about)
    records, reached = cut_at_gap(tx, principal.tenant, found, first)
    readable = (record for record in records if record.payload and principal.may_read(record.type, record.source))
    return Scan([record for record in readable if not wanted or _is_about_all(record, wanted)], reached)


def _wanted_subjects(tx: Transaction, principal: Principal, query: StreamQuery) -> list[_Spellings]:
    """One set for each filter, beginning with the one that is likely to select least."""
    key, wanted = principal.tenant.key, list[_Spellings]()
    if query.execution:
        wanted.append({("run", id) for id in run_id_spellings(query.execution, key)})
    if query.session:
        # A coding agent's session is its run, and its steps name it only as that.
        kinds: tuple[SubjectKind, ...] = ("session", "run")
        wanted.append({(kind, id) for kind in kinds for id in run_id_spellings(query.session, key)})
    if query.actor:
        wanted.append({("actor", id) for id in actor_spellings(tx, principal, query.actor)})
    return wanted


def _is_about_all(record: Record, wanted: list[_Spellings]) -> bool:
    subjects = {(subject.kind, subject.id) for subject in subjects_of(record)}
    return not any(map(subjects.isdisjoint, wanted))
