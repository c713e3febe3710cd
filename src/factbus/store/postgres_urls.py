"""Reading `--database`: a URL as libpq takes it, with any number of hosts."""

import re
from urllib.parse import parse_qsl, quote, unquote

import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from factbus.errors import InvalidError

_URL = re.compile(
    r"postgres(?:ql)?(?:\+\w+)?://(?:(?P<user>[^:/]*)(?::(?P<password>[^@]*))?@)?(?P<place>[^?@]*)(?:\?(?P<query>.*))?"
)
_PER_HOST = "host", "hostaddr", "port"
# Without these, a thread that awaits a host which has vanished waits for hours.
_TIMEOUTS = {"connect_timeout": "5", "tcp_user_timeout": "15000", "keepalives_idle": "5", "keepalives_interval": "2"}


def parse_url(text: str, option: str = "database") -> sa.URL:
    """A URL whose query holds all of libpq's parameters but the password."""
    wrong = InvalidError(
        f"--{option} is not a PostgreSQL URL.",
        field=option,
        hint="Write postgresql://USER:PASSWORD@HOST/NAME, with any @ in the password as %40."
        " Put commas between several hosts, and only libpq's parameters after a ?.",
    )
    if not (parts := _URL.fullmatch(text.strip())):
        raise wrong
    try:
        # libpq would refuse a password with a / in it, and `options` with a second =.
        user = quote(unquote(parts["user"] or ""), safe="")
        given = conninfo_to_dict(f"postgresql://{user}@{parts['place']}", **dict(parse_qsl(parts["query"] or "")))
        parameters = _TIMEOUTS | {name: str(value) for name, value in given.items()}
        make_conninfo("", **parameters)  # which checks their names
    except psycopg.ProgrammingError:  # whose text may quote the password
        raise wrong from None
    commas = {parameters.get(name, "").count(",") for name in _PER_HOST}
    if len(commas - {0}) > 1 or not re.fullmatch(r"[\d,]*", parameters.get("port", "")):
        raise wrong
    password = parameters.pop("password", None) or unquote(parts["password"] or "")
    return sa.URL.create("postgresql+psycopg", password=password or None, query=parameters)


def conninfos_of(url: sa.URL) -> list[str]:
    """One for each host, if the caller is to find the primary among them.

    libpq would believe what a host announces, and PgBouncer goes on announcing a standby after its promotion.
    """
    parameters = {name: str(value) for name, value in url.query.items()}
    lists = {name: parameters[name].split(",") for name in _PER_HOST if "," in parameters.get(name, "")}
    if not lists or parameters.get("target_session_attrs", "primary") not in {"primary", "read-write"}:
        return [make_conninfo("", password=url.password, **parameters)]
    hosts = [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]
    parameters["target_session_attrs"] = "any"
    return [make_conninfo("", password=url.password, **parameters | host) for host in hosts]
