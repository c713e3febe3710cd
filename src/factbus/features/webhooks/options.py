"""What a subscription's maker chooses, and the rules that the choices must meet."""

import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from factbus.access.addresses import parse_url
from factbus.access.roles import Role
from factbus.api.bodies import Body, Name
from factbus.clock import parse_duration
from factbus.errors import InvalidError
from factbus.events.signatures import new_secret
from factbus.features.webhooks.filters import check_event_types
from factbus.features.webhooks.formats import FormatName

MIN_SECRET_LENGTH = 16

AuthType = Literal["none", "bearer", "basic", "header"]
HeaderText = Annotated[str, Meta(min_length=1, max_length=4096)]
Delay = str | Annotated[float, Meta(ge=0, le=365 * 86_400)]

_NAMED_FIELD = re.compile(r"(?:field `|at `\$\.)(\w{1,100})")
_HEADER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}")
_OUR_HEADERS = re.compile(
    r"(?i)host|connection|expect|te|trailer|transfer-encoding|upgrade|(content|proxy|webhook|x-olivares)-.*"
)


class Options(Body, frozen=True, kw_only=True):
    """Everything about a subscription that is no secret. A delay is a duration such as `30s`, or seconds."""

    name: Name
    description: Annotated[str, Meta(max_length=2000)] = ""
    event_types: Annotated[tuple[Name, ...], Meta(min_length=1, max_length=200)]
    match_sources: Annotated[tuple[Name, ...], Meta(max_length=200)] = ()
    role: Role = "viewer"
    enabled: bool = True
    format: FormatName = "envelope"
    auth_type: AuthType = "none"
    auth_header_name: str | None = None
    retry_delays: Annotated[tuple[Delay, ...], Meta(max_length=50)] | str | None = None
    timeout_seconds: Annotated[float, Meta(gt=0, le=120)] = 10
    max_in_flight: Annotated[int, Meta(ge=1, le=256)] = 16
    rate_per_second: Annotated[float, Meta(ge=0.001, le=1_000_000)] | None = None
    ordered: bool = False
    batch_size: Annotated[int, Meta(ge=1, le=1000)] | None = None
    hold_on_outage: bool = False

    @property
    def ladder(self) -> list[float] | None:
        """The waits between attempts in seconds, unless the server's apply."""
        delays = self.retry_delays
        if delays is None:
            return None
        return [
            parse_duration(delay, field="retry_delays").total_seconds() if isinstance(delay, str) else delay
            for delay in (delays.split(",", 49) if isinstance(delays, str) else delays)
        ]


class Credentials(Struct, frozen=True):
    """What is stored encrypted. An endpoint's URL is often a secret in itself."""

    endpoint: str
    secret: str
    auth_value: str | None = None


class NewSubscription(Options, frozen=True, kw_only=True):
    endpoint: str
    secret: str | None = None
    auth_value: HeaderText | None = None


def read_subscription(fields: dict[str, Any]) -> NewSubscription:
    """A request's fields, of which null means the default."""
    try:
        return msgspec.convert({name: value for name, value in fields.items() if value is not None}, NewSubscription)
    except msgspec.ValidationError as error:
        named = _NAMED_FIELD.search(str(error))
        raise InvalidError(f"{str(error)[:300]}.", field=named and named[1]) from None


def split(wanted: NewSubscription, before: Credentials | None = None) -> tuple[Options, Credentials]:
    """Check what is wanted, and part it into what may be shown and what may not."""
    check_event_types(wanted.event_types)
    if wanted.format == "slack" and wanted.batch_size:
        raise InvalidError("Slack takes one message at a time.", field="batch_size", hint="Leave batch_size out.")
    _ = wanted.ladder
    endpoint = parse_url(wanted.endpoint).url
    if before and before.auth_value and not wanted.auth_value:
        if endpoint != before.endpoint:  # or whoever may edit could have the credential sent to themselves
            wanted = replace(wanted, auth_type="none", auth_header_name=None)
        elif wanted.auth_type != "none":
            wanted = replace(wanted, auth_value=before.auth_value)
    if wanted.format == "splunk_hec" and wanted.auth_value and wanted.auth_type == "none":
        wanted = replace(wanted, auth_type="bearer")
    _check_auth(wanted)
    secret = before.secret if before and wanted.secret is None else choose_secret(wanted.secret)
    options = Options(**{name: value for name, value in asdict(wanted).items() if name in Options.__struct_fields__})
    return options, Credentials(endpoint, secret, wanted.auth_value)


def choose_secret(given: str | None) -> str:
    if given is None:
        return new_secret()
    if not (MIN_SECRET_LENGTH <= len(given) <= 512 and _fits_a_header(given)):
        raise InvalidError(
            f"A secret is {MIN_SECRET_LENGTH} to 512 printable ASCII characters.",
            field="secret",
            hint="Leave it out to have one made.",
        )
    return given


def _check_auth(wanted: NewSubscription) -> None:
    kind, value, name = wanted.auth_type, wanted.auth_value, wanted.auth_header_name
    if kind == "none" and value:
        raise InvalidError("auth_value needs an auth_type.", field="auth_type", hint="Use bearer, basic or header.")
    if kind != "none" and not value:
        raise InvalidError(f"auth_type {kind} needs an auth_value.", field="auth_value")
    if value and not _fits_a_header(value):
        raise InvalidError("auth_value must be printable ASCII.", field="auth_value", hint="Look for a line break.")
    if kind == "basic" and value and ":" not in value:
        raise InvalidError("For basic, auth_value is user:password.", field="auth_value")
    if kind == "header" and not (name and _HEADER_NAME.fullmatch(name) and not _OUR_HEADERS.fullmatch(name)):
        raise InvalidError(
            "auth_type header needs the name of a header that deliveries do not already use.",
            field="auth_header_name",
            hint="Give one such as X-Api-Key.",
        )


def _fits_a_header(text: str) -> bool:
    return text.isascii() and text.isprintable() and not text.isspace()
