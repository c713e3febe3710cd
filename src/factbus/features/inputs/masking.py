"""What is kept of an input: all but its credentials and card numbers.

Names and addresses stay, since whom a call was about is evidence. An erasure removes the inputs that hold them.
"""

from typing import Any

import msgspec

from factbus.client.digests import as_json
from factbus.events.masking import marker, scrub, without_cards
from factbus.events.protection import Protector
from factbus.events.secret_names import is_secret_field


def masked_input(content: bytes) -> tuple[Any, bool]:
    """The input as a JSON value, or else as text, and whether anything in it was replaced."""
    try:
        value = msgspec.json.decode(content)
        if as_json(value) == content:  # Other JSON could repeat a key, and be shown without its first value.
            masked = _without_numbers(Protector(None).mask(value, "input"))
            return masked, masked != value
    except (ValueError, RecursionError):
        pass
    text = without_cards(scrub(content.decode(errors="replace")))
    return text, text.encode() != content


def _without_numbers(value: Any, name: str = "") -> Any:
    """Mask card numbers, and secrets that are given as numbers."""
    if isinstance(value, dict):
        return {key: _without_numbers(member, key) for key, member in value.items()}
    if isinstance(value, list):
        return [_without_numbers(member, name) for member in value]
    if type(value) is int and is_secret_field(name, str(value)):
        return marker("credential")
    if isinstance(value, str | int) and (text := without_cards(str(value))) != str(value):
        return text
    return value
