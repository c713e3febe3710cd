"""What is known to be damaged in each log, and how a reader reports damage that it meets."""

from collections.abc import Collection, Iterable
from typing import Self

import sqlalchemy as sa
from msgspec import Struct

from factbus.errors import ConflictError
from factbus.ledger.tables import ledger_damage, skipped_records, tenants
from factbus.ledger.tenants import Tenant
from factbus.proofs.ranges import Ranges, ranges_text
from factbus.store.transaction import Transaction

SECTION_SIZE = 1024  # a log is rehashed, and its damage stored, in sections of this many records
DAMAGE_NOTICED = "ledger/damage"

SeqRange = tuple[int, int]
"""The first and last record, both included."""


class LedgerDamagedError(ConflictError):
    code = "ledger_damaged"
    hint = "Run `factbus ledger check`, and repair the log from a backup."


class Damage(Struct, frozen=True):
    """`records` are missing or changed. `tree` lists the records that lie under missing or changed tree nodes."""

    records: list[SeqRange]
    tree: list[SeqRange]

    def __bool__(self) -> bool:
        return bool(self.records or self.tree)

    def __str__(self) -> str:
        where = ranges_text(self.records) if self.records else f"the tree over {ranges_text(self.tree)}"
        return f"The log is damaged at {where}"

    @classmethod
    def of(cls, parts: Iterable["Damage"]) -> Self:
        parts = list(parts)
        return cls(
            list(Ranges(each for part in parts for each in part.records)),
            list(Ranges(each for part in parts for each in part.tree)),
        )

    def within(self, first: int, last: int) -> "Damage":
        return Damage(Ranges(self.records).take(first, last), Ranges(self.tree).take(first, last))


def section_of(seq: int) -> int:
    return (seq - 1) // SECTION_SIZE


def report_damage(tx: Transaction, tenant: Tenant, seqs: Iterable[int]) -> None:
    """Have the log checked around these positions, once the transaction ends. It may be a read."""
    for section in set(map(section_of, seqs)):
        tx.signal(DAMAGE_NOTICED, f"{tenant.id} {section}")


def report_left_out(tx: Transaction, tenant: Tenant, seqs: Collection[int]) -> None:
    """As `report_damage`, for records that were asked for. The answer can then name them before any check has."""
    report_damage(tx, tenant, seqs)
    tx.damaged.setdefault(tenant.id, set()).update(seqs)


def read_damage(tx: Transaction, tenant: Tenant) -> Damage:
    """As of the last time that each section was checked."""
    rows = tx.rows(sa.select(ledger_damage.c.records, ledger_damage.c.tree).filter_by(tenant_id=tenant.id))
    return Damage.of(Damage(*row) for row in rows)


def count_damage(tx: Transaction) -> dict[str, int]:
    """For each tenant's name, how many records are damaged or lie under a damaged node."""
    counts: dict[str, int] = {}
    every_log = tenants.outerjoin(ledger_damage, ledger_damage.c.tenant_id == tenants.c.id)
    columns = tenants.c.name, ledger_damage.c.records, ledger_damage.c.tree
    for name, records, tree in tx.rows(sa.select(*columns).select_from(every_log)):
        counts[name] = counts.get(name, 0) + Ranges([*(records or ()), *(tree or ())]).count()
    return counts


def damaged_ranges(tx: Transaction, tenant: Tenant) -> list[SeqRange]:
    """The records that an answer may lack: those that are damaged, and those that a view skipped. Call it last."""
    skipped = tx.rows(sa.select(*skipped_records.c["first_seq", "last_seq"]).filter_by(tenant_id=tenant.id))
    left_out = as_ranges(tx.damaged.get(tenant.id, ()))
    return list(Ranges([*read_damage(tx, tenant).records, *left_out, *((first, last) for first, last in skipped)]))


def as_ranges(seqs: Iterable[int]) -> list[SeqRange]:
    return list(Ranges((seq, seq) for seq in sorted(seqs)))
