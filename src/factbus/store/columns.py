"""Column types that behave alike on SQLite and PostgreSQL, and the metadata that every table joins.

The migrations use these, so what a type or a helper here stores must never change.
"""

from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.engine import Dialect

metadata = sa.MetaData()

# Byte order on both databases, so that a page cursor means the same on each.
Text = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
Number = sa.BigInteger()
Bytes = sa.LargeBinary()
Flag = sa.Boolean()

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def to_micros(time: datetime) -> int:
    return (time - _EPOCH) // _MICROSECOND


def from_micros(micros: int) -> datetime:
    return _EPOCH + micros * _MICROSECOND


class Instant(sa.TypeDecorator[datetime]):
    """A time with a zone, stored as microseconds since 1970."""

    impl = sa.BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> int | None:
        return None if value is None else to_micros(value)

    def process_result_value(self, value: int | None, dialect: Dialect) -> datetime | None:
        return None if value is None else from_micros(value)


class Document(sa.TypeDecorator[Any]):
    """A value of the given shape (a Struct, a list of them, a dict), stored as JSON text."""

    impl = sa.Text
    cache_ok = True

    def __init__(self, shape: Any = Any) -> None:
        super().__init__()
        self.shape = shape

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else msgspec.json.encode(value).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else msgspec.json.decode(value, type=self.shape)


def key(name: str, type: Any) -> sa.Column[Any]:
    """Part of the primary key. The database never numbers rows itself, so a copy needs no sequences moved."""
    return sa.Column(name, type, primary_key=True, autoincrement=False)


def required(name: str, type: Any) -> sa.Column[Any]:
    return sa.Column(name, type, nullable=False)


def optional(name: str, type: Any) -> sa.Column[Any]:
    return sa.Column(name, type)


def as_stored(column: sa.ColumnElement[Any]) -> sa.ColumnElement[bytes]:
    """A column of bytes, even where an edit by hand has left text or a number in it, as SQLite allows."""
    return sa.cast(column, Bytes)
