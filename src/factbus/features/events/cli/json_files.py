"""Reading JSON values from a file of any size: one value, an array, JSON Lines, or several of those in a row."""

import codecs
import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, NoReturn

LONGEST_VALUE = 2**20
_BETWEEN = re.compile(r"[\s,\ufeff]*")


class FoundValue(NamedTuple):
    """A value and the text that it was read from, or else what is wrong at this line."""

    line: int
    value: object = None
    text: str = ""
    problem: str | None = None


def read_values(chunks: Iterable[bytes]) -> Iterator[list[FoundValue]]:
    """The values that each chunk completes. An array at the top stands for its items."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8")("surrogateescape"), translate=True)
    scanner = _Scanner()
    for chunk in chunks:
        yield list(scanner.feed(decoder.decode(chunk), last=False))
    yield list(scanner.feed(decoder.decode(b"", final=True), last=True))


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(name)


_decode = json.JSONDecoder(parse_constant=_refuse_constant).raw_decode


class _Scanner:
    def __init__(self) -> None:
        self._text = ""
        self._at = 0
        self._line = 1
        self._column = 0
        self._in_array = False
        self._broken: FoundValue | None = None
        self._next_value = _BETWEEN

    def feed(self, text: str, *, last: bool) -> Iterator[FoundValue]:
        self._text, self._at = self._text[self._at :] + text, 0
        while True:
            if self._broken:
                if not self._skip_broken(last=last):
                    return
                yield self._with_extent(self._broken)
                self._broken = None
            self._move_to(_BETWEEN.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at == len(self._text):
                break
            if self._text[self._at] == ("]" if self._in_array else "["):
                self._in_array = not self._in_array
                self._move_to(self._at + 1)
            elif found := self._read_value(last=last):
                yield found
            elif not self._broken:
                return
        if last and self._in_array:
            yield FoundValue(self._line, problem="The array is not closed, so the file may have been cut short.")

    def _read_value(self, *, last: bool) -> FoundValue | None:
        """None when more text is needed, or the value is broken."""
        start, line = self._at, self._line
        try:
            value, end = _decode(self._text, start)
        except json.JSONDecodeError as error:
            # No token spans lines, so an error is final once its line is whole.
            final = last or self._text.find("\n", error.pos) >= 0
            if not final and len(self._text) - start <= LONGEST_VALUE:
                return None
            at = line + self._text.count("\n", start, error.pos)
            where = f" on line {at}" if at > line else ""
            problem = f"This is not JSON in UTF-8: {error.msg.removesuffix(' at').lower()}{where}."
            self._break(problem if final else "This value is longer than 1 MiB.")
        except ValueError:
            self._break("This holds NaN, an infinity or an enormous number, which an event cannot.")
        except RecursionError:
            self._break("This is nested too deeply.")
        else:
            self._move_to(end)
            return FoundValue(line, value, self._text[start:end])
        return None

    def _break(self, problem: str) -> None:
        # A value that starts a line, and is indented no deeper, is a neighbour of the broken one and not a part.
        self._next_value = re.compile(rf"\n[ \t]{{0,{min(self._column, 100)}}}(?=[{{\[])")
        self._broken = FoundValue(self._line, problem=problem)

    def _skip_broken(self, *, last: bool) -> bool:
        if resumed := self._next_value.search(self._text, self._at):
            self._move_to(resumed.end())
        elif last:
            self._move_to(max(self._at, len(self._text.rstrip())))
        else:
            self._move_to(max(self._at, len(self._text) - 101))
        return bool(resumed) or last

    def _with_extent(self, broken: FoundValue) -> FoundValue:
        if self._text[self._at : self._at + 1].strip():
            extent = f" Reading went on at line {self._line}." if self._line > broken.line + 1 else ""
        else:
            extent = " Nothing after it could be read." if self._in_array or self._line > broken.line else ""
            self._in_array = False
        return broken._replace(problem=f"{broken.problem}{extent}")

    def _move_to(self, end: int) -> None:
        breaks = self._text.count("\n", self._at, end)
        self._line += breaks
        self._column = end - self._text.rfind("\n", self._at, end) - 1 if breaks else self._column + end - self._at
        self._at = end
