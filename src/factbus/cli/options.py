"""What every command's parser shares: its settings, and the options that recur."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Annotated

from cyclopts import App, Parameter, Token, validators

from factbus.api.operation import Conditions
from factbus.cli import COMMANDS, UsageError
from factbus.clock import AmbiguousUnitError, parse_duration
from factbus.errors import InvalidError


def new_app(command: str) -> App:
    """A command's `app`. Its functions return None, or an exit status."""
    return App(
        name=f"factbus {command}",
        help=COMMANDS[command],
        help_format="markdown",
        version_flags=(),
        default_parameter=Parameter(negative=()),
        result_action="return_int_as_exit_code_else_zero",
    )


def _moment(_: type, tokens: Sequence[Token]) -> datetime:
    return read_moment(tokens[0].value.strip())


def read_moment(text: str, zone: tzinfo = UTC) -> datetime:
    """A day or a month starts at midnight in `zone`. Raises ValueError."""
    today = datetime.combine(datetime.now(zone), time(), zone)
    if named := {"now": datetime.now(UTC), "today": today, "yesterday": today - timedelta(days=1)}.get(text):
        return named
    try:
        if text[-1:].isalpha() and text[-1] not in "Zz":
            return datetime.now(UTC) - parse_duration(text, field="This")
        if len(text) <= len("2026-08-23"):
            return datetime.combine(date.fromisoformat(f"{text}-01" if len(text) == 7 else text), time(), zone)
        if (moment := datetime.fromisoformat(text.upper())).tzinfo:
            return moment
    except AmbiguousUnitError as error:
        raise ValueError(str(error)) from error
    except (ValueError, InvalidError):
        pass
    raise ValueError("Write an age (2h, 7d), a UTC day or month (2026-08-23) or a zoned time (2026-08-23T10:00Z).")


def _duration(_: type, tokens: Sequence[Token]) -> timedelta:
    try:
        return parse_duration(tokens[0].value, field="This")
    except InvalidError as error:
        raise ValueError(str(error)) from error


def seconds(duration: timedelta | None) -> int | None:
    """A `Duration` as the API takes it."""
    return None if duration is None else round(duration.total_seconds())


def labels(options: Sequence[str] | None) -> dict[str, str]:
    """Each `--label NAME=VALUE`, as the API takes them."""
    found: dict[str, str] = {}
    for option in options or ():
        name, _, value = map(str.strip, option.partition("="))
        if not (name and value):
            raise UsageError("--label takes NAME=VALUE.", field="label", hint="Write, say, --label team=search.")
        if found.setdefault(name, value) != value:
            raise UsageError(f"--label gives {name} two values.", field="label", hint="Keep one of them.")
    return found


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ConditionOptions(Conditions):
    if_match: Annotated[int | None, Parameter(help="Only if this is still its version.")] = None
    idempotency_key: Annotated[str | None, Parameter(help="A repeat with this key does nothing new.")] = None


UNCONDITIONAL = ConditionOptions()

Json = Annotated[bool, Parameter(name="--json", help="Print JSON.", show_default=False)]
Csv = Annotated[bool, Parameter(name="--csv", help="Print CSV.", show_default=False)]
LimitOption = Annotated[int, Parameter(help="Show at most this many.", validator=validators.Number(gte=1))]
Label = Annotated[
    list[str] | None, Parameter(help="Such as team=search: put on every cost that the token reports. Repeatable.")
]
Duration = Annotated[timedelta | None, Parameter(converter=_duration, n_tokens=1, metavar="DURATION")]
WaitOption = Annotated[Duration, Parameter(help="Wait up to this long for the outcome, such as 30s.")]
Moment = Annotated[datetime | None, Parameter(converter=_moment, n_tokens=1, metavar="TIME")]
SinceOption = Annotated[Moment, Parameter(help="From this time: an age such as 2h, a UTC day or month, or RFC 3339.")]
UntilOption = Annotated[Moment, Parameter(help="Before this time.")]
