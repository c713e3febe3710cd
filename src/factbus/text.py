"""Turning a user's bytes into text. It is UTF-8 or it is refused: a guess could seal a garbled name for good."""

from factbus.errors import InvalidError


class NotUtf8Error(InvalidError):
    hint = "It may be UTF-16 or Windows-1252, as Windows tools often write. Save it with the encoding UTF-8."

    def __init__(self, name: object, line: int) -> None:
        super().__init__(f"{name} is not UTF-8 text, from line {line}.")


def decode_text(data: bytes, name: object) -> str:
    """The text without its byte-order mark. `name` is what an error calls it, such as the file's path."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise NotUtf8Error(name, error.object.count(b"\n", 0, error.start) + 1) from None
