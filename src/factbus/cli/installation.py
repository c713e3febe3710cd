"""Where an installation is, for the commands that open its database themselves. They name it as `serve` does."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from cyclopts import Parameter

from factbus.cli import UsageError
from factbus.cli.operator import data_folder
from factbus.errors import InvalidError
from factbus.text import decode_text

if TYPE_CHECKING:
    from factbus.server.settings import Settings


class _Configured(msgspec.Struct, rename="kebab"):
    data: str | None = None
    database: str | None = None
    key_file: str | None = None


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class InstallationOptions:
    """Where the installation is.

    Args:
        data: The server's data folder. By default, your user's.
        database: Its PostgreSQL URL, if it has one.
        key_file: Its master key, if that is not `master.key` in the data folder.
        config: The server's TOML file, to take these three from.
    """

    data: Annotated[Path | None, Parameter(env_var="FACTBUS_DATA")] = None
    database: Annotated[str | None, Parameter(env_var="FACTBUS_DATABASE")] = None
    key_file: Annotated[Path | None, Parameter(env_var="FACTBUS_KEY_FILE")] = None
    config: Annotated[Path | None, Parameter(env_var="FACTBUS_CONFIG")] = None

    def settings(self, *, ca_file: Path | None = None) -> "Settings":
        from factbus.server.settings import Settings  # here, so that `factbus tokens` loads no server code

        try:
            file = msgspec.convert(read_config(self.config) if self.config else {}, _Configured)
        except ValueError as error:
            raise UsageError(f"{self.config}: {error}.", field="config") from None
        data, key_file = (Path(text) if text else None for text in (file.data, file.key_file))
        folder, database = data_folder(self.data or data), self.database or file.database
        return Settings(data=folder, database=database, key_file=self.key_file or key_file, ca_file=ca_file)


DEFAULT_INSTALLATION = InstallationOptions()


def read_config(path: Path) -> dict[str, Any]:
    """A server's TOML file, with each key spelt as its flag is: most people write `grpc_listen` for `grpc-listen`."""
    try:
        options = tomllib.loads(decode_text(path.read_bytes(), path))
    except InvalidError as error:
        raise UsageError(error.message, field="config", hint=error.hint) from None
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.", field="config", hint="Check the path.") from None
    except tomllib.TOMLDecodeError as error:
        hint = 'Write one option a line, with text in straight quotes: retain = "90d".'
        raise UsageError(f"{path} is not TOML: {error}.", field="config", hint=hint) from None
    return {name.replace("_", "-"): value for name, value in options.items()}
