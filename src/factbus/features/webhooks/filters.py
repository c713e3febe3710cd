"""Which records a subscription captures. An event is matched by the filter in force when it was committed."""

from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches

from msgspec import Struct
from msgspec.structs import replace

from factbus.errors import InvalidError
from factbus.events.catalog import AUDIT_PERMISSION, CATALOG, CUSTOM_PREFIX, read_permission
from factbus.ledger.queries import Selection

AUDIT_TYPE = "audit.recorded"

_ANY_CUSTOM = CUSTOM_PREFIX + "*"
_STORED_TYPES = (*(name for name in CATALOG if name != AUDIT_TYPE), _ANY_CUSTOM)


class SubscriptionFilter(Struct, frozen=True):
    """In force from `from_seq` on. `permissions` are the subscription's, which bound what a wildcard means."""

    from_seq: int
    event_types: tuple[str, ...]
    sources: tuple[str, ...]
    permissions: frozenset[str]

    def copies(self, type: str, source: str) -> tuple[int, ...]:
        """What such a record yields: 0 stands for the event itself, and 1 for its `audit.recorded`."""
        if self.sources and source not in self.sources:
            return ()
        return (0,) * self._wants(type) + (1,) * self._wants(AUDIT_TYPE)

    def only(self, type: str) -> "SubscriptionFilter":
        """This filter, narrowed to deliveries of one type."""
        return replace(self, event_types=(type,) if self._wants(type) and not type.endswith("*") else ())

    def left_out(self) -> list[str]:
        """The types that are asked for and will not arrive, because the role lacks a permission."""
        asked = {name for name in self.event_types if not name.endswith("*")} | set(filter(self._covers, _STORED_TYPES))
        return sorted(name for name in asked if read_permission(name) not in self.permissions)

    def selections(self) -> list[Selection]:
        """The same filter for the database to apply: one selection for each kind of copy."""
        types = [name for name in _STORED_TYPES if self._covers(name) and read_permission(name) in self.permissions]
        for name in self.event_types:
            if name != AUDIT_TYPE and (not name.endswith("*") or self._is_readable_custom(name)):
                types.append(name)
        events = [Selection(types=tuple(types), sources=self.sources)] if types else []
        return [*events, Selection(sources=self.sources)] if AUDIT_TYPE in self.event_types else events

    def _wants(self, type: str) -> bool:
        if type in self.event_types:
            return True
        return type != AUDIT_TYPE and self._covers(type) and read_permission(type) in self.permissions

    def _covers(self, type: str) -> bool:
        return any(name.endswith("*") and type.startswith(name[:-1]) for name in self.event_types)

    def _is_readable_custom(self, pattern: str) -> bool:
        return pattern.startswith(CUSTOM_PREFIX) and AUDIT_PERMISSION in self.permissions


def filter_ranges(
    filters: Sequence[SubscriptionFilter], first: int, last: int
) -> Iterator[tuple[SubscriptionFilter, int, int]]:
    """That part of the log, cut where the filter changed: each filter with the first and last record that it covers."""
    ends = [following.from_seq - 1 for following in filters[1:]] + [last]
    for filter, end in zip(filters, ends, strict=True):
        if (start := max(first, filter.from_seq)) <= min(end, last):
            yield filter, start, min(end, last)


def check_event_types(names: Collection[str]) -> None:
    for name in names:
        stem = name.removesuffix("*")
        if name.endswith(".*") or name == "*":
            known = any(type.startswith(stem) for type in _STORED_TYPES)
        else:
            known = name in CATALOG
        custom = name.startswith(CUSTOM_PREFIX) and "*" not in name.removesuffix(".*")
        if not (known or custom):
            guesses = "".join(f"Did you mean {guess}? " for guess in get_close_matches(name, CATALOG, n=1))
            raise InvalidError(
                f"There is no event type {name!r}.",
                field="event_types",
                hint=f"{guesses}`factbus subscriptions types` lists them; `work.*` and `*` are wildcards.",
            )
