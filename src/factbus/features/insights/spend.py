"""What model calls cost, grouped as the caller asks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from msgspec import Struct

from factbus.access.authenticator import Authenticator
from factbus.access.principal import Principal
from factbus.access.roles import ROLES
from factbus.access.tables import tokens
from factbus.errors import InvalidError, UnavailableError
from factbus.features.insights.charges import CHARGES, Provenance, dimension
from factbus.features.insights.periods import CALENDAR_UNITS, period_name, read_zone
from factbus.features.insights.spend_ranges import EARLIEST, LATEST, Share, shares, shares_by_period
from factbus.features.insights.tables import AMOUNTS
from factbus.features.insights.visibility import hidden_sources
from factbus.ledger.cursors import read_cursor
from factbus.ledger.damage import damaged_ranges
from factbus.ledger.log import Ledger
from factbus.ledger.tenants import Tenant
from factbus.ledger.views import Views
from factbus.store.columns import to_micros
from factbus.store.paging import from_row
from factbus.store.transaction import Transaction

PERMISSION = "finops:spend:read"
_PUBLISHING_ROLES = [role for role, permissions in ROLES.items() if "ingest:write" in permissions]


class SpendQuery(Struct, frozen=True, kw_only=True):
    """`until` is exclusive. `as_of_seq` leaves out whatever was recorded after that position in the log."""

    group_by: tuple[str, ...] = ()
    since: datetime | None = None
    until: datetime | None = None
    provenance: Provenance = "estimated"
    as_of_seq: int | None = None
    timezone: str = "UTC"


class SpendTotals(Struct):
    """Unpriced calls are among `calls` but add no cost. Calls that never reported their usage are counted apart."""

    calls: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost_micro_usd: int
    unpriced_calls: int
    calls_without_usage: int


class SpendGroup(SpendTotals):
    key: dict[str, str | None]


class Reporter(Struct):
    """A token that may publish. One that has gone quiet is spend that nobody sees."""

    id: str
    name: str
    role: str
    user: str | None
    agent: str | None
    last_seen_at: datetime | None


class UncountedUsage(Struct):
    """Telemetry that was refused or not read, and may have held spend. `count` is of all time, not of the range."""

    reason: str
    description: str
    count: int
    last_seen: datetime


class SpendReport(Struct):
    """Asking again with this `as_of_seq` gives the same numbers, whatever has arrived since."""

    totals: SpendTotals
    groups: list[SpendGroup]
    provenance: Provenance
    as_of_seq: int
    tokens: list[Reporter]
    stale: bool
    timezone: str
    uncounted: list[UncountedUsage]
    damaged: list[tuple[int, int]]


class Spend:
    def __init__(
        self,
        ledger: Ledger,
        views: Views,
        authenticator: Authenticator,
        uncounted: Callable[[Transaction, Tenant], Iterable[UncountedUsage]],
    ) -> None:
        self._uncounted = uncounted
        self._ledger = ledger
        self._views = views
        self._authenticator = authenticator

    async def report(self, principal: Principal, query: SpendQuery) -> SpendReport:
        principal.require_role(PERMISSION)
        tenant, zone = principal.tenant, read_zone(query.timezone)
        if query.since and query.until and query.until < query.since:
            raise InvalidError("until is before since.", field="until", hint="Swap them.")
        if query.as_of_seq and query.as_of_seq > (size := await self._ledger.size(tenant)):
            raise InvalidError(
                f"The log has only {size} records, so this answer could still change.",
                field="as_of_seq",
                hint="Use the as_of_seq of an earlier answer.",
            )
        is_current = await self._views.catch_up(tenant, "spend")
        with suppress(UnavailableError):
            await self._authenticator.save_last_seen()

        def read(tx: Transaction) -> SpendReport:
            totals, groups = _add_up(tx, principal, query, zone)
            folded = read_cursor(tx, tenant, "view/spend")
            as_of_seq = folded if query.as_of_seq is None else min(query.as_of_seq, folded)
            # Telemetry gives only estimates, and holds nothing from after it arrived.
            reasons = self._uncounted(tx, tenant) if query.provenance == "estimated" else ()
            return SpendReport(
                totals=totals,
                groups=groups,
                provenance=query.provenance,
                as_of_seq=as_of_seq,
                tokens=_reporters(tx, tenant),
                stale=not is_current,
                timezone=zone.key,
                uncounted=[it for it in reasons if not query.since or it.last_seen >= query.since],
                damaged=damaged_ranges(tx, tenant),
            )

        return await self._ledger.store.read(read)


def _add_up(
    tx: Transaction, principal: Principal, query: SpendQuery, zone: ZoneInfo
) -> tuple[SpendTotals, list[SpendGroup]]:
    names = list(dict.fromkeys(query.group_by))
    readers = [_reader(name, zone) for name in names]
    hidden = hidden_sources(tx, principal, PERMISSION, "cost.sampled", CHARGES.sources(principal.tenant))
    parts: defaultdict[tuple[str | None, ...], list[Sequence[int]]] = defaultdict(list)
    for share in _shares(tx, principal.tenant, query, zone):
        if share.charge.provenance == query.provenance and share.source not in hidden:
            parts[tuple(read(share) for read in readers)].append(share.numbers)
    sums = {key: _sum(many) for key, many in parts.items()}
    # A correction that moved a call elsewhere leaves a group of zeros behind.
    groups = [
        SpendGroup(**dict(zip(AMOUNTS, total, strict=True)), key=dict(zip(names, key, strict=True)))
        for key, total in sums.items()
        if names and any(total)
    ]
    groups.sort(
        key=lambda group: ([*map(group.key.get, CALENDAR_UNITS)], -group.cost_micro_usd, -group.calls, str(group.key))
    )
    return SpendTotals(*_sum([[0] * len(AMOUNTS), *sums.values()])), groups


def _reader(name: str, zone: ZoneInfo) -> Callable[[Share], str | None]:
    if name in CALENDAR_UNITS:
        return lambda share: period_name(name, share.period, zone)
    read = dimension(name, field="group_by", also=CALENDAR_UNITS)
    return lambda share: read(share.charge)


def _shares(tx: Transaction, tenant: Tenant, query: SpendQuery, zone: ZoneInfo) -> Iterable[Share]:
    since = to_micros(query.since) if query.since else EARLIEST
    until = to_micros(query.until) if query.until else LATEST
    by_session, units = "session" in query.group_by, [unit for unit in CALENDAR_UNITS if unit in query.group_by]
    if not units:
        return shares(tx, tenant, since, until, by_session=by_session, as_of_seq=query.as_of_seq)
    unit = units[0] if len(units) == 1 else "day"  # a week can lie in two months
    return shares_by_period(tx, tenant, since, until, unit, zone, by_session=by_session, as_of_seq=query.as_of_seq)


def _sum(many: Sequence[Sequence[int]]) -> list[int]:
    return [sum(column) for column in zip(*many, strict=True)]


def _reporters(tx: Transaction, tenant: Tenant) -> list[Reporter]:
    """The quietest first."""
    query = sa.select(tokens).filter_by(tenant_id=tenant.id, revoked_at=None)
    query = query.where(tokens.c.role.in_(_PUBLISHING_ROLES)).order_by(tokens.c.last_seen_at.nulls_first(), tokens.c.id)
    return [from_row(Reporter, row) for row in tx.rows(query)]
