"""`factbus login`."""

import os
import re
import sys
import time
import webbrowser
from contextlib import suppress
from pathlib import Path

import msgspec

from factbus.cli import UsageError
from factbus.cli.operator import data_folder
from factbus.cli.options import Json, new_app
from factbus.cli.output import note, show
from factbus.cli.saved_login import LOGIN_FILE, SavedLogin, read_login
from factbus.client.calling import call_operation
from factbus.client.connection import BlockingConnection, Target
from factbus.client.modes import finish
from factbus.errors import FactbusError, UnauthenticatedError, UnavailableError
from factbus.features.sso import api
from factbus.features.sso.cli.logout import end_sign_in
from factbus.store.files import SERVER_URL_FILE, write_private

MAX_OUTAGE_SECONDS = 60

app = new_app("login")


@app.default
def login(url: str | None = None, *, tenant: str | None = None, no_browser: bool = False, json: Json = False) -> None:
    """Sign in through the server's provider, for 12 hours. The other commands then act as you.

    It prints an address to open in a browser, on this machine or any other.

    Args:
        url: The server. By default FACTBUS_URL, or else the one that you last signed in to.
        tenant: The tenant, if you have a role in several.
        no_browser: Only print the address.
    """
    folder, earlier = data_folder(), None
    with suppress(UnauthenticatedError):  # a damaged file is about to be replaced
        earlier = read_login(folder)
    target = _target(url, earlier, folder)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    connection = BlockingConnection(target)
    pending = finish(call_operation(connection, api.START_LOGIN, tenant=tenant))
    note(f"Open this in a browser, on any machine, and confirm the code {pending.code}:")
    note(pending.url)
    if not no_browser and _has_desktop() and pending.url.startswith(("https://", "http://")):
        webbrowser.open(pending.url)
    signed_in = _wait(connection, pending)
    ca_file = target.ca_file and str(Path(target.ca_file).resolve())
    write_private(folder / LOGIN_FILE, msgspec.json.encode(SavedLogin(target.url, signed_in.token, ca_file)))
    if earlier:
        with suppress(FactbusError):  # it expires by itself
            end_sign_in(earlier)
    who = f"{signed_in.user}, {' and '.join(signed_in.roles)} in {signed_in.tenant}"
    answer = msgspec.structs.asdict(signed_in) | {"url": target.url}
    show(answer, f"Signed in as {who}, until {signed_in.expires_at.astimezone():%Y-%m-%d %H:%M %Z}.", json=json)
    if os.environ.get("FACTBUS_TOKEN"):
        note("FACTBUS_TOKEN is set, and commands use that instead. Unset it to act as yourself.")


def _target(url: str | None, earlier: SavedLogin | None, folder: Path) -> Target:
    url = url or os.environ.get("FACTBUS_URL") or (earlier.url if earlier else None)
    if not url and (folder / SERVER_URL_FILE).exists():
        url = (folder / SERVER_URL_FILE).read_text()
    if not url:
        raise UsageError("Name the server.", field="url", hint="Run, say, `factbus login https://factbus.example.com`.")
    url = re.sub(r"(?<!/)/console(/.*)?$", "", url.strip())  # as copied from a browser
    url = (url if "://" in url else f"https://{url}").rstrip("/")
    ca_file = os.environ.get("FACTBUS_CA_FILE") or (earlier.ca_file if earlier and earlier.url == url else None)
    return Target.find(url, "none", ca_file)  # These two routes read no token, and must not be sent a real one.


def _has_desktop() -> bool:
    """Without one, `webbrowser` would start a text browser in this terminal."""
    is_local_mac = sys.platform == "darwin" and "SSH_CONNECTION" not in os.environ
    return sys.stderr.isatty() and (is_local_mac or bool({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()))


def _wait(connection: BlockingConnection, pending: api.PendingLogin) -> api.SignedIn:
    """The server refuses the ticket after ten minutes, which ends the wait."""
    answered_at = time.monotonic()
    while True:
        try:
            if signed_in := finish(call_operation(connection, api.COLLECT_LOGIN, ticket=pending.ticket)).signed_in:
                return signed_in
            answered_at = time.monotonic()
        except UnavailableError:
            if time.monotonic() > answered_at + MAX_OUTAGE_SECONDS:
                raise
        time.sleep(pending.poll_seconds)
