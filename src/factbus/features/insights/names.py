"""How long a name in the access map may be."""

from hashlib import sha256

# Together with the event's source these must fit a PostgreSQL index entry, which holds 2,700 bytes.
MAX_BYTES = {"origin": 360, "resource": 800, "resource_kind": 100, "signal": 60, "writing_tool": 160, "grant_set": 150}


def storable(text: str, column: str) -> str:
    """The text as the map keeps it: without NUL, and if it is too long, cut and marked with a hash of the whole."""
    limit = MAX_BYTES[column]
    encoded = text.replace("\x00", "\N{SYMBOL FOR NULL}").encode(errors="replace")
    if len(encoded) <= limit:
        return encoded.decode()
    return f"{encoded[: limit - 19].decode(errors='ignore')}…{sha256(encoded).hexdigest()[:16]}"
