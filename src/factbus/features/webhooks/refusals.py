"""The excerpt of a receiver's refusal that is kept with an attempt. No I/O.

Receivers often quote the request. Any viewer can read an excerpt, and it outlives the erasure of its event, so:

- The subscription's own secrets are masked, and so is whatever else looks like a credential or personal data.
- So is each word of three or more characters that is in those secrets or in a value that was sent. Field names stay.
"""

import html
import re
from collections.abc import Sequence
from urllib.parse import unquote

from factbus.events.masking import scrub, without_personal_data

MAX_EXCERPT_CHARACTERS = 200
MASK = "***"

_READ_BYTES = 2048
_WORD = re.compile(r"\w{3,}|\w*[^\W\x00-\x7f]\w*")  # a name in Chinese has only two characters
_FIELD_NAME = re.compile(r'"\w+":')
_MARKUP = re.compile(r"(?is)<(head|style|script)\b.*?(</\1>|$)|</?[a-z!][^<>]*>")
_JSON_ESCAPE = re.compile(r"(?<!\\)\\++(?:u([0-9a-fA-F]{4})|[bfnrt])")
_HTML_ESCAPE = re.compile(r"&#?\w{1,32};")  # bounded, because `html.unescape` raises on a very long number
_MASKS_IN_A_ROW = re.compile(r"\*\*\*(?:[-\s.:/+_]*\*\*\*)+")


def refusal_excerpt(answer: bytes, sent: bytes, secrets: Sequence[str]) -> str:
    """One short line of printable text, which is empty if the answer has nothing to show."""
    text = answer[:_READ_BYTES].decode(errors="ignore")
    if len(answer) > _READ_BYTES:
        text = re.sub(r"(?<![\w-])[\w-]+\Z", "", text)  # half a secret would match nothing
    if text.lstrip().startswith("<"):
        text = _MARKUP.sub(" ", text)
    if not text.strip():
        return ""
    text = _unescaped(text)
    for secret in filter(None, map(_unescaped, secrets)):
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", MASK, text)
    values = " ".join((_FIELD_NAME.sub(" ", sent.decode()), *secrets))
    private = set(_WORD.findall(_unescaped(values)))
    text = _WORD.sub(lambda word: MASK if word[0] in private else word[0], without_personal_data(scrub(text)))
    text = " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())
    text = _MASKS_IN_A_ROW.sub(MASK, text)
    return text if len(text) <= MAX_EXCERPT_CHARACTERS else text[: MAX_EXCERPT_CHARACTERS - 1] + "…"


def _unescaped(text: str) -> str:
    """So that a word is recognised however JSON, HTML or a URL spelt it."""
    text = _JSON_ESCAPE.sub(lambda found: chr(int(found[1] or "20", 16)), text)
    return unquote(_HTML_ESCAPE.sub(lambda found: html.unescape(found[0]), text))
