"""The globs of a policy, and the pasted characters that make one look right and never match."""

import re
import unicodedata
from fnmatch import fnmatchcase, translate
from functools import lru_cache
from typing import Annotated

from msgspec import Meta

from factbus.errors import InvalidError

Glob = Annotated[str, Meta(min_length=1, max_length=500)]

_LOOK_ALIKES = {"\u2212": "-", "\u2217": "*", "\u204e": "*", "\u2044": "/", "\u2215": "/", "\u2026": "*", "\u2800": " "}
_INVISIBLE = re.compile("[\u034f\u115f\u1160\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\ufffd\U000e0100-\U000e01ef]")
_WORD = re.compile(r"[^\W\d_]+")


def glob_matches(glob: str, text: str) -> bool:
    return glob == "*" or any(fnmatchcase(text, reading) for reading in readings(glob))


def check_glob(glob: str, field: str) -> None:
    if suspects := _suspects(glob):
        character = glob[position := min(suspects)]
        name = unicodedata.name(character, "a control character")
        raise InvalidError(
            f"{field} has U+{ord(character):04X} ({name}) at character {position + 1}, so it would not match"
            " what it appears to.",
            field=field,
            hint="Delete that character, or type the plain one. If a name really has it, write ? in its place.",
        )
    if "(?!)" in translate(glob):
        raise InvalidError(
            f"{field} has a range that runs backwards, so it can never match.",
            field=field,
            hint="Write a range from low to high, such as [a-z], and a plain [ as [[].",
        )


@lru_cache(maxsize=4096)
def readings(glob: str) -> frozenset[str]:
    """The glob, and what its author meant if it was stored with look-alike or invisible characters."""
    suspects = _suspects(glob)
    plain = "".join(suspects.get(position, character) for position, character in enumerate(glob)).strip()
    # Editors turn two hyphens into one dash.
    doubled = "".join("--" if suspects.get(at) == "-" else suspects.get(at, it) for at, it in enumerate(glob)).strip()
    return frozenset({glob, plain, doubled})


def _suspects(glob: str) -> dict[int, str]:
    """What was probably meant, at the position of each look-alike or invisible character."""
    found = {at: meant for at, character in enumerate(glob) if (meant := _meant(character)) is not None}
    found |= {at: "" for at in (0, len(glob) - 1) if glob[at] == " "}
    for word in _WORD.finditer(glob):
        if re.search("[A-Za-z]", word[0]):
            for at in range(*word.span()):
                if unicodedata.name(glob[at], "").startswith(("CYRILLIC", "GREEK")):
                    found[at] = "?"
    return found


def _meant(character: str) -> str | None:
    category, compatible = unicodedata.category(character), unicodedata.normalize("NFKC", character)
    if " " <= character <= "~":
        return None
    if character in _LOOK_ALIKES:
        return _LOOK_ALIKES[character]
    if character.isspace():
        return " "
    if category in {"Cc", "Cf", "Pi", "Pf"} or _INVISIBLE.match(character):
        return ""  # quotation marks too, since commands are matched without them
    if category == "Pd":
        return "-"
    return compatible if compatible.isascii() else None
