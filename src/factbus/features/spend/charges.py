"""What spend is charged to, and the ways of grouping it."""

from collections.abc import Callable
from operator import attrgetter
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from factbus.errors import InvalidError
from factbus.events.mentions import Mentions
from factbus.features.spend.api import Provenance
from factbus.ledger.view_retention import (
    EXPIRED,
    expire_addresses,
    without_mentions,
)
from factbus.ledger.view_series import Series

DIMENSIONS = ("model", "provider", "agent", "actor", "session")


class Charge(Struct, frozen=True, omit_defaults=True, cache_hash=True, gc=False):
    provenance: Provenance
    provider: str
    model: str
    agent: str | None = None
    actor: str | None = None
    session: str | None = None
    labels: tuple[tuple[str, str], ...] = ()

    def without(self, person: Mentions) -> Self:
        names = {name: person.removed_from(text) for name in DIMENSIONS if (text := getattr(self, name))}
        return replace(self, **names, labels=without_mentions(self.labels, person))

    def expired(self) -> Self:
        labels = expire_addresses(self.labels)
        return replace(self, actor=self.actor and EXPIRED, session=self.session and EXPIRED, labels=labels)


CHARGES = Series("spend", Charge)


def dimension(name: str, *, field: str, also: tuple[str, ...] = ()) -> Callable[[Charge], str | None]:
    """How to read `model`, `label:team` and the like from a charge."""
    if name in DIMENSIONS:
        return attrgetter(name)
    if name.startswith("label:") and (label := name.removeprefix("label:")):
        return lambda charge: dict(charge.labels).get(label)
    raise InvalidError(
        f"{field} names something that spend is not divided by.",
        field=field,
        hint=f"Choose from {', '.join((*DIMENSIONS, *also))} and label:NAME.",
    )
