"""Recognising an erased name without keeping it, so that a restore which brings it back can be undone.

A fingerprint is a keyed hash of the name in lower case, followed by its length, masked. Like a pseudonym, it lets
whoever holds the master key test a guess, and tells nobody else anything.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from factbus.events.mentions import Mentions
from factbus.events.protection import token_for

_DIGEST_BYTES = 16
_STARTS, _ENDS = re.compile(r"(?<!\w)"), re.compile(r"(?!\w)")
_WORD = re.compile(r"\w+(?:[.@+-]\w+)*")


def fingerprint(name: str, key: bytes) -> str:
    digest = _digest(name, key)
    return f"{digest.hex()}{len(name) ^ _length_mask(digest, key):04x}"


class NameFinder(Mentions):
    """Mentions of names that are known only by fingerprint or by pseudonym. `found` gives the name for each of those.

    A pseudonym does not tell the name's length, so that name is found only as one word or as a whole value.
    """

    def __init__(self, key: bytes, fingerprints: Iterable[str], pseudonyms: Iterable[str] = ()) -> None:
        self.found: dict[str, str] = {}
        self._key = key
        self._pseudonyms = set(pseudonyms)
        self._wanted = {bytes.fromhex(each[:-4]): each for each in fingerprints}
        self._lengths = {int(each[-4:], 16) ^ _length_mask(digest, key) for digest, each in self._wanted.items()}
        self._names_in = lru_cache(maxsize=65_536)(self._search)

    def found_in(self, value: Any) -> bool:
        return bool(list(self.spellings_in(value)))  # to the end, since one value may hold several of the names

    def spellings_in(self, value: Any) -> Iterator[str]:
        return iter(self._names_in(value)) if isinstance(value, str) else super().spellings_in(value)

    def _search(self, text: str) -> list[str]:
        ends = {end.start() for end in _ENDS.finditer(text)}
        starts = (start.start() for start in _STARTS.finditer(text))
        parts = (text[start : start + length] for start in starts for length in self._lengths if start + length in ends)
        found = {self._wanted[digest]: part for part in parts if (digest := _digest(part, self._key)) in self._wanted}
        for word in (text, *_WORD.findall(text)) if self._pseudonyms else ():
            if (pseudonym := token_for(word, self._key)) != word and pseudonym in self._pseudonyms:
                found[pseudonym] = word
        self.found |= found
        return list(found.values())


def _digest(name: str, key: bytes) -> bytes:
    return blake2b(name.casefold().encode(), key=key, person=b"erased", digest_size=_DIGEST_BYTES).digest()


def _length_mask(digest: bytes, key: bytes) -> int:
    return int.from_bytes(blake2b(digest, key=key, person=b"erased length", digest_size=2).digest())
