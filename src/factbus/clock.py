"""Time as a dependency, so that a test can move it instead of sleeping, and durations as people write them."""

import asyncio
import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from factbus.errors import InvalidError

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800, "y": 31_536_000}
_PART = re.compile(r"(\d{1,6}(?:\.\d{1,6})?) ?(ms|[smhdwy])")
_MONTHS = re.compile(r"\d ?(?:M(?![a-zA-Z])|(?i:mo|mth))")
_HOURS_OR_SECONDS = re.compile(r"(?i)\d ?[hs]")
# Both go on while the machine is suspended: the first on Linux, the second on macOS.
_STEADY_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Clock:
    """The wall clock, plus however far it has been moved."""

    def __init__(self) -> None:
        self.shift = timedelta()

    def now(self) -> datetime:
        return datetime.now(UTC) + self.shift

    def monotonic(self) -> float:
        """Seconds on a clock that nobody can set. Only differences within one process mean anything."""
        return time.clock_gettime(_STEADY_CLOCK)

    async def sleep(self, seconds: float, *, unless: asyncio.Event | None = None) -> None:
        """Wait until that much time has passed on this clock, or the event is set."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await (unless or asyncio.Event()).wait()


class AmbiguousUnitError(InvalidError):
    hint = "Write months as days, such as 30d or 90d, and minutes with a small m, such as 5m."


def parse_duration(text: str, *, field: str) -> timedelta:
    """Units are read in either case, except that `M` is minutes only beside hours or seconds, as in `1H30M`."""
    if _MONTHS.search(text) and not _HOURS_OR_SECONDS.search(text):
        problem = "is ambiguous: M could be months or minutes, and months differ in length"
        raise AmbiguousUnitError(f"{field} {problem}.", field=field)
    parts = _PART.findall(text.lower())
    seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts)
    if not parts or _PART.sub("", text.lower()).strip() or seconds > 100 * _UNIT_SECONDS["y"]:
        raise InvalidError(
            f"{field} is not a duration of at most 100 years.",
            field=field,
            hint="Write a number and a unit, such as 500ms, 30s, 2m, 1h30m, 90d or 1y.",
        )
    return timedelta(seconds=seconds)
