"""Regular expressions that are compiled on first use. A short-lived process, such as a hook, needs few of them."""

import re
from typing import Any, cast


class _LazyPattern:
    def __init__(self, source: str, flags: int) -> None:
        self._source = source
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        # Stored on the instance, so that later calls reach the compiled pattern's method directly.
        value = vars(self)[name] = getattr(re.compile(self._source, self._flags), name)
        return value


def lazy_pattern(source: str, flags: int = 0) -> re.Pattern[str]:
    return cast(re.Pattern[str], _LazyPattern(source, flags))
