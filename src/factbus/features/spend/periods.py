"""Days, weeks and months in a time zone. Times are microseconds since 1970, so that no date can overflow."""

from calendar import monthrange
from datetime import date, datetime, timedelta
from functools import cache, lru_cache
from typing import Literal, NamedTuple, get_args
from zoneinfo import ZoneInfo, available_timezones

from factbus.errors import InvalidError

HOUR = 3_600_000_000
DAY = 24 * HOUR

CalendarUnit = Literal["day", "week", "month"]
CALENDAR_UNITS: tuple[CalendarUnit, ...] = get_args(CalendarUnit)

_EPOCH = date(1970, 1, 1).toordinal()
_LAST_DAY = date.max.toordinal()


class CalendarPeriod(NamedTuple):
    start: int
    end: int
    first_day: date


def read_zone(name: str, *, field: str = "timezone") -> ZoneInfo:
    # An unescaped plus in a query, as in Etc/GMT+5, arrives as a space.
    if known := _zones_by_lower_case().get(name.strip().replace(" ", "+").lower()):
        return ZoneInfo(known)
    raise InvalidError(f"{field} is not an IANA time zone.", field=field, hint="Write, say, America/Denver or UTC.")


def zone_names() -> list[str]:
    """UTC, then the others in order."""
    return sorted(_zones_by_lower_case().values(), key=lambda name: (name != "UTC", name))


@lru_cache(maxsize=4096)
def period_at(unit: CalendarUnit, time: int, zone: ZoneInfo) -> CalendarPeriod:
    """The day, the week (from Monday) or the month that holds this time. A day need not have 24 hours."""
    in_utc = time // DAY + _EPOCH
    today = next(day for day in (in_utc + 1, in_utc, in_utc - 1) if _midnight(day, zone) <= time)
    day = _date(today)
    past, length = {
        "day": (0, 1),
        "week": (day.weekday(), 7),
        "month": (day.day - 1, monthrange(day.year, day.month)[1]),
    }[unit]
    first = today - past
    return CalendarPeriod(_midnight(first, zone), _midnight(first + length, zone), _date(first))


def period_name(unit: CalendarUnit, time: int, zone: ZoneInfo) -> str:
    """Such as `2026-08-03` for a day or for the week that starts on it, and `2026-08` for a month."""
    first_day = period_at(unit, time, zone).first_day.isoformat()
    return first_day[:7] if unit == "month" else first_day


def _midnight(day: int, zone: ZoneInfo) -> int:
    """When this day begins. Where the clocks skip midnight or repeat it, that is at the day's first instant."""
    offset = zone.utcoffset(datetime.fromordinal(_date(day).toordinal())) or timedelta()
    return (day - _EPOCH) * DAY - offset // timedelta(microseconds=1)


def _date(day: int) -> date:
    return date.fromordinal(min(max(day, 1), _LAST_DAY))


@cache
def _zones_by_lower_case() -> dict[str, str]:
    # `localtime` is whatever one machine is set to, and servers would disagree about it.
    return {name.lower(): name for name in available_timezones() - {"localtime"}}
