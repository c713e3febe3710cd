"""What an approver is shown of a call's input: every key on a line of its own, with long values shortened."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from factbus.errors import TooLargeError
from factbus.events.masking import marker, scrub_for_approver
from factbus.events.secret_names import is_secret_field
from factbus.features.approvals.api.approvals import MAX_PREVIEW_INPUT

PREVIEW_CHARACTERS = 8000
SHORTEST_VALUE = 120
MAX_LISTED_ITEMS = 50
MAX_NESTING = 20

Preview = str | dict[str, Any]

_MARK = " [… shortened …] "
_LINE_BREAK = re.compile(r"\r\n?|[\n\u2028\u2029]")
_PLAIN_KEY = re.compile(r"[\w.$@/ -]+")


def fit_preview(preview: Preview) -> Preview:
    """The preview, small enough to send. Text that is a JSON object becomes that object."""
    value = _decoded(preview) if isinstance(preview, str) else preview
    lengths = [len(text) for _, text in _rows(value)]
    fitted: Preview = _with_values_cut(value, _fair_share(lengths, MAX_PREVIEW_INPUT, SHORTEST_VALUE))
    return fitted


def show_preview(preview: Preview) -> str:
    """A fitted preview as text, with its credentials masked."""
    if isinstance(preview, str):
        return _shortened(scrub_for_approver(preview), PREVIEW_CHARACTERS)
    rows = list(_rows(preview))
    if sum(len(label) + len(text) for label, text in rows) > 4 * MAX_PREVIEW_INPUT:
        raise TooLargeError(
            "The preview has too many keys to show.", field="preview", hint="Give a `preview` that sums the input up."
        )
    rows = [(scrub_for_approver(label), _masked(label, text)) for label, text in rows]
    room = PREVIEW_CHARACTERS - sum(len(label) + 3 for label, _ in rows)
    rows = [(label, _indented(text)) for label, text in rows]
    share = _fair_share([len(text) for _, text in rows], room, SHORTEST_VALUE)
    # Short values come first, so that a long one cannot push them out of sight.
    rows.sort(key=lambda row: len(row[1]) > 4 * SHORTEST_VALUE)
    return "\n".join(f"{label}:{'' if _has_lines(text) else ' '}{_shortened(text, share)}" for label, text in rows)


def _decoded(text: str) -> Preview:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (ValueError, RecursionError):
        return text


def _parts(value: object, depth: int) -> list[tuple[Any, Any]]:
    """The members that get lines of their own. Without any, the value is shown whole."""
    if isinstance(value, dict) and depth < MAX_NESTING:
        return list(value.items())
    if isinstance(value, list) and depth < MAX_NESTING:
        has_keys = any(isinstance(item, dict | list) for item in value)
        return list(enumerate(value)) if has_keys and len(value) <= MAX_LISTED_ITEMS else []
    return []


def _rows(value: object, label: str = "", depth: int = 0) -> Iterator[tuple[str, str]]:
    parts = _parts(value, depth)
    if not parts:
        yield label or "input", _as_text(value)
    for key, member in parts:
        name = f".{key}" if isinstance(key, str) and _PLAIN_KEY.fullmatch(key) else f"[{json.dumps(key)}]"
        yield from _rows(member, (label + name).removeprefix("." * (not label)), depth + 1)


def _with_values_cut(value: Any, limit: int, depth: int = 0) -> Any:
    if parts := _parts(value, depth):
        members = {_encodable(key): _with_values_cut(member, limit, depth + 1) for key, member in parts}
        return members if isinstance(value, dict) else list(members.values())
    text = value if isinstance(value, str) else _as_text(value)
    if len(text) > limit:
        # Masked before it is cut, since half a credential matches no rule.
        return _shortened(scrub_for_approver(_encodable(text)), limit)
    return value if text == _encodable(text) else _encodable(text)


def _encodable(value: Any) -> Any:
    """JSON holds no lone surrogate, and PostgreSQL's text no NUL."""
    return value.encode(errors="replace").decode().replace("\0", "\ufffd") if isinstance(value, str) else value


def _as_text(value: object) -> str:
    return value if value and isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _indented(text: str) -> str:
    """Each line of a value is marked, so that it cannot pass for another key."""
    return "".join(f"\n  | {line}" for line in _LINE_BREAK.split(text)) if _has_lines(text) else text


def _has_lines(text: str) -> bool:
    return bool(_LINE_BREAK.search(text))


def _masked(label: str, text: str) -> str:
    """Some credentials are known only by the name of their key."""
    return marker("credential") if is_secret_field(label, text) else scrub_for_approver(text)


def _fair_share(lengths: list[int], room: int, least: int) -> int:
    """The length to which the longest values must be cut for all to fit."""
    for done, length in enumerate(sorted(lengths)):
        if length > (share := room // (len(lengths) - done)):
            return max(share, least)
        room -= length
    return max(lengths)


def _shortened(text: str, limit: int) -> str:
    """Both ends are kept, since what a command does last matters as much as what it does first."""
    if len(text) <= limit:
        return text
    tail = (limit - len(_MARK)) // 3
    return text[: limit - len(_MARK) - tail] + _MARK + text[-tail:]
