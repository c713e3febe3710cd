"""PostgreSQL's three log formats (stderr, csvlog, jsonlog), read into one kind of entry."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Struct

from factbus.connectors.importers.framing import MAX_RECORD_CHARS, TOO_LONG, Frame, Lines
from factbus.errors import InvalidError

# Tried in this order when none is given: Debian's with and without the application, Amazon RDS's, pgBadger's,
# Cloud SQL's.
COMMON_PREFIXES = (
    "%m [%p] %q%u@%d app=%a ",
    "%m [%p] %q%u@%d ",
    "%t:%r:%u@%d:[%p]:",
    "%t [%p]: user=%u,db=%d,app=%a,client=%h ",
    "%t [%p]: [%l-1] user=%u,db=%d,app=%a,client=%h ",
    "%m [%p]: [%l-1] db=%d,user=%u,host=%h ",
    "%m [%p]: [%l-1] db=%d,user=%u ",
)

_TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d{3})? (?:[A-Za-z]{1,6}|[+-]\d\d(?::?\d\d)?)"
_IN_PREFIX = "(?:(?!:  ).)"  # a name that ran on past `LOG:  ` would let a statement finish the prefix
_NAME = _IN_PREFIX + "{0,63}?"
_ESCAPES = {
    "m": ("timestamp", _TIME),
    "t": ("timestamp", _TIME),
    "n": ("timestamp", r"\d{1,11}\.\d{3}"),
    "u": ("user", _NAME),
    "d": ("dbname", r"(?:(?!:  )[^@]){0,63}?"),  # a role may be an e-mail address, so `%u@%d` divides at the last @
    "a": ("application_name", _IN_PREFIX + "{0,252}?"),
    "p": ("pid", r"\d{1,10}"),
    "e": ("state_code", r"\w{5}"),
    "s": (None, _TIME),
    "b": (None, _NAME),
    "i": (None, _NAME),
    **dict.fromkeys("hrL", (None, r"\S{0,255}?")),
    **dict.fromkeys("clvxPQ", (None, r"[-\da-f./]{0,32}?")),
}
_AFTER_PREFIX = r"(?P<error_severity>[^\W\d_a-z]{2,20}\d?):  (?:(?!AUDIT)(?P<verbose_code>[\dA-Z]{5}): )?(?P<message>)"

_FIELD = r"""(?:"(?:[^"]|"")*+"|[^",]*)"""
_CSV_START = re.compile(rf"{_TIME},{_FIELD},{_FIELD},\d+,{_FIELD},[\da-f]+\.[\da-f]+,")
# Inside a quoted field every quote is doubled, so a statement cannot hold a line that looks like this.
_SURELY_CSV_START = re.compile(rf'{_TIME},(?:[^"]*,)?"[^",]')
_CSV_FIELD = re.compile(r'(?:"((?:[^"]+|"")*+)"|([^,"]*))(,|\Z)')
_CSV_COLUMNS = {
    "timestamp": 0,
    "user": 1,
    "dbname": 2,
    "pid": 3,
    "session_id": 5,
    "line_num": 6,
    "error_severity": 11,
    "state_code": 12,
    "message": 13,
    "context": 18,
    "application_name": 22,
}


class Entry(Struct, kw_only=True):
    """One log message, under the names that jsonlog uses."""

    timestamp: str
    error_severity: str
    message: str = ""
    user: str = ""
    dbname: str = ""
    application_name: str = ""
    pid: int | None = None
    session_id: str | None = None
    line_num: int | None = None
    state_code: str | None = None
    context: str = ""


def csv_fields(text: str, count: int) -> list[str] | None:
    """The first `count` fields, or None if they are not all there. Unlike `csv`, this leaves the rest unread."""
    fields: list[str] = []
    at, more = 0, True
    while more and len(fields) < count and (field := _CSV_FIELD.match(text, at)):
        fields.append(field[2] if field[1] is None else field[1].replace('""', '"'))
        at, more = field.end(), bool(field[3])
    return fields if len(fields) == count else None


def line_pattern(prefix: str) -> re.Pattern[str]:
    """A pattern for the stderr lines that a server writes under this `log_line_prefix`."""
    parts: list[str] = []
    named: set[str] = set()
    for padding, escape, literal in re.findall(r"%(-?\d*)(.)|([^%]+)", prefix):
        if escape == "q":
            parts.append("(?:")
        elif escape in _ESCAPES:
            name, pattern = _ESCAPES[escape]
            if name and name not in named:
                named.add(name)
                pattern = f"(?P<{name}>{pattern})"
            parts.append(f" *+{pattern} *" if padding else pattern)
        else:
            parts.append(re.escape(literal or "%" * (escape == "%")))
    if not {"timestamp", "user"} <= named:
        raise InvalidError(
            "The prefix must name the time (%m, %t or %n) and the role (%u).",
            field="prefix",
            hint="Add them to log_line_prefix, or import the server's csvlog or jsonlog.",
        )
    return re.compile("".join(parts) + ")?" * parts.count("(?:") + " ?" + _AFTER_PREFIX)


def read_time(stamp: str, zone: ZoneInfo | None) -> datetime:
    """The instant of a log time. An abbreviation such as CST can mean several zones, so it is never guessed."""
    written, _, abbreviation = stamp.rpartition(" ")
    try:
        if not written:
            return datetime.fromtimestamp(float(stamp), UTC)
        local = datetime.fromisoformat(written)
        if abbreviation in ("UTC", "GMT"):
            return local.replace(tzinfo=UTC)
        if offset := re.fullmatch(r"([+-])(\d\d):?(\d\d)?", abbreviation):
            ahead = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
            return local.replace(tzinfo=timezone(ahead if offset[1] == "+" else -ahead)).astimezone(UTC)
        for fold in (0, 1):  # the hour that repeats in autumn differs only in its abbreviation
            if zone and (time := local.replace(tzinfo=zone, fold=fold)).tzname() == abbreviation:
                return time.astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        raise InvalidError("The time is not a valid date and time.") from None
    raise InvalidError(
        f"The time is in {abbreviation[:6]!r}, which is not {f'a name of {zone} on that day' if zone else 'UTC'}.",
        hint="Give the server's log_timezone, as in --timezone Europe/Paris.",
    )


class Entries:
    """Log entries, each in whichever of the three formats it is written."""

    def __init__(self, prefix: str | None) -> None:
        self._patterns = [line_pattern(each) for each in ([prefix] if prefix else COMMON_PREFIXES)]
        self._lines = Lines()
        self._held: list[str] = []  # the lines so far of an entry that is inside a quoted field
        self._held_at = self._held_chars = self._quotes = 0
        self._held_is_csv = False

    def feed(self, text: str, *, last: bool) -> Iterator[Frame]:
        for number, line in self._lines.feed(text, last=last):
            if self._held and (isinstance(line, InvalidError) or not self._continues(line)):
                yield self._release()
            if isinstance(line, InvalidError):
                yield Frame(number, line)
            elif self._held or (line.strip() and not line.startswith("\t")):
                self._hold(number, line)
                if self._is_whole() or self._held_chars > MAX_RECORD_CHARS:
                    yield self._release()
        if last and self._held:
            yield self._release()

    def _continues(self, line: str) -> bool:
        return not _SURELY_CSV_START.match(line) if self._held_is_csv else line.startswith("\t")

    def _hold(self, number: int, line: str) -> None:
        if not self._held:
            self._held_at, self._held_chars, self._quotes = number, 0, 0
            self._held_is_csv = bool(_CSV_START.match(line))
        self._held.append(line if self._held_is_csv else line.removeprefix("\t"))
        self._held_chars += len(line)
        self._quotes += line.count('"')

    def _is_whole(self) -> bool:
        if self._quotes % 2 == 0:
            return True
        if self._held_is_csv:
            return False
        # On stderr the statement is not needed, so only a line break inside the object's name is waited for.
        _, audit, message = "\n".join(self._held).partition(" AUDIT: ")
        return not audit or len(self._held) > 128 or csv_fields(message, 7) is not None

    def _release(self) -> Frame:
        text, self._held = "\n".join(self._held), []
        try:
            return Frame(self._held_at, self.parse(text))
        except InvalidError as error:
            return Frame(self._held_at, error)
        except (msgspec.DecodeError, RecursionError) as error:
            return Frame(self._held_at, InvalidError(f"Not a PostgreSQL log entry ({error})."))

    def parse(self, text: str) -> Entry:
        """One whole entry."""
        if len(text) > MAX_RECORD_CHARS:
            raise InvalidError(TOO_LONG)
        if text.startswith("{"):
            return msgspec.json.decode(text, type=Entry)
        if _CSV_START.match(text):
            if not (row := csv_fields(text, 23)):
                raise InvalidError("The csvlog row is cut short, or its quotes do not pair up.")
            return msgspec.convert({name: row[column] for name, column in _CSV_COLUMNS.items()}, Entry, strict=False)
        for pattern in self._patterns:
            if match := pattern.match(text):
                fields = {name: value for name, value in match.groupdict().items() if value}
                fields |= {"message": text[match.start("message") :]}
                return msgspec.convert({"state_code": fields.get("verbose_code"), **fields}, Entry, strict=False)
        raise InvalidError(
            "The line is not csvlog or jsonlog, and does not start with the expected prefix.",
            hint="Give the server's log_line_prefix with --prefix.",
        )
