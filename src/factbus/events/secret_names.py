"""Whether what stands under a name is a secret, be the name a variable's, an option's or a field's.

- A password may be any word, so nearly anything under a name such as `DB_PASS` is one.
- A key is longer, and is never a short number: `max_token=100000` holds none.
- A doubtful name, such as `token` or `pass`, also names harmless things, so its value must look random.
- Code and placeholders say where a secret comes from, and are no secret.
"""

from functools import lru_cache
from itertools import pairwise
from typing import Literal

from factbus.events.patterns import lazy_pattern

Secrecy = Literal["password", "key", "doubtful"]

# One of these is in every name that `secrecy_of` knows.
NAME_CLUES = "pass pw psw key secret token auth cred cookie _pat"

_OWNER = "db|database|pg|sql|mongo|redis|smtp|mail|ftp|ssh|ldap|admin|root|user|proxy|login|store|auth|mq|vpn|wifi"
_STAGE = r"(?:_?\d{1,2}|_(?:prod|production|staging|dev|test|live|old|new|base|b64|base64|value))?"
_ENDINGS: dict[Secrecy, str] = {
    "password": rf"passw(?:or)?d|pass_?(?:phrase|code)|psw(?:r?d)?|(?:{_OWNER})_?(?:pass|pwd?)|\w_pwd"
    r"|(?:require|key)pass|masterauth|rediscli_auth",
    "key": r"secret|(?:api|secret|private|secret_?access|account|master|encryption|signing|subscription)_?key"
    r"|(?:access|api|auth|bearer|refresh|session)_?token",
    "doubtful": r"(?<!page)(?<!page_)(?<!next)(?<!next_)(?<!per_)token|authorization|cred(?:ential)?s?|cookie"
    r"|(?:access|app|license|client|auth)_?key|(?<![a-z])(?:pass|pwd?|auth)|_pat",
}
_NAMES = [(secrecy, lazy_pattern(rf"(?:{endings}){_STAGE}\Z")) for secrecy, endings in _ENDINGS.items()]
_VARIABLE_FOR_A_KEY = lazy_pattern(r"(?<!PUBLIC)(?<!CACHE)(?<!IDEMPOTENCY)(?<!PARTITION)(?<!OBJECT)(?<!GPG)_KEY\Z")
_WORD_BREAK = lazy_pattern(r"(?<=[a-z])(?=[A-Z])|[-. ]")

