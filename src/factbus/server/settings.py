"""Everything that an operator can set."""

import re
from dataclasses import dataclass, field
from datetime import timedelta
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from platformdirs import user_data_path

from factbus.access.addresses import AddressGuard
from factbus.access.egress import Egress, ProxyBypass
from factbus.access.group_roles import GroupRoles, is_safe_provider_url
from factbus.access.witnesses import WitnessAddress, parse_witnesses
from factbus.clock import parse_duration
from factbus.errors import InvalidError
from factbus.store.files import MASTER_KEY_FILE

_URL = re.compile(r"(?i)[a-z][a-z0-9+]+:/")
_BUCKET = re.compile(r"s3://[\w.-]+(/[^/?#]+)*/?")
MAX_WORKERS = 64

_PROXY = re.compile(r"https?://([^/@]+@)?([\w.-]+|\[[0-9A-Fa-f:]+\])(:\d{1,5})?/?")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The server's settings.

    Args:
        data: The folder for the database and keys. By default, your user's data folder.
        listen: HOST:PORT for the API, OTLP/HTTP and the console.
        grpc_listen: HOST:PORT for connectors and OTLP/gRPC, or `off`.
        tls_cert: A certificate chain in PEM, which turns on TLS for both listeners.
        tls_key: Its private key.
        tls_client_ca: Make gRPC clients show a certificate from this authority.
        public_url: The address at which people reach this server, for links in messages.
        allow_endpoint: A non-public network, in CIDR form, that we may call, over plain HTTP too. Repeatable.
        ca_file: More roots to trust when calling out, beside the system's.
        proxy: The URL of a forward proxy (HTTP or HTTPS) for outbound calls.
        proxy_bypass: A domain, address or network to call without the proxy. Repeatable.
        retry_delays: The waits between attempts at a webhook.
        retain: How long payloads are kept, such as `90d`. By default, for ever.
        archive: A folder or `s3://bucket/prefix`, to which old records move as Parquet. By default, they stay.
        hot: How long records stay in the database when there is an archive.
        label_attribute: An OTLP attribute to copy into `Labels`. Repeatable.
        observe_text: Record scrubbed excerpts of the text in telemetry, for the guardrails to check.
        rate_limit: Requests a second for each token, on each server. By default, no limit.
        workers: How many processes to use, the main one included. By default, one for each usable core, up to 3.
        oidc_issuer: The URL of an OpenID Connect provider, which turns on single sign-on.
        oidc_client_id: This server's client id there.
        oidc_client_secret: Its secret. Give it as FACTBUS_OIDC_CLIENT_SECRET or in the file, where `ps` cannot see it.
        oidc_role: GROUP=ROLE, or GROUP=TENANT/ROLE: the role of that group's members. Repeatable.
        oidc_groups_claim: The claim that lists a person's groups.
        witness: URL=VKEY of a C2SP witness to cosign every log, or TENANT=URL=VKEY for one tenant's. Repeatable.
        database: A PostgreSQL URL. By default, SQLite in the data folder.
        database_direct: If that is a pooler's URL, one that reaches PostgreSQL itself, to hear other servers at once.
        key_file: The master key. By default, `master.key` in the data folder.
        nats: A NATS URL for the bus. By default, the bus stays in this process.
        nats_credentials: A NATS credentials file.
        log_level: `debug` adds the text of unexpected errors, which may quote users' data.
    """

    data: Path | None = None
    listen: str = "127.0.0.1:4318"
    grpc_listen: str = "127.0.0.1:4317"
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    public_url: str | None = None
    allow_endpoint: tuple[str, ...] = ()
    ca_file: Path | None = None
    proxy: str | None = None
    proxy_bypass: tuple[str, ...] = ()
    retry_delays: str = "30s,2m,10m,30m,1h,2h,4h,8h"
    retain: str | None = None
    archive: str | None = None
    hot: str = "30d"
    label_attribute: tuple[str, ...] = ()
    observe_text: bool = False
    rate_limit: float | None = None
    workers: int | None = None
    oidc_issuer: str | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: str | None = field(default=None, repr=False)
    oidc_role: tuple[str, ...] = ()
    oidc_groups_claim: str = "groups"
    witness: tuple[str, ...] = ()
    database: str | None = None
    database_direct: str | None = None
    key_file: Path | None = None
    nats: str | None = None
    nats_credentials: Path | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @property
    def folder(self) -> Path:
        return (self.data or user_data_path("factbus")).expanduser()

    @property
    def master_key_file(self) -> Path:
        return self.key_file or self.folder / MASTER_KEY_FILE

    @property
    def http_address(self) -> tuple[str, int]:
        return _address(self.listen, "listen")

    @property
    def grpc_address(self) -> tuple[str, int] | None:
        return None if self.grpc_listen.lower() == "off" else _address(self.grpc_listen, "grpc-listen")

    @property
    def allowed_networks(self) -> list[IPv4Network | IPv6Network]:
        try:
            return [ip_network(network, strict=False) for network in _items(*self.allow_endpoint)]
        except ValueError as error:
            raise _wrong("allow-endpoint", f"is wrong: {error}", "Write a network, such as 10.0.0.0/8.") from None

    @property
    def bypassed_hosts(self) -> ProxyBypass:
        try:
            return ProxyBypass.parse(_items(*self.proxy_bypass))
        except ValueError as error:
            hint = "Write, say, corp.example.com or 10.0.0.0/8, with no scheme or port."
            raise _wrong("proxy-bypass", f"is wrong: {error}", hint) from None

    @property
    def retry_ladder(self) -> list[timedelta]:
        delays = (f"{delay}s" if delay[-1].isdigit() else delay for delay in _items(self.retry_delays))
        return [parse_duration(delay, field="--retry-delays") for delay in delays]

    @property
    def retention(self) -> timedelta | None:
        return parse_duration(self.retain, field="--retain") if self.retain else None

    @property
    def witnesses(self) -> list[WitnessAddress]:
        return parse_witnesses(self.witness)

    def egress(self, guard: AddressGuard) -> Egress:
        return Egress(guard, self.ca_file, self.proxy, self.bypassed_hosts)

    @property
    def hot_age(self) -> timedelta:
        return parse_duration(self.hot, field="--hot")

    def check(self) -> None:
        """Refuse a wrong setting before anything is created."""
        _ = self.http_address, self.grpc_address, self.allowed_networks, self.retry_ladder, self.retention
        _ = self.bypassed_hosts, self.witnesses
        if self.retention is not None and not self.retention:
            raise _wrong("retain", "must be above zero", "Leave it out to keep payloads for ever.")
        if self.hot_age != timedelta(days=30) and not self.archive:
            raise _wrong("hot", "needs --archive", "Name a folder or s3://bucket/prefix with --archive.")
        if self.archive and _URL.match(self.archive) and not _BUCKET.fullmatch(self.archive):
            raise _wrong("archive", "is not a folder or a bucket", "Write a folder's path, or s3://bucket/prefix.")
        if bool(self.tls_cert) != bool(self.tls_key) or (self.tls_client_ca and not self.tls_cert):
            raise _wrong("tls-cert", "and --tls-key go together", "Give both to turn on TLS.")
        for name in ("tls_cert", "tls_key", "tls_client_ca", "ca_file", "nats_credentials"):
            if (path := getattr(self, name)) and not path.is_file():
                raise _wrong(name.replace("_", "-"), f"names {path}, which is not a file", "Check the path.")
        if self.ca_file and b"-----BEGIN CERTIFICATE-----" not in self.ca_file.read_bytes():
            raise _wrong("ca-file", "holds no certificate", "Give a file in PEM.")
        if self.public_url and not self.public_url.startswith(("http://", "https://")):
            raise _wrong("public-url", "is not a web address", "Begin it with https:// or http://.")
        if self.proxy and not _PROXY.fullmatch(self.proxy):
            raise _wrong("proxy", "is not the URL of an HTTP proxy", "Write http://HOST:PORT or https://HOST:PORT.")
        if self.database_direct and not self.database:
            raise _wrong("database-direct", "needs --database", "Give the pooler's URL in --database.")
        if self.rate_limit is not None and not self.rate_limit > 0:
            raise _wrong("rate-limit", "must be above zero", "Leave it out for no limit.")
        if self.workers is not None and not 1 <= self.workers <= MAX_WORKERS:
            raise _wrong("workers", f"must be from 1 to {MAX_WORKERS}", "Leave it out to follow the cores.")
        self._check_single_sign_on()

    def _check_single_sign_on(self) -> None:
        needed = {"oidc-issuer": self.oidc_issuer, "oidc-client-id": self.oidc_client_id, "oidc-role": self.oidc_role}
        missing = [name for name, value in needed.items() if not value]
        if missing and (self.oidc_client_secret or any(needed.values())):
            raise _wrong(missing[0], "is missing", f"Single sign-on needs --{', --'.join(needed)}.")
        if self.oidc_issuer and not is_safe_provider_url(self.oidc_issuer):
            raise _wrong("oidc-issuer", "is not an https:// address", "Only loopback may use http://.")
        GroupRoles(self.oidc_role)


def _items(*lists: str) -> list[str]:
    return [item for text in lists for item in text.replace(",", " ").split()]


def _address(text: str, option: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.port is not None:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise _wrong(option, "is not HOST:PORT", "Write, say, 127.0.0.1:4318, 0.0.0.0:4318 or [::1]:4318.")


def _wrong(option: str, problem: str, hint: str) -> InvalidError:
    return InvalidError(f"--{option} {problem}.", field=option, hint=hint)
