"""What particular fields of the built-in types may not hold, beyond the credentials that no field may.

- A title, a dimension, a run's name and an error's code hold no e-mail address or card number.
- A session's id holds no address. A field that is there to name a person, such as `Actor`, keeps theirs.
- `APIKeyRef` holds no key, whatever the key's form.
- Evidence holds no prompt, message or tool input.
- A masked value still fits its field.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from hashlib import sha256
from typing import Any

from factbus.events.masking import marker, scrub_id, tagged_marker, without_addresses, without_personal_data
from factbus.events.normalising import fold
from factbus.events.payloads.evidence import MAX_NAME
from factbus.events.schemas import Schema
from factbus.events.secret_names import is_whole_key
from factbus.events.submission import MAX_LINE

FieldRule = Callable[[Any, bytes | None], Any]


def _key_reference(reference: str, key: bytes | None) -> str:
    return tagged_marker("api_key", reference, key) if is_whole_key(reference) else reference


def _dimensions(dimensions: dict[str, str], key: bytes | None) -> dict[str, str]:
    return {without_personal_data(name, key): without_personal_data(value, key) for name, value in dimensions.items()}


FIELD_RULES: dict[str, FieldRule] = {
    "APIKeyRef": _key_reference,
    "Dimensions": _dimensions,
    "SessionRef": without_addresses,
    **dict.fromkeys(("Title", "name", "error_type", "reason_code"), without_personal_data),
}
# Each of these references is a session's id when the field beside it says so.
KIND_OF_REFERENCE = {"OriginRef": "OriginKind", "SubjectRef": "SubjectKind"}

_CONTENT_NAME = re.compile(
    r"(?:prompts?|messages|completions?|instructions?|transcript|chathistory|arguments"
    r"|(?:prompt|completion|input|output|response)(?:text|content|value)|tool(?:args|input|output|result|response))\Z"
)
# These also name codes and counts, as in `"output": "json"`, so their value must be a sentence.
_DOUBTFUL_CONTENT_NAME = re.compile(
    r"(?:user|system|assistant|model|llm)?(?:input|output|content|response|text|query|question|answer|reasoning|thinking)"
    r"|(?:user|system|assistant)message|system"
)


def rule_for(name: str, payload: dict[str, Any]) -> FieldRule | None:
    if name in KIND_OF_REFERENCE and payload.get(KIND_OF_REFERENCE[name]) == "session":
        return without_addresses
    return FIELD_RULES.get(name)


def is_content(name: str, value: Any) -> bool:
    """Whether a field that we do not know holds what was said to or by a model or a tool."""
    if not value or not isinstance(value, str | list | dict) or value == marker("content"):
        return False
    if isinstance(value, dict) and "role" in value and ("content" in value or "parts" in value):
        return True
    surely, maybe = _names_content(name[-64:])
    return surely or (maybe and isinstance(value, str) and len(value.split(maxsplit=2)) > 2)


@lru_cache(maxsize=4096)
def _names_content(name: str) -> tuple[bool, bool]:
    folded = fold(name)
    return bool(_CONTENT_NAME.search(folded.replace(".", ""))), bool(
        _DOUBTFUL_CONTENT_NAME.fullmatch(folded.rpartition(".")[2])
    )


def fitted(value: Any, schema: Schema) -> Any:
    """The value with each text cut to its field's limit. A marker can be longer than what it replaced."""
    if isinstance(value, dict) and (known := schema.get("properties")):
        return {name: fitted(member, known.get(name, {})) for name, member in value.items()}
    if isinstance(value, str) and "maxLength" in schema:
        return shortened_id(value, schema["maxLength"])
    return value


def stored_run_id(given: str, key: bytes | None) -> str:
    """An execution's id as a header holds it. Headers outlast erasure, and some runs are named by an address."""
    return shortened_id(without_addresses(scrub_id(given, key), key), MAX_LINE)


def run_id_spellings(given: str, key: bytes) -> list[str]:
    """What to look for when a reader names a run. Older records hold an address in its id unmasked."""
    return list(dict.fromkeys((given, stored_run_id(given, key))))


def stored_name(given: str, key: bytes | None) -> str:
    """An id or a name as an evidence payload holds it."""
    return shortened_id(scrub_id(given, key), MAX_NAME)


def shortened_id(masked: str, limit: int) -> str:
    """The digest keeps two long ids apart."""
    return masked if len(masked) <= limit else f"{masked[: limit - 17]}~{sha256(masked.encode()).hexdigest()[:16]}"
