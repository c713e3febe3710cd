"""Where an installation is, for the commands that open its database themselves. They name it as `serve` does."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter

from factbus.cli import UsageError
from factbus.cli.operator import data_folder
from factbus.text import decode_text


class _Configured(msgspec.Struct):
    data: str | None = None
    database: str | None = None
    key_file: str | None = None


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Place:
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

    def resolve(self) -> tuple[Path, str | None, Path | None]:
        """The data folder, the database's URL and the key file."""
        try:
            options = tomllib.loads(decode_text(self.config.read_bytes(), self.config)) if self.config else {}
            file = msgspec.convert({name.replace("-", "_"): value for name, value in options.items()}, _Configured)
        except ValueError as error:
            raise UsageError(f"{self.config}: {error}.", field="config") from None
        data, key_file = (Path(text) if text else None for text in (file.data, file.key_file))
        return data_folder(self.data or data), self.database or file.database, self.key_file or key_file


DEFAULT_PLACE = Place()
