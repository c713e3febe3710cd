"""What a mapper says of a model call, in the form in which it is stored."""

from datetime import timedelta
from enum import IntEnum
from hashlib import blake2b
from typing import NamedTuple

from msgspec import Struct, field

from factbus.connectors.providers import provider_name
from factbus.events.payloads import CostSample

# Reports without a shared id are of one call only if they ended this close together.
ENDED_TOGETHER = timedelta(seconds=1)
MATCH_PERIOD_SECONDS = 10
PUBLISHED = ""  # the reporter of a sample that a producer published itself


class Trust(IntEnum):
    MISCOUNTS = 0
    ORDINARY = 1
    FIRST_HAND = 2  # the provider's own software


class ReporterKind(IntEnum):
    """What made a report. Two of one kind are never of the same call merely because they look alike."""

    IDENTIFIED = 0  # anything, with a response id
    CLIENT = 1
    FRAMEWORK = 2


_OTHER_KINDS = {own: [int(kind) for kind in ReporterKind if kind != own] for own in ReporterKind}
_MARGIN_SECONDS = ENDED_TOGETHER.total_seconds()


class MatchKey(Struct, frozen=True, array_like=True):
    """`key` is shared by reports that may be of one call, although neither a response id nor their nesting says so.

    `period` is when the call ended, in `MATCH_PERIOD_SECONDS` since 1970. It bounds how many reports are compared.
    """

    key: str
    kind: ReporterKind
    period: int | None = None

    def __str__(self) -> str:
        return _spelled(self.key, int(self.kind), self.period)


def _spelled(key: str, kind: int, period: int | None) -> str:
    return f"{key}{kind}{period or ''}"


class CallReport(Struct, kw_only=True, omit_defaults=True):
    """One report of a call. `parent` is the key of the span around it, and `ref` is shared by the call's reports.

    `accounts` are the running totals, from an agent's metrics, that also include this call.
    Merging sets `token`, which sent the report, and `arrival`, which orders it among those that it is compared with.
    """

    key: str
    parent: str | None = None
    ref: str | None = None
    match_key: MatchKey | None = field(default=None, name="look")
    reporter: str
    trust: Trust = Trust.ORDINARY
    names_agent: bool = False
    failed: bool = False
    accounts: tuple[str, ...] = ()
    sample: CostSample
    token: str = ""
    arrival: int = 0

    @property
    def usage(self) -> tuple[int, int]:
        return self.sample.input_tokens, self.sample.output_tokens

    @property
    def is_billable(self) -> bool:
        return not self.failed or any(self.usage)

    @property
    def states_cost(self) -> bool:
        source = self.sample.price_source or ("stated" if self.reporter == PUBLISHED else "list")
        return source == "stated" and not self.sample.unpriced

    def matching_keys(self) -> set[str]:
        """The match keys that other reports of this call may have, in its own period or across a nearby boundary."""
        if not (own := self.match_key):
            return set()
        periods = {own.period}
        if own.period is not None:
            ended = self.sample.occurred_at.timestamp()
            periods.add(int((ended - _MARGIN_SECONDS) // MATCH_PERIOD_SECONDS))
            periods.add(int((ended + _MARGIN_SECONDS) // MATCH_PERIOD_SECONDS))
        return {_spelled(own.key, kind, period) for kind in _OTHER_KINDS[own.kind] for period in periods}


class SpanLink(NamedTuple):
    """A span's place in its trace. `agent` is the agent that the span itself names, never a service's name."""

    key: str
    parent: str | None
    agent: str | None


def key_of(*parts: object) -> str:
    return blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


def ref_of(sample: CostSample) -> str | None:
    """A bill is never merged with an estimate, nor the charge for a web search with that for its tokens."""
    if not sample.call_ref:
        return None
    return key_of(
        provider_name(sample.provider_ref), sample.call_ref, sample.provenance == "billed", sample.cost_type or ""
    )
