"""Codex's config.toml. Codex gives a hook no variables of its own, so the hook uses the log exporter's token."""

import os
import tomllib
from pathlib import Path
from typing import Any

from factbus.errors import InvalidError
from factbus.text import decode_text

LOGS_PATH = "/v1/logs"


def codex_home() -> Path:
    return Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")


def exporter_environment(config: dict[str, Any]) -> dict[str, str]:
    """The `FACTBUS_` variables that the log exporter's settings amount to. Empty unless it exports to factbus."""
    match config:
        case {"otel": {"exporter": {"otlp-http": {"endpoint": str(url), "headers": {"Authorization": str(bearer)}}}}}:
            found = {"FACTBUS_URL": url.removesuffix(LOGS_PATH), "FACTBUS_TOKEN": bearer.removeprefix("Bearer ")}
        case _:
            return {}
    if not bearer.startswith("Bearer fb_"):  # another collector's
        return {}
    match config["otel"]["exporter"]["otlp-http"]:
        case {"tls": {"ca-certificate": str(ca_file)}}:
            found["FACTBUS_CA_FILE"] = ca_file
    return found


def hook_environment() -> dict[str, str]:
    """Empty if the file cannot be read. `factbus connect check codex` says why."""
    path = codex_home() / "config.toml"
    try:
        return exporter_environment(tomllib.loads(decode_text(path.read_bytes(), path)))
    except (OSError, InvalidError, tomllib.TOMLDecodeError):
        return {}