_PLACEHOLDER = lazy_pattern(
    r"\[redacted:|\$[({]|\{\{|[`<]|(?:\$(?:env:)?(?:[A-Z_][A-Z\d_]*+|[A-Za-z_]++|\d)|%\w++%|%(?:\(\w++\))?s|#?\{[\w.]*+\}"
    r"|[*.xX•]++|(?i:your[_-][a-z_-]++|\[?redacted\]?|true|false|none|null|nil|undefined|required|optional|string))[)}\]]*+\Z"
    r"|[.~]{0,2}/[a-z_.-]++(?:/|\Z)|/Users/|[a-z]{2,10}://|arn:"
)
_IDENTIFIER = r"[A-Za-z_]++(?:\d{1,3}+[a-z_]*+)?+"
_SECRET_WORD = r"(?:token|key|secret|pass(?:word|wd)?|pwd?|hash)s?"
_CALL = lazy_pattern(rf"[&*(\[]?(?![A-Z][a-z]++[(\[]\d){_IDENTIFIER}(?:(?:\??\.|::|->){_IDENTIFIER})*+!?[(\[]")
_VARIABLE = lazy_pattern(
    r"(?:(?:self|this|os|process|env|config|cfg|conf|settings|args|opts|options|req|request|var|local|data|user)"
    rf"(?:\??\.{_IDENTIFIER})++|(?:[A-Za-z_.]*[._])?(?i:{_SECRET_WORD})|[a-z][A-Za-z.]*(?:Token|Key|Secret|Password)"
    r"|await|lambda|yield|function|async)[)}\]:!]*+\Z"
)
_NAME_IN_CODE = lazy_pattern(r"[A-Za-z]++(?:[._][A-Za-z]++)++[)}\]:]*+\Z")
_FRACTION = lazy_pattern(r"[-+$]?(?:\d*+\.\d++(?:[eE][-+]?\d++)?|\d[eE][-+]?\d{1,3})[a-z%]{0,3}[.)}\]]*+\Z")
_COUNT = lazy_pattern(r"[-+]?[\d_]{1,12}+[a-z]{0,2}[.)}\]]*+\Z")
_LONG_RUN = lazy_pattern(r"[A-Za-z0-9+/]{20}")
_MIXED = lazy_pattern(r"\d[A-Za-z]|[A-Za-z][!@#$%^*]?\d|[A-Za-z]{24}")
_KEY_ID = lazy_pattern(r"(?:api)?key_[A-Za-z0-9]{1,26}|sha256:\w+|arn:.*|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_LONG_RUN_WITH_DIGIT = lazy_pattern(r"(?<![A-Za-z0-9])(?=[A-Za-z]*+\d++[A-Za-z]++\d)[A-Za-z0-9]{20}")


def secrecy_of(name: str) -> Secrecy | None:
    return _secrecy_of_ending(name[-40:])


@lru_cache(maxsize=4096)
def _secrecy_of_ending(name: str) -> Secrecy | None:
    words = _WORD_BREAK.sub("_", name).lower()
    for secrecy, ending in _NAMES:
        if ending.search(words):
            return secrecy
    return "doubtful" if _VARIABLE_FOR_A_KEY.search(name) else None


def is_placeholder(value: str) -> bool:
    """Such as `$TOKEN`, `<your key>`, a file's path, or a marker of ours."""
    return bool(_PLACEHOLDER.match(value))


def is_secret_field(name: str, value: str) -> bool:
    """Whether a field or label holds a credential, to judge by its name."""
    secrecy = secrecy_of(name)
    return bool(_LONG_RUN.search(value) and not is_placeholder(value) if secrecy == "doubtful" else secrecy)


def is_secret_value(name: str, sign: str, value: str, *, quoted: bool) -> bool:
    """Whether `name`, `sign` and `value`, in that order in a text, give a secret away."""
    secrecy = secrecy_of(name)
    if not secrecy or is_placeholder(value) or _FRACTION.match(value):
        return False
    if secrecy != "password" and (len(value) < 6 or _COUNT.match(value)):
        return False
    is_shell_variable = name.isupper() and sign == "="
    if not quoted and _is_code(value, sign, is_shell_variable):
        return False
    # After a colon or a space there may be a sentence: "Leaked secret: rotated afterwards".
    may_be_prose = not quoted and "=" not in sign and not (name.isupper() and "_" in name) and not name.startswith("--")
    if may_be_prose and name == "PASS":  # a test's result
        return False
    if secrecy == "doubtful" and is_shell_variable and not name.endswith("_KEY"):
        return True
    if secrecy == "doubtful" or may_be_prose:
        return len(value) >= 6 and bool(_MIXED.search(value) or value.isdigit() or (quoted and " " in value))
    return len(value) >= 4


def _is_code(value: str, sign: str, is_shell_variable: bool) -> bool:
    if is_shell_variable:
        return "." in value and bool(_CALL.match(value))
    return bool(_CALL.match(value) or _VARIABLE.match(value) or (" =" in sign and _NAME_IN_CODE.match(value)))


def is_whole_key(reference: str) -> bool:
    """Whether what should be a key's name or id is as long and as random as a key."""
    if len(reference) < 20 or "[redacted:" in reference or _KEY_ID.fullmatch(reference):
        return False
    kinds = [(letter.isdigit(), letter.isupper()) for letter in reference[:64] if letter.isalnum()]
    changes = sum(before != after for before, after in pairwise(kinds))
    return changes > max(len(kinds) * 0.45, 10) or bool(_LONG_RUN_WITH_DIGIT.search(reference))
