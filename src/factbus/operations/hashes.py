"""The hashes that events carry in place of what people wrote."""

from hashlib import sha256

import msgspec

from factbus.events.canonical import canonical
from factbus.ledger.change import Change


def text_hash(text: str) -> str:
    return sha256(text.encode()).hexdigest()


def digest(value: object) -> str:
    """The SHA-256 of the value's canonical JSON."""
    return sha256(canonical(msgspec.to_builtins(value))).hexdigest()


def plan_hash(change: Change, command: str, **arguments: object) -> str:
    """A hash of a command, its arguments, and the token that ran it (none, for a timer)."""
    return digest({"command": command, "arguments": arguments, "tenant": change.tenant.name, "by": change.token_id})
