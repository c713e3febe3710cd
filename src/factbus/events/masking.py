"""Replacing credentials, e-mail addresses and card numbers with markers that say what they were.

In an id a marker is followed by a tag, as in `[redacted:email]#5c1e0d6f4b7a49e2`, so that two ids never become one.
The tag is a hash of what was masked, keyed wherever that could be guessed. Masking masked text changes nothing.
"""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from hashlib import blake2b
from itertools import groupby
from typing import Any

from factbus.events.credentials import BY_COMMAND, BY_CONTEXT, BY_FORM, CredentialRule
from factbus.events.patterns import lazy_pattern
from factbus.events.personal_data import address_spans, card_spans
from factbus.events.secret_names import secrecy_of

MAX_EXCERPT_BYTES = 8 * 1024

_MAY_RUN = lazy_pattern(r"\$[({]|`|[;|&<>] |[ '\"][;|&<>]")
_HEXADECIMAL = lazy_pattern(r"(?:sha256:)?[0-9a-f-]*+")
_RULES = (*BY_FORM, *BY_COMMAND, *BY_CONTEXT)
_RULES_BY_CLUE = tuple((clue, rule) for rule in _RULES for clue in rule.clues)
# Every string of every event meets this pattern, and grouping the clues by first letter nearly halves its cost.
_ANY_CLUE = lazy_pattern(
    "|".join(
        f"{re.escape(first)}(?:{'|'.join(re.escape(clue[1:]) for clue in clues)})"
        for first, clues in groupby(sorted(dict(_RULES_BY_CLUE)), key=lambda clue: clue[0])
    )
)


def marker(kind: str) -> str:
    return f"[redacted:{kind}]"


def tagged_marker(kind: str, secret: str, key: bytes | None) -> str:
    """Without a key there is no tag."""
    if key is None:
        return marker(kind)
    tag = blake2b(secret.encode(errors="replace"), key=key, person=b"masked", digest_size=8).hexdigest()
    return f"{marker(kind)}#{tag}"


def masked_address(address: str, key: bytes | None) -> str:
    """What stands for this address in a tenant's ids, in whichever letter case it was written."""
    return tagged_marker("email", address.replace("%40", "@").casefold(), key)


def scrub(text: str) -> str:
    """The text with every credential that we can recognise replaced by a marker."""
    return _without_credentials(text, lambda rule, secret: marker(rule.kind))


def scrub_id(text: str, key: bytes | None = None) -> str:
    """The same, with tags. A key of a known form cannot be guessed, so its tag needs no tenant's key.

    That lets an importer, which has none, mask such a key exactly as the server does.
    """
    return _without_credentials(
        text, lambda rule, secret: tagged_marker(rule.kind, secret, b"" if rule in BY_FORM else key)
    )


def scrub_for_approver(text: str) -> str:
    """As `scrub`, but what might run a command stays in sight, or `password="$(rm -r ~)"` would hide one."""
    return _without_credentials(text, lambda rule, secret: secret if _MAY_RUN.search(secret) else marker(rule.kind))


def without_addresses(text: str, key: bytes | None = None) -> str:
    if "@" not in text and "%40" not in text:
        return text
    return _replaced(text, address_spans(text), lambda address: masked_address(address, key))


def without_cards(text: str, key: bytes | None = None) -> str:
    return _replaced(text, card_spans(text), lambda card: tagged_marker("card", card, key))


def without_personal_data(text: str, key: bytes | None = None) -> str:
    return without_cards(without_addresses(text, key), key)


def excerpt(text: str, max_bytes: int = MAX_EXCERPT_BYTES) -> str:
    """Free text made fit to keep: no credentials, e-mail addresses or card numbers, and bounded."""
    # Cut last: half a key matches no rule.
    return without_personal_data(scrub(text)).encode(errors="replace")[:max_bytes].decode(errors="ignore")


def _without_credentials(text: str, stand_in: Callable[[CredentialRule, str], str]) -> str:
    if _HEXADECIMAL.fullmatch(text):  # Most ids are, and the `-a` in a UUID is a clue.
        return text
    lowered = text.lower()
    if not _ANY_CLUE.search(lowered):
        return text
    for rule in dict.fromkeys(rule for clue, rule in _RULES_BY_CLUE if clue in lowered):
        text = _replaced(text, rule.spans(text), partial(stand_in, rule))
    return text


def _replaced(text: str, spans: Iterable[tuple[int, int]], stand_in: Callable[[str], str]) -> str:
    parts, done = [], 0
    for start, end in spans:
        parts += [text[done:start], stand_in(text[start:end])]
        done = end
    return "".join([*parts, text[done:]]) if parts else text


def holds_no_secret(text: str) -> bool:
    return _short_text_holds_no_secret(text) if len(text) <= 200 else scrub(text) == text


@lru_cache(maxsize=8192)  # The same names and ids come again and again.
def _short_text_holds_no_secret(text: str) -> bool:
    return scrub(text) == text


def is_clean(value: Any) -> bool:
    """Whether a JSON value surely holds no credential."""
    if isinstance(value, str):
        return holds_no_secret(value)
    if isinstance(value, dict):
        for name, member in value.items():
            if len(name) > 64 or not _is_clean_name(name, isinstance(member, str)) or (member and not is_clean(member)):
                return False
    elif isinstance(value, (list, tuple)):
        # Read together as well, since they may be a command's arguments.
        return all(map(is_clean, value)) and holds_no_secret("\n".join(it for it in value if isinstance(it, str)))
    return True


@lru_cache(maxsize=4096)
def _is_clean_name(name: str, holds_text: bool) -> bool:
    return scrub(name) == name and not (holds_text and secrecy_of(name))
