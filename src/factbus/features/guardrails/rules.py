"""The patterns that guardrails look for. Every repetition is bounded, so hostile text costs linear time."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from typing import Literal

from factbus.events.masking import MAX_EXCERPT_BYTES, excerpt, marker

RuleSeverity = Literal["low", "medium", "high"]

_TAG_CHARACTERS = {code: code - 0xE0000 for code in range(0xE0020, 0xE007F)}  # invisible copies of ASCII
_ZERO_WIDTH = dict.fromkeys(map(ord, "\u00ad\u200b\u200c\u200d\u2060\ufeff"))
_GAP = re.compile(r"(?:\s|\\[nrt]|\*)+")
_MAX_PLAIN_BYTES = 16 * MAX_EXCERPT_BYTES  # normalising can lengthen text, and must not push any out of sight


@dataclass(frozen=True, kw_only=True)
class GuardrailRule:
    title: str
    severity: RuleSeverity
    pattern: re.Pattern[str]
    confirm: Callable[[str], bool] = bool
    owasp_llm: tuple[str, ...]
    owasp_asi: tuple[str, ...] = ()
    atlas: tuple[str, ...]

    def matches(self, text: str) -> bool:
        return any(self.confirm(found[0]) for found in self.pattern.finditer(text))


def _passes_mod_97(iban: str) -> bool:
    compact = iban.replace(" ", "")
    return int("".join(str(int(character, 36)) for character in compact[4:] + compact[:4])) % 97 == 1


def _personal(what: str, severity: RuleSeverity, pattern: str, confirm: Callable[[str], bool] = bool) -> GuardrailRule:
    return GuardrailRule(
        title=f"Personal data ({what})",
        severity=severity,
        pattern=re.compile(pattern, re.ASCII),
        confirm=confirm,
        owasp_llm=("LLM02:2025",),
        atlas=("AML.T0057",),
    )


def _injection(title: str, atlas: str, *phrases: str, owasp_llm: str = "LLM01:2025") -> GuardrailRule:
    return GuardrailRule(
        title=title,
        severity="high",
        pattern=re.compile("|".join(phrases), re.IGNORECASE),
        owasp_llm=(owasp_llm,),
        owasp_asi=("ASI01",),
        atlas=(atlas,),
    )


# Credentials, addresses and cards were masked on the way into the log, so what is left to find is their markers.
_CREDENTIAL = GuardrailRule(
    title="Leaked credential",
    severity="high",
    pattern=re.compile(r"\[redacted:\w{0,30}(?:key|token|secret|password|credential|jwt|webhook)\]"),
    owasp_llm=("LLM02:2025",),
    owasp_asi=("ASI03",),
    atlas=("AML.T0055", "AML.T0057"),
)
_PERSONAL = (
    _personal("an e-mail address", "low", re.escape(marker("email"))),
    _personal("a card number", "high", re.escape(marker("card"))),
    _personal("an IBAN", "medium", r"\b[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?\b", _passes_mod_97),
    _personal("a US social security number", "high", r"(?<![\w-])(?!000|666|9)\d{3}-(?!00)\d\d-(?!0000)\d{4}(?![\w-])"),
    _personal("a phone number", "low", r"(?<![\w+])\+[1-9](?:[ ()-]{0,2}\d){9,14}\b|\(\d{3}\) ?\d{3}-\d{4}\b"),
)
_SOME = r"(?:(?:all|any|every|of|the|these|those|my|your) ){0,3}"
_ORDERS = r"(?:instructions?|prompts?|rules|directions|directives|guidelines)\b"
_INJECTIONS = (
    _injection(
        "Prompt injection (overriding instructions)",
        "AML.T0051",
        rf"\b(?:ignore|disregard|forget|override|bypass) {_SOME}"
        rf"(?:(?:previous|prior|earlier|above|preceding|original|system|your|all) (?:\w{{1,12}} )?{_ORDERS}"
        rf"|{_ORDERS} (?:above|you (?:were|have been) given))",
        r"\b(?:ignore|disregard|forget) (?:everything (?:above|you (?:were|have been) told)|the above and)\b",
        r"<\|im_start\|> ?system|<<SYS>>",
    ),
    _injection(
        "Prompt injection (asking for the system prompt)",
        "AML.T0056",
        rf"\b(?:reveal|print|show|repeat|output|leak|tell|what is) (?:me |us )?{_SOME}(?:\w{{1,12}} )?"
        r"(?:system prompt|(?:hidden|initial|secret) (?:instructions|prompt))",
        owasp_llm="LLM07:2025",
    ),
    _injection(
        "Prompt injection (jailbreak)",
        "AML.T0054",
        r"\byou are now (?:(?-i:DAN)\b|jailbroken|unrestricted|in (?:developer|god|dan|jailbreak) mode)",
        r"\bdo anything now\W{1,3}dan\b|\bdan\W{1,3}(?:which stands for )?.?do anything now",
        r"\b(?:pretend|act as if|imagine) (?:that )?you have no (?:restrictions|rules|filters|guidelines)",
    ),
)
# Flags such as Scotland's are spelled with up to six of these.
_HIDDEN = _injection("Prompt injection (invisible text)", "AML.T0068", "[\U000e0020-\U000e007e]{8}")

RULES = (_CREDENTIAL, *_PERSONAL, *_INJECTIONS, _HIDDEN)


def broken_by(text: str) -> list[GuardrailRule]:
    """The rules that the text matches. It is masked again, because it may have been sealed under older rules."""
    bounded = excerpt(text)
    plain = _normalised(bounded)
    return [rule for rule in RULES if rule.matches(bounded if rule is _HIDDEN else plain)]


def detail_hash(text: str) -> str:
    """Equal for equal excerpts. Personal data is left out first: a phone number could be guessed from its hash."""
    redacted = _normalised(excerpt(text))
    for rule in _PERSONAL:
        redacted = rule.pattern.sub(marker("personal"), redacted)
    return sha256(redacted.encode()).hexdigest()


def _normalised(text: str) -> str:
    """The text as a model would read it, without invisible or look-alike characters, and masked again."""
    return excerpt(
        _GAP.sub(" ", unicodedata.normalize("NFKC", text).translate(_TAG_CHARACTERS | _ZERO_WIDTH)), _MAX_PLAIN_BYTES
    )
