"""Each archived record's type, source and fingerprint, and whether it has a payload, packed by section."""

import re
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from hashlib import blake2b
from itertools import groupby
from typing import NamedTuple

import sqlalchemy as sa

from factbus.events.record import Record
from factbus.ledger.archived.segments import mark_pending, segments_holding
from factbus.ledger.archived.tables import archive_kinds, archive_sections
from factbus.ledger.damage import SECTION_SIZE, section_of
from factbus.ledger.selection import Selection, conditions_of
from factbus.ledger.tenants import Tenant
from factbus.store.columns import Number, to_micros
from factbus.store.transaction import Transaction

_FINGERPRINT_BYTES = 16
_ID_CHECK_BYTES = 4  # With the id index's eight, two ids of one log will never be taken for each other.
_ID_BYTES = _FINGERPRINT_BYTES + _ID_CHECK_BYTES
_SECTIONS_PER_QUERY = 256

_kind, _section = archive_kinds.c, archive_sections.c

_KIND_COLUMNS = (
    *_kind["section", "type", "source", "members"],
    *(sa.type_coerce(time, Number) for time in _kind["earliest", "latest"]),
    _kind.record_bytes,
)
_WANTED: sa.BindParameter[list[int]] = sa.bindparam("sections", expanding=True)
_KINDS = sa.select(*_KIND_COLUMNS).where(_kind.tenant_id == sa.bindparam("tenant"), _kind.section.in_(_WANTED))
_IN_SECTIONS = _section.tenant_id == sa.bindparam("tenant"), _section.section.in_(_WANTED)
_PAYLOADS = sa.select(_section.section, _section.payloads).where(*_IN_SECTIONS)


class Kind(NamedTuple):
    """The records of one type and source in one section. Times are the events' own, in microseconds."""

    section: int
    type: str
    source: str
    members: bytes
    earliest: int
    latest: int
    record_bytes: int

    @property
    def bits(self) -> int:
        return int.from_bytes(self.members, "little")

    def seqs(self, among: int = -1) -> list[int]:
        first = self.section * SECTION_SIZE + 1
        return [first + bit.start() for bit in re.finditer("1", f"{self.bits & among:b}"[::-1])]

    def is_within(self, selection: Selection) -> bool:
        """Whether all of them are in the selection's period."""
        return selection.has_time(self.earliest) and selection.has_time(self.latest)


class Summary(NamedTuple):
    """Of consecutive records of one section."""

    seqs: range
    ids: bytes
    kinds: list[Kind]


class ArchivedRecord(NamedTuple):
    type: str
    source: str
    has_payload: bool


