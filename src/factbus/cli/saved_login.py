"""The file in which `factbus login` keeps its token for the other commands."""

from pathlib import Path

import msgspec

from factbus.errors import UnauthenticatedError

LOGIN_FILE = "login.json"


class SavedLogin(msgspec.Struct):
    url: str
    token: str
    ca_file: str | None = None


def read_login(folder: Path) -> SavedLogin | None:
    path = folder / LOGIN_FILE
    try:
        return msgspec.json.decode(path.read_bytes(), type=SavedLogin)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    except ValueError:
        raise UnauthenticatedError(f"{path} is damaged.", hint="Run `factbus login URL` or `factbus logout`.") from None
