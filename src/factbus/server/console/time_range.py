"""The period that a page's From and Before fields choose. `time_range.html` draws them."""

from contextlib import suppress
from datetime import datetime

from factbus.api.queries import read_time
from factbus.errors import InvalidError
from factbus.server.console.context import PageContext


def chosen_times(ctx: PageContext) -> tuple[datetime | None, datetime | None]:
    """Also rewrites the query in the form that the fields show, so that a link may give a day or any zone."""
    since, until = _read(ctx, "since", "From"), _read(ctx, "until", "Before")
    if since and until and until < since:
        raise InvalidError("The period ends before it begins.", field="until", hint="Swap the two times.")
    return since, until


def _read(ctx: PageContext, name: str, label: str) -> datetime | None:
    if moment := field_time(ctx.query.get(name), name, label):
        ctx.query[name] = moment.replace(tzinfo=None).isoformat()
    return moment


def field_time(given: str | None, name: str, label: str) -> datetime | None:
    if not given:
        return None
    for text in (given, given + "Z"):  # a browser's field sends no zone
        with suppress(InvalidError):
            return read_time(text, name)
    raise InvalidError(f"{label} is not a time.", field=name, hint="Write, say, 2026-08-23T10:42:31.")
