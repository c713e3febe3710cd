"""The broker's addresses, certificates and credentials, checked before the first attempt to connect."""

import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from nats.aio.client import RawCredentials

from factbus.errors import InvalidError

_SEED = re.compile(r"\bSU[A-Z2-7]{56}\b")
_JWT = re.compile(r"\beyJ[\w-]+\.[\w-]+\.[\w-]+")


@dataclass(frozen=True)
class NatsTarget:
    servers: list[str]  # without user or password, so they may be logged
    tls: ssl.SSLContext
    login: dict[str, Any] = field(repr=False)


def read_target(url: str, credentials: Path | str | None, ca_file: Path | str | None) -> NatsTarget:
    servers = [_parse_url(each.strip()) for each in url.split(",")]
    login = _url_login(servers[0]) | (_file_login(Path(credentials).expanduser()) if credentials else {})
    return NatsTarget([f"{each.scheme}://{each.netloc.rpartition('@')[2]}" for each in servers], _trust(ca_file), login)


def _parse_url(url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("nats", "tls") and parts.hostname and parts.port != 0 and parts.path in ("", "/"):
            return parts
    except ValueError:
        pass
    raise InvalidError(
        "The NATS URL is not valid.",
        field="nats",
        hint="Write nats://HOST:PORT or tls://HOST:PORT, with commas between servers, and percent-encode a password.",
    )


def _url_login(url: SplitResult) -> dict[str, Any]:
    if not url.username:
        return {}
    if url.password is None:
        return {"token": unquote(url.username)}
    return {"user": unquote(url.username), "password": unquote(url.password)}


def _file_login(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="ascii", errors="replace")
    except OSError as error:
        raise InvalidError(f"Cannot read the NATS credentials: {error.strerror}.", field="credentials") from None
    if not (seed := _SEED.search(text)):
        raise InvalidError(
            "The NATS credentials file holds no user's seed.",
            field="credentials",
            hint="Give a .creds file or an NKey seed file. A password or a token goes in the URL.",
        )
    if not (jwt := _JWT.search(text)):
        return {"nkeys_seed_str": seed[0]}
    # Written afresh: nats-py loops for ever on a file without these markers, and misreads one with CRLF.
    marked = f"BEGIN NATS USER JWT\n{jwt[0]}\nBEGIN USER NKEY SEED\n{seed[0]}\n"
    return {"user_credentials": RawCredentials(marked)}


def _trust(ca_file: Path | str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if ca_file:
        try:
            context.load_verify_locations(Path(ca_file).expanduser())
        except OSError as error:
            raise InvalidError(f"Cannot read certificates from {ca_file}: {error.strerror}.", field="ca_file") from None
    return context
