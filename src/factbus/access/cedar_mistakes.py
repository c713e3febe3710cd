"""Finding what Cedar accepts but its author cannot have meant: a `permit`, or a name that nothing has.

The rules are read as text. Cedar's own syntax tree nests as deeply as the longest expression, which Python cannot walk.
"""

import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Literal, get_args

from factbus.access.roles import ROLES
from factbus.errors import InvalidError
from factbus.events.catalog import CATALOG, CUSTOM_PREFIX

PrincipalKind = Literal["user", "agent", "service", "subscription"]

# For each attribute with a closed set of values: what to call it, and the set.
_KNOWN: dict[str, tuple[str, Collection[str]]] = {
    "type": ("event type", CATALOG.keys()),
    "role": ("role", ROLES.keys()),
    "kind": ("kind of principal", get_args(PrincipalKind)),
}

_STRING_OR_COMMENT = re.compile(r'"((?:[^"\\]|\\.)*)"|//[^\r\n]*', re.DOTALL)
_ATTRIBUTE = r"(?:principal|resource)\.(?P<attribute>type|role|kind)"
# These read a rule without its spaces, and with each string replaced by `#` and its number.
_COMPARISONS = [
    re.compile(pattern)
    for pattern in (
        rf"{_ATTRIBUTE}\)*(?P<operator>==|!=|like)\(*(?P<strings>#\d+)",
        rf"(?P<strings>#\d+)\)*(?P<operator>==|!=)\(*{_ATTRIBUTE}",
        rf"\[(?P<strings>[#\d,]+)\]\)*\.(?P<operator>contains)\({_ATTRIBUTE}",
        rf"\[(?P<strings>[#\d,]+)\]\)*\.(?P<operator>containsAny|containsAll)\(\[{_ATTRIBUTE}\]",
        rf"\[{_ATTRIBUTE}\]\.(?P<operator>containsAny|containsAll)\(\[(?P<strings>[#\d,]+)\]",
        r"(?P<attribute>Resource)(?P<operator>::)(?P<strings>#\d+)",
    )
]
_ANNOTATION = re.compile(r"@\w+(\(#\d+\))?\s*")


def refuse_mistakes(text: str) -> None:
    """Raise for the first mistake in a policy that Cedar has already validated."""
    strings: list[str] = []

    def set_aside(found: re.Match[str]) -> str:
        if found[1] is None:
            return " "
        strings.append(found[1])
        return f"#{len(strings) - 1}"

    code = "".join(_ANNOTATION.sub("", _STRING_OR_COMMENT.sub(set_aside, text)).split())
    code = re.sub(r"(principal|resource)\[#(\d+)\]", lambda found: f"{found[1]}.{strings[int(found[2])]}", code)
    _refuse_permits(code.split(";")[:-1])
    for attribute, operator, value in _comparisons(code, strings):
        if not _can_match(attribute, operator, value):
            raise _no_such(attribute, operator, value)


def _refuse_permits(rules: list[str]) -> None:
    # Permitting everything beside some `forbid` rules is how Cedar is often written, and means what it says.
    others = [rule for rule in rules if rule != "permit(principal,action,resource)"]
    if not others or any(rule.startswith("permit") for rule in others):
        raise InvalidError(
            "A permit rule would have no effect: a policy can only take away what a role grants.",
            field="spec.cedar",
            hint='To allow only some, write forbid (...) unless { principal.role == "auditor" };',
        )


def _comparisons(code: str, strings: list[str]) -> Iterator[tuple[str, str, str]]:
    for pattern in _COMPARISONS:
        for found in pattern.finditer(code):
            attribute = "type" if found["attribute"] == "Resource" else found["attribute"]
            for number in re.findall(r"\d+", found["strings"]):
                yield attribute, found["operator"], strings[int(number)]


def _can_match(attribute: str, operator: str, value: str) -> bool:
    _, known = _KNOWN[attribute]
    start, star, _ = value.partition("*")
    if star and operator != "like":
        return False
    is_custom = start.startswith(CUSTOM_PREFIX) or (bool(star) and CUSTOM_PREFIX.startswith(start))
    if attribute == "type" and (is_custom or not value):  # empty, where a request is not about an event
        return True
    return any(fnmatchcase(name, value.replace("[", "[[]").replace("?", "[?]")) for name in known)


def _no_such(attribute: str, operator: str, value: str) -> InvalidError:
    noun, known = _KNOWN[attribute]
    if "*" in value and operator != "like":
        hint = f'For a pattern, write like "{value[:100]}".'
    elif nearest := get_close_matches(value[:100].lower(), known, n=1):
        hint = f"Did you mean {nearest[0]}?"
    elif attribute == "type":
        hint = f"`factbus subscriptions types` lists them, and your own begin with {CUSTOM_PREFIX}"
    else:
        hint = f"Use one of {', '.join(known)}."
    message = f'No {noun} matches "{value[:100]}", so this rule would not do what it says.'
    return InvalidError(message, field="spec.cedar", hint=hint)
