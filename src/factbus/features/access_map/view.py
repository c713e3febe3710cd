"""Folding edges into the access map, with what was observed, declared and permitted kept strictly apart."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime
from hashlib import blake2b
from operator import attrgetter, le
from typing import NamedTuple
from zlib import crc32

import msgspec
import sqlalchemy as sa

from factbus.events.mentions import ERASED
from factbus.events.payloads import EdgeObservation
from factbus.events.record import Record
from factbus.features.access_map import tool_edges
from factbus.features.access_map.api import Basis
from factbus.features.access_map.drift import WRITING_MODES
from factbus.features.access_map.session_owners import erase_owners, expire_owners, note_owners
from factbus.features.access_map.tables import MAX_BYTES, access_edges, access_sessions, access_sightings, storable
from factbus.ledger.change import Change
from factbus.ledger.cursors import read_cursor, save_cursor
from factbus.ledger.tenants import Tenant
from factbus.ledger.view_retention import (
    EXPIRED,
    REDACTED,
    any_removed,
    mentions_of,
    removed_by,
    split_expiry,
)
from factbus.store.columns import to_micros
from factbus.store.sums import key_columns
from factbus.store.transaction import Transaction

_Seen = dict[tuple[str, ...], list[tuple[datetime, int]]]  # the time and position of each sighting of a key

BASIS_OF_SIGNAL: dict[str, Basis] = {"mcp_annotation": "declared", "policy": "permitted"}

# A signal, and a cursor that counts the times that the map has changed otherwise than by sightings added in order.
REWRITTEN = "rewritten/access"

_EDGE, _COST = "edge.observed", "cost.sampled"
_KEPT_THROUGH = "kept/access"  # a cursor: how far the map had got when it was rebuilt with its rows kept
_LIMITED = attrgetter(*MAX_BYTES)
_decode = msgspec.json.Decoder(EdgeObservation).decode
_KEEP = ", ".join(
    f"{name} = CASE WHEN excluded.{name} {beats} access_edges.{name} THEN excluded.{name} ELSE access_edges.{name} END"
    for name, beats in (("first_seen", "<"), ("last_seen", ">"), ("last_seq", ">"))
)
_MERGE = (
    f'({key_columns(access_edges)}) DO UPDATE SET "count" = access_edges."count" + excluded."count", {_KEEP},'
    " id = excluded.id"
)


class _Key(NamedTuple):
    basis: str
    origin: str
    resource: str
    mode: str
    origin_kind: str
    resource_kind: str
    source: str
    signal: str
    confidence: str
    writing_tool: str
    grant_set: str


class _Sightings(NamedTuple):
    times: int
    first: datetime
    last: datetime
    last_seq: int

    def plus(self, other: "_Sightings") -> "_Sightings":
        first, last = min(self.first, other.first), max(self.last, other.last)
        return _Sightings(self.times + other.times, first, last, max(self.last_seq, other.last_seq))


class AccessView:
    name = "access"
    types = frozenset({_EDGE, *tool_edges.TYPES, _COST, REDACTED})

    def apply(self, tx: Transaction, tenant: Tenant, records: list[Record]) -> None:
        own, expired_through = split_expiry(records)
        edges = [
            (record, _decode(record.payload or b"") if record.type == _EDGE else tool_edges.implied_edge(record))
            for record in own
            if record.type != _COST
        ]
        if edges:
            self._add(tx, tenant, edges)
        note_owners(tx, tenant, [record for record in own if record.type == _COST], edges)
        for seqs in removed_by(records):
            sightings = sa.delete(access_sightings).filter_by(tenant_id=tenant.id)
            tx.execute(sightings.where(access_sightings.c.seq.in_(seqs)))
            _note_rewrite(tx, tenant)
        if expired_through:
            expire_owners(tx, tenant, expired_through)
            # Grants and declarations stay in force however old they are, and importing them again adds nothing.
            due = sa.and_(access_edges.c.basis == "observed", access_edges.c.last_seq.between(1, expired_through))
            _rename(tx, tenant, due, _expired)
            tx.execute(sa.update(access_edges).filter_by(tenant_id=tenant.id).where(due).values(last_seq=0))

    def _add(self, tx: Transaction, tenant: Tenant, edges: list[tuple[Record, EdgeObservation]]) -> None:
        seen: _Seen = {}
        revisions: dict[str, str] = {}
        for record, edge in edges:
            basis, grant_set = BASIS_OF_SIGNAL.get(edge.source, "observed"), ""
            if basis == "permitted" and edge.labels and (name := edge.labels.get("grant_set")):
                grant_set = storable(name, "grant_set")
                revision = storable(edge.labels.get("grant_revision", ""), "grant_set")
                if revisions.get(grant_set) != revision:
                    revisions[grant_set] = revision
                    seen = {key: at for key, at in seen.items() if key[-1] != grant_set}
                    _withdraw_other_revisions(tx, tenant, grant_set, revision)
            key = (
                basis,
                edge.origin_ref,
                edge.resource_ref,
                edge.mode,
                edge.origin_kind,
                edge.resource_kind,
                record.header.source.service,
                edge.source,
                edge.confidence,
                edge.tool_ref if edge.tool_ref and edge.mode in WRITING_MODES else "",
                grant_set,
            )
            seen.setdefault(key, []).append((edge.observed_at, record.header.sequence))
        is_refold = edges[0][0].seq <= read_cursor(tx, tenant, _KEPT_THROUGH)
        if is_refold or edges[0][0].seq <= read_cursor(tx, tenant, f"view/{self.name}"):
            _note_rewrite(tx, tenant)
        keys = {given: _stored(_Key(*given)) for given in seen}
        counted = _counted_through(tx, tenant, keys.values()) if is_refold else {}
        totals = []
        for given, at in seen.items():
            through = counted.get(keys[given], 0)
            times = sum(seq > through for _, seq in at) if through else len(at)
            totals.append((keys[given], _Sightings(times, min(at)[0], max(at)[0], at[-1][1])))
        ids = _merge(tx, tenant, totals, revisions)
        rows = [(tenant.id, seq, ids[keys[given]], to_micros(time)) for given, at in seen.items() for time, seq in at]
        tx.insert_rows(access_sightings, sorted(rows), on_conflict="DO NOTHING")

    def reset(self, tx: Transaction, tenant: Tenant) -> None:
        """A row does not say how much of its count came from payloads that are gone, so then all rows are kept."""
        tx.execute(sa.delete(access_sightings).filter_by(tenant_id=tenant.id))
        _note_rewrite(tx, tenant)
        if any_removed(tx, tenant, self.types):
            folded = max(read_cursor(tx, tenant, name) for name in (f"view/{self.name}", _KEPT_THROUGH))
            save_cursor(tx, tenant, _KEPT_THROUGH, folded)
            return
        for table in (access_edges, access_sessions):
            tx.execute(sa.delete(table).filter_by(tenant_id=tenant.id))


def erase_from_access_map(change: Change, subject: str) -> None:
    person = mentions_of(subject, change.tenant)

    def without(key: _Key) -> _Key:
        # An effect's kind is `system.type`. A name next to the dot is not a whole word, so each half is searched.
        kind = key.resource_kind
        halves = [(kind[:at], kind[at + 1 :]) for at, letter in enumerate(kind) if letter == "."]
        if key.signal == tool_edges.SIGNAL and person.found_in(halves):
            key = key._replace(resource_kind=ERASED)
        return key._replace(**{name: person.removed_from(getattr(key, name)) for name in MAX_BYTES})

    _rename(change.tx, change.tenant, sa.true(), without)
    erase_owners(change.tx, change.tenant, person)


def _note_rewrite(tx: Transaction, tenant: Tenant) -> None:
    save_cursor(tx, tenant, REWRITTEN, read_cursor(tx, tenant, REWRITTEN) + 1)
    tx.signal(REWRITTEN, str(tenant.id))


def _counted_through(tx: Transaction, tenant: Tenant, keys: Iterable[_Key]) -> dict[_Key, int]:
    """How far each of these rows, kept through a rebuild, has already counted."""
    edge, origins = access_edges.c, defaultdict[str, set[str]](set)
    for key in keys:
        origins[key.basis].add(key.origin)
    kept = sa.select(*edge[_Key._fields], edge.last_seq).filter_by(tenant_id=tenant.id)
    return {
        _Key(*key): seq
        for basis, own in origins.items()
        for *key, seq in tx.rows(kept.filter_by(basis=basis).where(edge.origin.in_(own)))
    }


def _expired(key: _Key) -> _Key:
    return key._replace(origin=key.origin if key.origin_kind == "agent" else EXPIRED, resource=EXPIRED, writing_tool="")


def _rename(tx: Transaction, tenant: Tenant, which: sa.ColumnElement[bool], rename: Callable[[_Key], _Key]) -> None:
    old, new, revisions = [], [], {}
    chosen = sa.select(access_edges).filter_by(tenant_id=tenant.id).where(which)
    for row in tx.execute(chosen.execution_options(yield_per=5000)):  # an erasure reads them all
        key, (revision, *sightings) = _Key(*row[1:-6]), row[-6:-1]
        if (renamed := rename(key)) != key:
            old.append(key._asdict())
            new.append((_stored(renamed), _Sightings(*sightings)))
            revisions[renamed.grant_set] = revision
    if old:
        by_key: dict[str, sa.BindParameter[str]] = {name: sa.bindparam(name) for name in _Key._fields}
        tx.execute(sa.delete(access_edges).filter_by(tenant_id=tenant.id, **by_key), old)
        _note_rewrite(tx, tenant)
    _merge(tx, tenant, new, revisions)


def _withdraw_other_revisions(tx: Transaction, tenant: Tenant, grant_set: str, revision: str) -> None:
    grants = sa.delete(access_edges).filter_by(tenant_id=tenant.id, basis="permitted", grant_set=grant_set)
    tx.execute(grants.where(access_edges.c.grant_revision != revision))


def _merge(
    tx: Transaction, tenant: Tenant, sightings: Iterable[tuple[_Key, _Sightings]], revisions: dict[str, str]
) -> dict[_Key, bytes]:
    """Add to the rows with these stored keys. Returns the id of each."""
    merged: dict[_Key, _Sightings] = {}
    for key, new in sightings:
        # PostgreSQL refuses to update one row twice in a statement, and two names can be stored alike.
        merged[key] = merged[key].plus(new) if key in merged else new
    ids = {key: _edge_id(tenant, key) for key in merged}
    rows = [
        (
            tenant.id,
            *key,
            revisions.get(key.grant_set, ""),
            times,
            to_micros(first),
            to_micros(last),
            last_seq,
            ids[key],
        )
        for key, (times, first, last, last_seq) in sorted(merged.items())
    ]
    tx.insert_rows(access_edges, rows, on_conflict=_MERGE)
    return ids


def _edge_id(tenant: Tenant, key: _Key) -> bytes:
    """One origin's ids begin alike, so that a busy session dirties few pages of the indexes."""
    whole = blake2b("\0".join(key).encode(), key=tenant.key, person=b"edge", digest_size=10)
    return crc32(key.origin.encode()).to_bytes(4)[:3] + whole.digest()


def _stored(key: _Key) -> _Key:
    """The key with each name made storable. Nearly every key already is, so that is checked first."""
    joined = "".join(key)
    if joined.isascii() and "\x00" not in joined and all(map(le, map(len, _LIMITED(key)), MAX_BYTES.values())):
        return key
    return key._replace(**{name: storable(getattr(key, name), name) for name in MAX_BYTES})
