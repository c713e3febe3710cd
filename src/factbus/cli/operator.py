"""How an operator's command finds its server: the environment, then `factbus login`, then a local server."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import platformdirs

from factbus.api.operation import NO_CONDITIONS, Conditions, Operation
from factbus.api.queries import Page
from factbus.cli.saved_login import read_login
from factbus.client.calling import Api
from factbus.client.connection import DEFAULT_URL, BlockingConnection, Target
from factbus.client.http import Http, blocking_http
from factbus.client.modes import Sync, finish, iterate
from factbus.errors import UnauthenticatedError
from factbus.text import decode_text

T = TypeVar("T")
Group = TypeVar("Group", bound=Api[Sync])


def data_folder(given: Path | None = None) -> Path:
    return Path(given or os.environ.get("FACTBUS_DATA") or platformdirs.user_data_dir("factbus")).expanduser()


def operator_target(*, timeout_seconds: float = 30) -> Target:
    folder = data_folder()
    url, token = os.environ.get("FACTBUS_URL"), os.environ.get("FACTBUS_TOKEN")
    # A sign-in goes only to the server that gave it.
    if not token and (login := read_login(folder)) and (url or login.url).strip().rstrip("/") == login.url:
        ca_file = os.environ.get("FACTBUS_CA_FILE") or login.ca_file
        return Target.find(login.url, login.token, ca_file, timeout_seconds=timeout_seconds)
    if not (url and token):
        local_url = _read(folder / "server.url")
        url = url or local_url or DEFAULT_URL
        # The owner token goes only to the server that wrote it.
        token = token or (_read(folder / "owner.token") if url.rstrip("/") == local_url else None)
    if token:
        return Target.find(url, token, timeout_seconds=timeout_seconds)
    if os.environ.get("FACTBUS_URL"):
        hint = "Set both, or neither, or sign in there with `factbus login`."
        raise UnauthenticatedError("FACTBUS_URL is set, but FACTBUS_TOKEN is not.", hint=hint)
    raise UnauthenticatedError(
        f"No server was found in {folder}.",
        hint="Start one with `factbus serve`, name its folder in FACTBUS_DATA, or set FACTBUS_URL and FACTBUS_TOKEN."
        " For a server with single sign-on, run `factbus login URL`.",
    )


def connect(*, timeout_seconds: float = 30) -> Http[Sync]:
    return blocking_http(operator_target(timeout_seconds=timeout_seconds))


def sdk(group: type[Group], conditions: Conditions = NO_CONDITIONS, *, timeout: float = 30) -> Group:
    """A group of the SDK's calls, as in `sdk(Leases[Sync]).revoke(...)`. Its changes carry these conditions."""
    connection = BlockingConnection(operator_target(timeout_seconds=timeout))
    connection.conditions = conditions
    return group(connection, Sync)


def call(
    operation: Operation[T], /, *ids: object, conditions: Conditions = NO_CONDITIONS, timeout: float = 30, **fields: Any
) -> T:
    """For an operation that has no method in the SDK."""
    return finish(sdk(Api[Sync], conditions, timeout=timeout)._call(operation, *ids, **fields))


def items(operation: Operation[Page[T]], /, *ids: object, **query: Any) -> Iterator[T]:
    """A list's items, page after page: all of them, or the first `limit`."""
    return iterate(sdk(Api[Sync])._each(operation, *ids, **query))


def _read(path: Path) -> str | None:
    try:
        return decode_text(path.read_bytes(), path).strip()
    except (FileNotFoundError, PermissionError):
        return None
