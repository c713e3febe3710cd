"""The values that requests are made of, with their limits."""

from typing import Annotated, Literal

from msgspec import Meta

from factbus.api.bodies import shaped
from factbus.errors import TooLargeError
from factbus.events.canonical import MAX_INTEGER
from factbus.features.work.api.model import Party

MAX_TEXT_BYTES = 64 * 1024

PriorityName = Literal["critical", "urgent", "high", "medium", "normal", "low", "p0", "p1", "p2", "p3"]
_RANKS = {"critical": 30, "urgent": 20, "p0": 20, "high": 10, "p1": 10, "low": -10, "p3": -10}

Title = Annotated[str, shaped(r"(?=\s*\S)[^\x00-\x1f\x7f]*", "one line of text that is not blank", max_length=500)]
NoteText = Annotated[str, shaped(r"(?=\s*\S)[^\x00]*", "text that is not blank, without NUL", max_length=4000)]
LongText = Annotated[str, shaped(r"[^\x00]*", "text without NUL")]
ShortKey = Annotated[
    str, shaped(r"[A-Za-z0-9][\w.:/-]{0,99}", "a key of up to 100 letters, digits and `_.:/-`, such as tests-pass")
]
LowerUuid = Annotated[str, shaped(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "a UUID in lower case")]
Hash = Annotated[str, shaped(r"(sha256:)?[0-9A-Fa-f]{64}", "a SHA-256 as 64 hex digits, with or without `sha256:`")]
Priority = Annotated[int, Meta(ge=-1000, le=1000, description="Higher is more urgent.")] | PriorityName
Fence = Annotated[int, Meta(ge=0, le=MAX_INTEGER)]
Ttl = Annotated[int, Meta(ge=1, le=3600)]
Deadline = Annotated[int, Meta(ge=1, le=366 * 86_400)]
Who = Party | Annotated[str, Meta(max_length=208, description="`agent:NAME`, `user:NAME`, `session:SID` or a name.")]


def rank(priority: int | PriorityName) -> int:
    return priority if isinstance(priority, int) else _RANKS.get(priority, 0)


def within_limit(text: str | None, field: str) -> str | None:
    """A `LongText` is measured in bytes, which its annotation cannot say."""
    if text and len(text.encode()) > MAX_TEXT_BYTES:
        raise TooLargeError(f"{field} may hold 64 KiB.", field=field, hint="Store it elsewhere, and send a link.")
    return text
