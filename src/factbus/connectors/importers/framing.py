"""Cutting a stream of text into records, wherever the pieces that it arrives in happen to end."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from factbus.errors import InvalidError

MAX_RECORD_CHARS = 16 * 2**20
TOO_LONG = "The record is longer than 16 MiB."

# What may stand between records: an array's punctuation, the other lines of a server-sent event stream,
# and the object that AWS puts around a list, whose key is filled in.
_BETWEEN = r"""(?: [\s,\[]+ | data: | ^(?:event|id|retry)?:.*\n
    | \{\s*"(?:%s)"\s*:\s*\[
    | \](?:\s*(?:,\s*"\w+"\s*:\s*(?:"[^"]*"|null|\[\s*\])\s*)*\})?
)*+"""
_UNFINISHED_END = re.compile(r'\]\s*(?:,\s*(?:"[^{}]*)?)?\Z')
_OPENING = re.compile(r'\{\s*"[^"]{1,64}"')
_LOOK_BACK = 80  # enough to see how far a record is indented
_decode = json.JSONDecoder().raw_decode


class Frame(NamedTuple):
    """A record and the line on which it starts, or an error in place of one that could not be read."""

    line: int
    record: Any


class Framer(Protocol):
    def feed(self, text: str, *, last: bool) -> Iterator[Frame]:
        """The records that this text completes. The rest is kept until more arrives, unless this is the last."""


class Lines:
    """One record for each line that is not empty."""

    def __init__(self) -> None:
        self._rest = ""
        self._number = 0

    def feed(self, text: str, *, last: bool) -> Iterator[Frame]:
        *lines, rest = (self._rest + text + "\n" * last).split("\n")
        self._rest = rest[: MAX_RECORD_CHARS + 1]
        # A lone CR never ends a line: a client could put one in a statement, and forge the next record.
        if last and self._number == 0 and len(lines) == 1 and "\r" in lines[0].strip():
            yield Frame(1, InvalidError("The lines end in CR alone.", hint="Convert them with `tr '\\r' '\\n'`."))
            return
        for line in lines:
            self._number += 1
            if len(line) > MAX_RECORD_CHARS:
                yield Frame(self._number, InvalidError(TOO_LONG))
            elif line := line.removesuffix("\r"):
                yield Frame(self._number, line)


class JsonObjects:
    """JSON objects: one a line, indented, in an array or in server-sent events. Reading goes on after a bad one."""

    def __init__(self, lists: tuple[str, ...] = ("Records", "Events")) -> None:
        """An object whose first key is one of `lists` stands for the records under that key."""
        self._between = re.compile(_BETWEEN % "|".join(lists), re.VERBOSE | re.MULTILINE)
        self._text = ""
        self._at = 0
        self._line = 1
        self._next_record: re.Pattern[str] | None = None  # set while passing over a bad record
        self._opening: str | None = None  # how the last good record began

    def feed(self, text: str, *, last: bool) -> Iterator[Frame]:
        self._text += text
        yield from self._frames(last)
        kept = min(self._at, _LOOK_BACK)
        self._text, self._at = self._text[self._at - kept :], kept

    def _frames(self, last: bool) -> Iterator[Frame]:
        while self._find_record(last):
            try:
                frame, end = self._read_record()
            except json.JSONDecodeError as error:
                if not self._may_go_on(error):
                    yield self._pass_over(f"Not valid JSON ({error.msg.removesuffix(' at').split(' (')[0]}).")
                elif len(self._text) - self._at > MAX_RECORD_CHARS:
                    yield self._pass_over(TOO_LONG)
                elif last:
                    yield self._pass_over("The file ends before this JSON object does.")
                else:
                    return
            except (RecursionError, ValueError):
                yield self._pass_over("The JSON is nested too deeply, or holds a number that is too long.")
            else:
                self._move_to(end)
                yield frame

    def _find_record(self, last: bool) -> bool:
        if self._next_record:
            found = self._next_record.search(self._text, self._at)
            self._move_to(found.end() if found else max(self._at, len(self._text) - 200))
            if not found:
                return False
            self._next_record = None
        between = self._between.match(self._text, self._at)
        start = between.end() if between else self._at
        bracket = self._text.rfind("]", self._at, start)
        if not last and bracket >= 0 and _UNFINISHED_END.match(self._text, bracket):
            return False
        self._move_to(start)
        return start < len(self._text)

    def _read_record(self) -> tuple[Frame, int]:
        if self._text[self._at] != "{":
            raise json.JSONDecodeError("Expecting an object", self._text, self._at)
        record, end = _decode(self._text, self._at)
        if opening := _OPENING.match(self._text, self._at):
            self._opening = opening[0]
        return Frame(self._line, record), end

    def _may_go_on(self, error: json.JSONDecodeError) -> bool:
        """Whether the text may only have been cut short, as when its writer is halfway through a line."""
        if error.msg.startswith("Unterminated"):
            return True
        nearly_over = error.pos == self._at or len(self._text) - error.pos < 12
        return nearly_over and self._text.find("\n", error.pos) < 0

    def _pass_over(self, problem: str) -> Frame:
        """Go on at the next line that is indented no deeper, or in a one-line list at the next record like this."""
        frame = Frame(self._line, InvalidError(problem))
        before = self._text[max(self._at - _LOOK_BACK, 0) : self._at].rpartition("\n")[2]
        starts_line = before.strip() in ("", "data:")
        pattern = rf"\n[ \t]{{0,{len(before) if starts_line else 0}}}(?=\{{|data:)"
        own = _OPENING.match(self._text, self._at)
        if not starts_line and (opening := own[0] if own else self._opening):
            pattern += rf"|,\s*(?={re.escape(opening)})"
        self._next_record = re.compile(pattern)
        return frame

    def _move_to(self, at: int) -> None:
        self._line += self._text.count("\n", self._at, at)
        self._at = at
