"""Finding e-mail addresses and card numbers in text. Most things with an `@` in an agent's work are no address."""

import re
from collections.abc import Iterator

from factbus.events.patterns import lazy_pattern

# The tag of a masked password stands before an `@` in a URL.
_ADDRESS = lazy_pattern(
    r"(?<![\w.+-])(?<!\]#)([\w.+-]++(?:'[\w.+-]++)?+)(?:@|%40)([\w-]{1,63}+(?:\.[\w-]{1,63}+){1,8})"
)
_FILE_ENDING = lazy_pattern(
    r"(?i)(?:\.(?:png|jpe?g|gif|svg|webp|avif|ico|pdf|txt|csv|log|html?|css|[cm]?js|[jt]sx|ts|jsonl?|ya?ml|toml|xml|lock"
    r"|tar|t?gz|zip|patch|diff|conf|rb|eml|service|socket|timer|target|mount|slice))+\Z"
)
# `163.com` is a mail domain. `4.17.21`, `v2.x` and `10.0.0.5` are none, nor is the matrix product `x@self.weights`.
_DOMAIN = lazy_pattern(r"(?!v?\d++\.[\dx]++\b|self\.|np\.)(?:[\w-]++\.)+(?:[^\W\d_]{2,24}|xn--[\w-]++)(?:-[\w-]*+)?")
_REMOTE_PATH = lazy_pattern(r":(?:[~/]|[\w.-]{1,100}+/)")
_LOGIN_BEFORE = lazy_pattern(
    r"(?://(?:[^\s/@]*:)?|\b(?:ssh|scp|sftp|rsync|mosh|ssh-copy-id)"
    r"(?: ++(?:-[\w-]++(?: ++[^\s-]\S*+(?= ))?+|(?=\S*[/.])\S++))*+ ++)\Z"
)
_CARD = lazy_pattern(
    r"(?<![\w.-])(?<!\]#)(?:(?:4\d{3}|5[1-5]\d\d|2[2-7]\d\d|6[0245]\d\d|35\d\d)(?:[ -]?\d{4}){3}"
    r"|3[47]\d\d[ -]?\d{6}[ -]?\d{5}|3[068]\d\d[ -]\d{6}[ -]\d{4})(?![\w-]|\.\d)",
    re.ASCII,
)


def address_spans(text: str) -> Iterator[tuple[int, int]]:
    for found in _ADDRESS.finditer(text):
        domain = _FILE_ENDING.sub("", found[2])
        if _DOMAIN.fullmatch(domain) and not _is_login(found):
            yield found.start(), found.start(2) + len(domain)


def _is_login(found: re.Match[str]) -> bool:
    """An account on a host, as in a git remote, a URL or an `ssh` command."""
    text, start = found.string, found.start()
    return bool(
        found[1] == "git"
        or _REMOTE_PATH.match(text, found.end())
        or _LOGIN_BEFORE.search(text, max(start - 80, 0), start)
    )


def card_spans(text: str) -> Iterator[tuple[int, int]]:
    """Only numbers that pass the Luhn check, so that most order numbers stay."""
    for found in _CARD.finditer(text):
        digits = [int(digit) for digit in reversed(found[0]) if digit.isdigit()]
        if (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0:
            yield found.span()