def summarise(tenant: Tenant, records: Sequence[Record], fingerprints: Mapping[int, bytes]) -> Summary:
    seqs, by_kind = range(records[0].seq, records[-1].seq + 1), defaultdict(list)
    for record in records:
        by_kind[record.type, record.source].append(record)
    kinds = []
    for (type, source), own in by_kind.items():
        times = [record.header.event_time for record in own]
        size = sum(len(each.header_bytes) + len(each.payload or b"") + len(each.extensions or b"") for each in own)
        members = _packed(_bits_of(record.seq for record in own))
        period = to_micros(min(times)), to_micros(max(times))
        kinds.append(Kind(section_of(seqs[0]), type, source, members, *period, size // len(own)))
    checks = _id_checks(tenant, (record.header.event_id for record in records))
    fitted = (fingerprints.get(seq, b"")[:_FINGERPRINT_BYTES].ljust(_FINGERPRINT_BYTES) for seq in seqs)
    return Summary(seqs, b"".join(map(bytes.__add__, fitted, checks)), kinds)


def add_summaries(tx: Transaction, tenant: Tenant, summaries: Sequence[Summary], removed: Container[int]) -> None:
    """The first may continue a section that the segment before began."""
    begun = {"tenant_id": tenant.id, "section": section_of(summaries[0].seqs[0])}
    earlier = tx.row(sa.delete(archive_sections).filter_by(**begun).returning(*_section["payloads", "ids"]))
    taken = tx.rows(sa.delete(archive_kinds).filter_by(**begun).returning(*_KIND_COLUMNS))
    sections: list[tuple[int, int, str, bytes]] = []
    kinds = {tuple(row[:3]): Kind(*row) for row in taken}
    for seqs, ids, own_kinds in summaries:
        payloads = "".join("0" if seq in removed else "1" for seq in seqs)
        if earlier and not sections:
            payloads, ids = earlier.payloads + payloads, earlier.ids + ids
        sections.append((tenant.id, section_of(seqs[0]), payloads, ids))
        for kind in own_kinds:
            kinds[kind[:3]] = _joined(kinds[kind[:3]], kind) if kind[:3] in kinds else kind
    tx.insert_rows(archive_sections, sections)
    tx.insert_rows(archive_kinds, [(tenant.id, *kind) for kind in kinds.values()])


def describe(tx: Transaction, tenant: Tenant, seqs: Iterable[int]) -> dict[int, ArchivedRecord]:
    """Those of the records that are archived."""
    wanted = bits_by_section(seqs)
    sections = list(wanted)
    found: dict[int, ArchivedRecord] = {}
    for start in range(0, len(sections), _SECTIONS_PER_QUERY):
        given = {"tenant": tenant.id, "sections": sections[start : start + _SECTIONS_PER_QUERY]}
        payloads = {row.section: row.payloads for row in tx.rows(_PAYLOADS, given)}
        for kind in map(Kind._make, tx.rows(_KINDS, given) if payloads else ()):
            states = {state: ArchivedRecord(kind.type, kind.source, state == "1") for state in "01"}
            own = payloads.get(kind.section, "").ljust(SECTION_SIZE, "1")
            found |= {seq: states[own[_offset(seq)]] for seq in kind.seqs(wanted[kind.section])}
    return found


def select_kinds(tx: Transaction, tenant: Tenant, first: int, last: int, selection: Selection) -> Iterator[list[Kind]]:
    """For each section from `first` towards `last`, the kinds that may have selected records."""
    step = -1 if last < first else 1
    at, end, most = section_of(first), section_of(last), 2
    selected = (
        _kind.tenant_id == tenant.id,
        *conditions_of(selection, _kind.type, _kind.source, *_kind["earliest", "latest"]),
    )
    while (end - at) * step >= 0:
        ahead = sa.select(_kind.section).where(*selected, _kind.section.between(min(at, end), max(at, end)))
        order = _kind.section if step > 0 else _kind.section.desc()
        if not (sections := tx.scalars(ahead.distinct().order_by(order).limit(most))):
            return
        rows = tx.rows(sa.select(*_KIND_COLUMNS).where(*selected, _kind.section.in_(sections)).order_by(order))
        yield from (list(own) for _, own in groupby(map(Kind._make, rows), lambda kind: kind.section))
        if len(sections) < most:
            return
        at, most = sections[-1] + step, min(8 * most, _SECTIONS_PER_QUERY)


def find_fingerprints(
    tx: Transaction, tenant: Tenant, candidates: Iterable[tuple[int, str]]
) -> dict[str, tuple[int, bytes]]:
    """Given positions that ids may have, the position and fingerprint of each id that is archived there."""
    found = {}
    for section, group in groupby(sorted(candidates), lambda candidate: section_of(candidate[0])):
        ids, own = tx.scalar(sa.select(_section.ids).filter_by(tenant_id=tenant.id, section=section)), list(group)
        for (seq, id), check in zip(own, _id_checks(tenant, (id for _, id in own)), strict=True):
            entry = (ids or b"")[_offset(seq) * _ID_BYTES :][:_ID_BYTES]
            if entry[_FINGERPRINT_BYTES:] == check:
                found[id] = seq, entry[:_FINGERPRINT_BYTES]
    return found


def remove_archived_payloads(tx: Transaction, tenant: Tenant, seqs: Collection[int]) -> None:
    """From now on no reader is shown them. Their files are written again afterwards."""
    for section, own in groupby(sorted(seqs), section_of):
        row = {"tenant_id": tenant.id, "section": section}
        payloads = list(tx.scalar(sa.select(_section.payloads).filter_by(**row)))
        for seq in own:
            payloads[_offset(seq)] = "0"
        tx.execute(sa.update(archive_sections).filter_by(**row).values(payloads="".join(payloads)))
    mark_pending(tx, tenant, set(segments_holding(tx, tenant, seqs).values()))


def removed_payloads(tx: Transaction, tenant: Tenant, seqs: range) -> set[int]:
    sections = list(range(section_of(seqs[0]), section_of(seqs[-1]) + 1))
    rows = tx.rows(_PAYLOADS, {"tenant": tenant.id, "sections": sections})
    removed = (section * SECTION_SIZE + 1 + at.start() for section, text in rows for at in re.finditer("0", text))
    return {seq for seq in removed if seq in seqs}


def has_archived_payload(tenant: Tenant, seq: sa.ColumnElement[int]) -> sa.Exists:
    state = sa.func.substr(_section.payloads, sa.cast((seq - 1) % SECTION_SIZE + 1, sa.Integer), 1)
    return sa.exists().where(
        _section.tenant_id == tenant.id, _section.section == (seq - 1) // SECTION_SIZE, state == "1"
    )


def any_archived_removed(tx: Transaction, tenant: Tenant, types: Collection[str]) -> bool:
    same_section = sa.and_(_section.tenant_id == _kind.tenant_id, _section.section == _kind.section)
    query = sa.select(_kind.members, _section.payloads).join_from(archive_kinds, archive_sections, same_section)
    query = query.where(_kind.tenant_id == tenant.id, _kind.type.in_(types), _section.payloads.contains("0"))
    with tx.execute(query) as rows:
        return any(int.from_bytes(members, "little") & ~int(payloads[::-1], 2) for members, payloads in rows)


def bits_by_section(seqs: Iterable[int]) -> dict[int, int]:
    return {section: _bits_of(own) for section, own in groupby(sorted(set(seqs)), section_of)}


def _joined(one: Kind, other: Kind) -> Kind:
    return one._replace(
        members=_packed(one.bits | other.bits),
        earliest=min(one.earliest, other.earliest),
        latest=max(one.latest, other.latest),
        record_bytes=max(one.record_bytes, other.record_bytes),
    )


def _id_checks(tenant: Tenant, ids: Iterable[str]) -> Iterator[bytes]:
    keyed = blake2b(key=tenant.key, person=b"archived id", digest_size=_ID_CHECK_BYTES)
    for id in ids:
        digest = keyed.copy()
        digest.update(id.encode())
        yield digest.digest()


def _offset(seq: int) -> int:
    return (seq - 1) % SECTION_SIZE


def _bits_of(seqs: Iterable[int]) -> int:
    return sum(1 << _offset(seq) for seq in seqs)


def _packed(bits: int) -> bytes:
    return bits.to_bytes((bits.bit_length() + 7) // 8, "little")
