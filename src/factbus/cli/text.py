"""Other people's text, made safe to show."""

import re

# Control characters, which a terminal obeys, and the marks that reorder or break a line.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, *, lines: bool = False) -> str:
    """The text with what a terminal would act on spelt out. With `lines`, its line breaks are kept."""
    if lines:
        return "\n".join(printable(line.expandtabs(4)) for line in text.split("\n"))
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
