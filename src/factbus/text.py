"""Text as people give and read it."""

import re

from factbus.errors import InvalidError

_NUMBER = re.compile(r"-?\$?[\d,]+(?:\.\d+)?%?")


class NotUtf8Error(InvalidError):
    hint = "It may be UTF-16 or Windows-1252, as Windows tools often write. Save it with the encoding UTF-8."

    def __init__(self, name: object, line: int) -> None:
        super().__init__(f"{name} is not UTF-8 text, from line {line}.")


def decode_text(data: bytes, name: object) -> str:
    """The text without its byte-order mark. `name` is what an error calls it, such as the file's path.

    It is UTF-8 or it is refused, because a wrong guess would seal a garbled name for good.
    """
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise NotUtf8Error(name, error.object.count(b"\n", 0, error.start) + 1) from None


def spreadsheet_text(text: str) -> str:
    """The text as a CSV cell that a spreadsheet will not run as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text) else text


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def dollars(micro_usd: int) -> str:
    """To the cent, unless that would hide most of it."""
    size = abs(micro_usd)
    places = 2 if size >= 100_000 or size % 10_000 == 0 else 4 if size >= 100 else 6
    return f"{'-' if micro_usd < 0 else ''}${size / 1e6:,.{places}f}"
