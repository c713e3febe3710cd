"""The days that the spend page covers, and those of them that its chart draws. No I/O."""

from collections.abc import Collection
from datetime import date, timedelta
from typing import NamedTuple

from factbus.errors import InvalidError

_ONE_DAY = timedelta(days=1)
_LEAST_DAYS_DRAWN = 14
_MOST_DAYS_DRAWN = 7 * 365


class DayRange(NamedTuple):
    """Both days are included. None leaves that end open."""

    first: date | None
    last: date | None

    @property
    def since(self) -> str | None:
        # In a zone ahead of UTC, the first day of the calendar begins before any time that Python can hold.
        return str(self.first) if self.first and self.first > date.min else None

    @property
    def until(self) -> str | None:
        return str(self.last + _ONE_DAY) if self.last and self.last < date.max else None


def named_ranges(today: date) -> dict[str, DayRange]:
    """A week begins on Monday. Last week and last month are the whole ones before this."""
    monday, first_of_month = today - timedelta(days=today.weekday()), today.replace(day=1)
    return {
        "today": DayRange(today, today),
        "yesterday": DayRange(today - _ONE_DAY, today - _ONE_DAY),
        "last-week": DayRange(monday - timedelta(days=7), monday - _ONE_DAY),
        "this-month": DayRange(first_of_month, today),
        "last-month": DayRange((first_of_month - _ONE_DAY).replace(day=1), first_of_month - _ONE_DAY),
        **{f"{days}d": DayRange(today - timedelta(days=days - 1), today) for days in (7, 30, 90)},
        "all": DayRange(None, None),
    }


def read_days(first: str | None, last: str | None) -> DayRange:
    days = DayRange(_read_day(first, "from"), _read_day(last, "to"))
    if days.first and days.last and days.last < days.first:
        raise InvalidError("The last day is before the first.", field="to", hint="Swap the two dates.")
    return days


def days_to_draw(days: DayRange, with_spend: Collection[date], today: date) -> tuple[date, int]:
    """The chart's last day, and how many days it has.

    A range that is open, or too long to draw, is fitted to the spend in it. A cost with a wild date must not crowd out
    the rest, so the future is drawn only if there is no past, and the distant past not at all.
    """
    if days.first and days.last and (length := (days.last - days.first).days + 1) <= _MOST_DAYS_DRAWN:
        return days.last, length
    last = max((day for day in with_spend if day <= today), default=min(with_spend, default=today))
    ages = [age for day in with_spend if 0 <= (age := (last - day).days) < _MOST_DAYS_DRAWN]
    room = (last - (days.first or date.min)).days + 1
    return last, max(1, min(room, max(_LEAST_DAYS_DRAWN, max(ages, default=0) + 1)))


def _read_day(text: str | None, field: str) -> date | None:
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise InvalidError("That is not a date.", field=field, hint="Write, say, 2026-08-23.") from None
