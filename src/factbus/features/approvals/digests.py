"""The ways in which people write the digest of an input."""

import re
from base64 import b64decode

_HEX = re.compile(r"(?:(?P<algorithm>[a-z0-9-]{1,20})[:=-])?(?P<digits>[0-9a-f]{32,128})")
_BASE64 = re.compile(r"(?:sha-?256[:=-])?([A-Za-z0-9+/_-]{43})=?", re.IGNORECASE)
_BY_LENGTH = {32: "md5", 40: "sha1", 64: "sha256", 96: "sha384", 128: "sha512"}


def as_logged(digest: str | None) -> str | None:
    """The digest as events hold it, `sha256:HEX`. None for other text, which must stay out of the log."""
    if found := _HEX.fullmatch((digest or "").lower()):
        algorithm = found["algorithm"] or _BY_LENGTH.get(len(found["digits"]))
        return algorithm and f"{algorithm.replace('sha-', 'sha')}:{found['digits']}"
    if found := _BASE64.fullmatch(digest or ""):
        return "sha256:" + b64decode(found[1].replace("-", "+").replace("_", "/") + "=").hex()
    return None


def same_digest(one: str | None, other: str | None) -> bool:
    return (as_logged(one) or one) == (as_logged(other) or other)
