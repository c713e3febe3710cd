"""Query parameters as typed values, and lists that come a page at a time."""

from collections.abc import Iterable
from datetime import UTC, date, datetime, time, tzinfo
from functools import cache
from typing import Annotated, Any, Generic, TypeVar, cast

import msgspec
from msgspec import Meta, Struct, inspect

from factbus.api.spelling import options_of, read_body, require_choice
from factbus.errors import InvalidError
from factbus.events.masking import scrub

T = TypeVar("T")

MAX_LIMIT = 1000
MAX_WAIT_SECONDS = 60
MAX_SEQ = 2**53 - 1

Limit = Annotated[int, Meta(ge=1, le=MAX_LIMIT, description="The most items to return.")]
Seq = Annotated[int, Meta(ge=0, le=MAX_SEQ)]
Wait = Annotated[float, Meta(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for news.")]
Since = Annotated[datetime | None, Meta(description="From this time (RFC 3339) or UTC day.")]
Until = Annotated[datetime | None, Meta(description="Before this time or day.")]
Names = Annotated[tuple[str, ...], Meta(extra={"commas": True}, description="Repeated, or with commas.")]


class Query(Struct, frozen=True, forbid_unknown_fields=True):
    """An operation's query parameters. A tuple is a parameter that may be repeated."""


class PageRequest(Query, frozen=True):
    limit: Limit = 100
    cursor: Annotated[str | None, Meta(description="The `cursor` of the page before.")] = None


class LongPoll(Query, frozen=True):
    wait: Wait = 0


class Page(Struct, Generic[T]):
    items: list[T]
    cursor: str | None
    has_more: bool


def read_query(shape: type[T], parameters: Iterable[tuple[str, str]]) -> T:
    """An unknown parameter is refused, because ignoring a mistyped filter would return everything."""
    fields, given = _fields_of(cast(Any, shape)), dict[str, object]()
    for name, text in parameters:
        if name not in fields:
            shown, hint = scrub(name)[:100], f"It takes {', '.join(sorted(fields)) or 'none'}."
            raise InvalidError(f"This route has no query parameter {shown!r}.", field=shown, hint=hint)
        options = list(options_of(fields[name]))
        if any(isinstance(option, inspect.CollectionType) for option in options):
            has_commas = "commas" in (getattr(fields[name], "extra", None) or {})
            values = [part.strip() for part in text.split(",")] if has_commas else [text]
            given[name] = [*given.get(name, ()), *filter(None, values)]  # type: ignore[misc]
        elif name in given:
            raise InvalidError(f"The query parameter `{name}` is repeated.", field=name, hint="Give it once.")
        else:
            is_time = any(isinstance(option, inspect.DateTimeType) for option in options)
            given[name] = read_time(text, name) if is_time else require_choice(options, text, name)
    query: T = read_body(shape, given, synonyms=False, strict=False)
    return query


def read_time(text: str | None, field: str, zone: tzinfo = UTC) -> datetime | None:
    if not text:
        return None
    try:
        if len(text) == len("2026-08-23"):
            return datetime.combine(date.fromisoformat(text), time(), zone).astimezone(UTC)
        # An unescaped plus in a query arrives as a space.
        moment = datetime.fromisoformat(text[:11].upper() + text[11:].upper().replace(" ", "+"))
        if moment.tzinfo:
            return moment.astimezone(UTC)
    except (ValueError, OverflowError):
        pass
    raise InvalidError(f"{field} is not a time with a zone.", field=field, hint="Write, say, 2026-08-23T10:42:31Z.")


@cache
def _fields_of(shape: type[msgspec.Struct]) -> dict[str, inspect.Type]:
    return {field.encode_name: field.type for field in inspect.type_info(shape).fields}  # type: ignore[attr-defined]
