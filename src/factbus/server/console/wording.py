"""Numbers, times and events as people read them. Templates use these as filters."""

import re
from datetime import timedelta
from typing import Any

import msgspec

from factbus.text import dollars

_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"))
_MAGNITUDES = ((10**12, "T"), (10**9, "B"), (10**6, "M"), (10**3, "k"))
# Characters that are invisible or reorder a line, with which a command could pose as another.
_DECEPTIVE = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff"
    r"\U000e0000-\U000e007f]|\r(?!\n)"
)
# The members that say most about an event, in the order in which they read best.
_GIST_MEMBERS = (
    *("Title", "OriginRef", "Mode", "ResourceRef", "ModelRef", "AgentRef", "Name", "Value", "Severity", "SubjectRef"),
    *("Action", "Outcome", "RiskTier", "Surface", "Kind", "Op", "Label", "name", "tool.name", "model.name", "action"),
    *("decision", "authorization.decision", "authorization.policy_id", "external_reference.system"),
    *("external_reference.id", "error_type", "reason_code", "command", "status", "state", "holder_agent_ref"),
)


def spelt_out(text: str) -> str:
    """Escaped as JSON would, so that a record copied from a page still means the same."""
    return _DECEPTIVE.sub(
        lambda found: "".join(f"\\u{unit}" for unit in found[0].encode("utf-16-be").hex(" ", 2).split()), text
    )


def code_in_words(code: str) -> str:
    """A code such as `http_503` or `lease_expired`."""
    return re.sub(r"\b(http|tls|dns)\b", lambda found: found[0].upper(), code.replace("_", " "))


def number(value: int) -> str:
    return f"{value:,}"


def compact(value: float) -> str:
    size, suffix = next((each for each in _MAGNITUDES if abs(value) >= each[0] * 0.9995), (1, ""))
    return f"{value / size:.3g}{suffix}"


def duration(length: timedelta, units: int = 2) -> str:
    seconds = abs(length.total_seconds())
    if seconds < 10:
        return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.2g} s"
    parts = []
    for size, unit in [each for each in _UNITS if seconds >= each[0]][:units]:
        whole, seconds = divmod(seconds, size)
        parts += [f"{whole:,.0f} {unit}"] if whole else []
    return " ".join(parts)


def relative(ahead: timedelta) -> str:
    if abs(ahead.total_seconds()) < 10:
        return "in a moment" if ahead.total_seconds() > 1 else "just now"
    return f"in {duration(ahead, 1)}" if ahead.total_seconds() > 0 else f"{duration(ahead, 1)} ago"


def indented(document: Any) -> str:
    """JSON bytes are only spaced out, so that what is shown is what was sealed."""
    encoded = document if isinstance(document, bytes) else msgspec.json.encode(document)
    return msgspec.json.format(encoded, indent=2).decode()


def gist(payload: bytes | msgspec.Raw, type: str) -> list[str]:
    """A few short phrases from a payload of any type."""
    members = msgspec.json.decode(payload)
    if not isinstance(members, dict):
        return []
    if type != "policy.decided":
        members.pop("authorization", None)  # which every later step of the operation repeats
    phrases = [str(value) for path in _GIST_MEMBERS if (value := _member(members, path)) is not None]
    if isinstance(cost := members.get("CostMicroUSD"), int):
        phrases.append("unpriced" if members.get("Unpriced") else dollars(cost))
    if isinstance(attempt := members.get("attempt"), int) and attempt > 1:
        phrases.append(f"attempt {attempt}")
    plain = (f"{name} {value}" for name, value in members.items() if isinstance(value, str | int | float))
    # Short values say most: the long ones are ids and hashes.
    return [phrase[:200] for phrase in phrases or [each for each in plain if len(each) < 45]][:5]


def _member(members: Any, path: str) -> Any:
    for name in path.split("."):
        members = members.get(name) if isinstance(members, dict) else None
    return members if isinstance(members, str | int) else None
