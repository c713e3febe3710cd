"""The tokens of one model call, in the same terms whichever library counted them."""

import re
from collections.abc import Iterable

from msgspec import Struct

from factbus.features.telemetry.otlp.items import Attributes

_NAME_OF_USAGE = re.compile(
    r"(?<!max.)(?<!max)(?:input|output|prompt|completion|total).?tokens|token.?(?:count|usage)|tokens.?used"
    r"|usage.tokens|tokens.(?:in|out|prompt|completion|total)|^gen_ai\.usage\.",
    re.IGNORECASE,
)


class TokenUsage(Struct, kw_only=True):
    """`input` includes the cache and `output` includes reasoning. None means that the source did not say.

    `media` is as `pricing.priced` takes it. `unexplained` tokens are in the reported total and in nothing else.
    """

    input: int
    output: int
    reasoning: int | None = None
    cache_read: int | None = None
    cache_write: int = 0
    cache_write_1h: int = 0
    media: dict[str, int] = {}
    unexplained: int = 0

    @property
    def cached(self) -> int:
        return (self.cache_read or 0) + self.cache_write

    def add_lifetimes(self, counts: Attributes) -> None:
        """Takes the cache writes by lifetime from an object that has Anthropic's names for them."""
        for_an_hour = counts.count("ephemeral_1h_input_tokens") or 0
        self.cache_write_1h = for_an_hour or self.cache_write_1h
        self.cache_write = max(self.cache_write, for_an_hour + (counts.count("ephemeral_5m_input_tokens") or 0))


def names_usage(names: Iterable[str]) -> bool:
    """Whether any of these attributes or metrics seems to count tokens."""
    return any(map(_NAME_OF_USAGE.search, names))
