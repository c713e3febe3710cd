"""Adding up numbers that producers chose. Two thousand large ones would overflow a database's integers."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

CEILING = 2**62 - 1  # two such numbers still add up to a 64-bit one
SPLIT = 2**31


def capped(number: int) -> int:
    return number if -CEILING <= number <= CEILING else CEILING if number > 0 else -CEILING


def add_on_conflict(table: sa.Table, names: Sequence[str]) -> str:
    """The upsert clause that adds to these columns, and stops at the ceiling rather than fail for ever."""
    sums = {name: f"{table.name}.{name} + excluded.{name}" for name in names}
    additions = (
        f"{name} = CASE WHEN {total} > {CEILING} THEN {CEILING} WHEN {total} < -{CEILING} THEN -{CEILING}"
        f" ELSE {total} END"
        for name, total in sums.items()
    )
    return f"({key_columns(table)}) DO UPDATE SET {', '.join(additions)}"


def key_columns(table: sa.Table) -> str:
    return ", ".join(f'"{column.name}"' for column in table.primary_key)


def halves(column: sa.ColumnElement[int]) -> tuple[sa.ColumnElement[Any], sa.ColumnElement[Any]]:
    """The column's sum in two parts, neither of which can overflow."""
    split = sa.literal_column(str(SPLIT), sa.BigInteger)
    return sa.func.sum(column // split), sa.func.sum(column % split)


def wholes(parts: Sequence[Any]) -> list[int]:
    """The sums whose halves these are."""
    return [int(high) * SPLIT + int(low) for high, low in zip(parts[::2], parts[1::2], strict=True)]
