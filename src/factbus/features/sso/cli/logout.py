"""`factbus logout`."""

from contextlib import suppress

from factbus.cli.operator import data_folder
from factbus.cli.options import Json, new_app
from factbus.cli.output import show
from factbus.cli.saved_login import LOGIN_FILE, SavedLogin, read_login
from factbus.client.calling import call_operation
from factbus.client.connection import BlockingConnection, Target
from factbus.client.modes import finish
from factbus.errors import FactbusError, UnauthenticatedError
from factbus.features.sso import api

app = new_app("logout")


@app.default
def logout(*, json: Json = False) -> None:
    """Revoke the token from `factbus login`, and remove it from this machine. Your agents stay connected."""
    folder, saved = data_folder(), None
    with suppress(UnauthenticatedError):  # a damaged file is removed all the same
        saved = read_login(folder)
    (folder / LOGIN_FILE).unlink(missing_ok=True)
    if not saved:
        show({"signed_out": False}, "You were not signed in.", json=json)
        return
    try:
        end_sign_in(saved)
    except FactbusError as error:
        error.hint = "The token is removed from this machine, but not revoked. It expires within 12 hours."
        raise
    show({"signed_out": True, "url": saved.url}, f"Signed out of {saved.url}.", json=json)


def end_sign_in(saved: SavedLogin) -> None:
    target = Target.find(saved.url, saved.token, saved.ca_file, timeout_seconds=10)
    with suppress(UnauthenticatedError):  # it has ended already
        finish(call_operation(BlockingConnection(target), api.LOG_OUT))
