"""What the bodies of management requests have in common."""

from typing import Annotated

from msgspec import Meta, Struct

_WORDS_FOR_PATTERNS: dict[str, str] = {}


def shaped(pattern: str, words: str, *, max_length: int | None = None) -> Meta:
    """Text that is wholly of this pattern. A refusal says the words, since few people read patterns."""
    whole = rf"^{pattern}$(?!\n)"
    _WORDS_FOR_PATTERNS[f"`str` matching regex {whole!r}"] = words
    return Meta(pattern=whole, max_length=max_length, description=f"{words[0].upper()}{words[1:]}.")


def in_words(complaint: str) -> str:
    """msgspec's complaint about a value, with any of those patterns replaced by its words."""
    for pattern, words in _WORDS_FOR_PATTERNS.items():
        complaint = complaint.replace(pattern, words)
    return complaint


ONE_LINE = r"[^\x00-\x1f\x7f]+", "one line of text that is not empty"

Name = Annotated[str, shaped(*ONE_LINE, max_length=200)]
Seconds = Annotated[int, Meta(ge=1, le=100 * 365 * 86_400)]


class Body(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A misspelt field is refused: ignoring `expires_in` would hand out a token that never expires."""
