"""The API's errors in the console's words: fields and policies by name, and permissions by what they allow."""

import re
from collections.abc import Mapping

from factbus.access.principal import Principal
from factbus.access.roles import PERMISSIONS
from factbus.errors import FactbusError

_PERMISSION = re.compile(r"(?<![\w\":])[a-z]+(?::[a-z-]+)+")
# The complaints of msgspec, which reads every form. The first that matches is used.
_COMPLAINTS = [
    (re.compile(rf": {pattern}"), words)
    for pattern, words in {
        r"Expected `int(?: \| null)?`, got `\w+`": " must be a whole number",
        r"Expected `float(?: \| null)?`, got `\w+`": " must be a number",
        r"Expected `str(?: \| null)?`, got `\w+`": " must be text",
        r"Expected `bool(?: \| null)?`, got `\w+`": " must be true or false",
        r"Expected `object(?: \| null)?`, got `\w+`": " must be a JSON object",
        r"Expected `array(?: \| null)?`, got `\w+`": " must be a list",
        r"Expected `(?:int|float)` <= (\d+)(?:\.0)?": r" must be at most \1",
        r"Expected `(?:int|float)` >= (\d+)(?:\.0(?!\d))?": r" must be at least \1",
        r"Expected `(?:int|float)` > (\d+)(?:\.0)?": r" must be more than \1",
        r"Expected `str` of length <= (\d+)": r" may have at most \1 characters",
        r"Expected `array` of length <= (\d+)": r" may list at most \1",
        r"Expected `(?:array|str)` of length >= 1": " is required",
        r"Invalid enum value .*(?=\.)": " is not one of the choices",
        r"Expected (?!`)": " must be ",
    }.items()
]


def in_console_words(error: FactbusError, labels: Mapping[str, str], principal: Principal) -> FactbusError:
    """`labels` are those of the page's fields, by name."""
    message = error.message
    for complaint, words in _COMPLAINTS:
        message = complaint.sub(words, message, count=1)
    if (name := (error.field or "").split(".")[0]) in labels:
        # A path into a document, such as `spec.match`, is named as it is in the document.
        message = re.sub(rf"^{re.escape(name)}\.(?=\w)", "", message)
        message = re.sub(rf"^{re.escape(name)}\b", f"`{name}`", message)
    hint = error.hint and _reworded(error.hint, labels)
    message = _reworded(message, labels)
    for id, title in principal.rules.names.items():
        policy = f"The policy “{title}”" if principal.may("governance:policy:read") else "A policy"
        message = message.replace(f"Policy {id}", policy)
    return FactbusError(message, field=error.field, hint=hint, code=error.code)


def _reworded(text: str, labels: Mapping[str, str]) -> str:
    def label(found: re.Match[str]) -> str:
        name = found[0].strip("`")
        return f"“{labels[name]}”" if name in labels else found[0]

    def permission(found: re.Match[str]) -> str:
        return f"the permission “{_allowed_by(found[0])}”" if found[0] in PERMISSIONS else found[0]

    text = _PERMISSION.sub(permission, text.replace("does not hold", "does not have"))
    return re.sub(r"`\w+`|\b[a-z]+(?:_[a-z]+)+\b", label, text)


def _allowed_by(permission: str) -> str:
    return PERMISSIONS[permission].replace("`", "")
