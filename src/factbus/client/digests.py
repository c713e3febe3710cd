"""The digests that stand for an agent's inputs and results."""

import json
import os
from decimal import Decimal
from hashlib import sha256
from typing import Any

import msgspec

from factbus.events.canonical import canonical


def digest(content: object) -> str:
    """`sha256:` and the hex SHA-256 of bytes as they are, or of anything else as canonical JSON (RFC 8785)."""
    return "sha256:" + sha256(content if isinstance(content, bytes | bytearray) else as_json(content)).hexdigest()


def as_json(content: object) -> bytes:
    """Whatever a tool takes or returns has a digest: the recorder must not be why an agent fails."""
    try:
        plain = msgspec.to_builtins(content, str_keys=True, order="deterministic", enc_hook=_plain)
    except (TypeError, ValueError, RecursionError):
        plain = repr(content)
    try:
        return canonical(plain)
    except ValueError:
        return json.dumps(plain, sort_keys=True, separators=(",", ":")).encode()


def as_arguments(content: object) -> object:
    """An input as the rules judge it: numbers stay numbers, a path is text, and what has no plain form is None."""
    try:
        kept = (Decimal, bytes, bytearray)
        return msgspec.to_builtins(content, str_keys=True, builtin_types=kept, enc_hook=_argument)
    except (TypeError, ValueError, RecursionError):
        return None


def _argument(value: Any) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.model_dump() if hasattr(value, "model_dump") else None


def _plain(value: Any) -> object:
    return value.model_dump() if hasattr(value, "model_dump") else repr(value)
