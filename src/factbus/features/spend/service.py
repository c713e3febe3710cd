"""What model calls cost, grouped as the caller asks."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from msgspec.structs import asdict, replace

from factbus.access.principal import Principal
from factbus.access.roles import ROLES
from factbus.access.tables import tokens
from factbus.access.visibility import hidden_sources
from factbus.api.queries import read_time
from factbus.api.views import BadCursorError
from factbus.errors import InvalidError, UnavailableError
from factbus.features.spend import api
from factbus.features.spend.api import Reporter, SpendGroup, SpendQuery, SpendReport, SpendTotals, UncountedUsage
from factbus.features.spend.charges import CHARGES, dimension
from factbus.features.spend.periods import CALENDAR_UNITS, period_name, read_zone
from factbus.features.spend.ranges import EARLIEST, LATEST, Share, shares, shares_by_period
from factbus.features.spend.tables import AMOUNTS
from factbus.ledger.cursors import read_cursor
from factbus.ledger.damage import damaged_ranges
from factbus.ledger.tenants import Tenant
from factbus.operations.handlers import serves
from factbus.server.services import Services
from factbus.store.columns import to_micros
from factbus.store.giving_way import giving_way
from factbus.store.paging import from_row
from factbus.store.transaction import Transaction

MAX_LABELS = 100
SESSIONS_PER_PAGE = 1000

_CURSOR = re.compile(r"([0-9]{1,15})-([0-9]{1,15})")
_PUBLISHING_ROLES = [role for role, permissions in ROLES.items() if "ingest:write" in permissions]


@serves(api.GET_SPEND)
async def get_spend(services: Services, principal: Principal, query: SpendQuery) -> SpendReport:
    """What model calls cost. Estimated and billed costs are never added together.

    Every page of groups is as of the same record as the first, so that none is repeated or missed.
    """
    skipped, as_of_seq = _position(query)
    tenant, zone = principal.tenant, read_zone(query.timezone)
    since, until = read_time(query.since, "since", zone), read_time(query.until, "until", zone)
    if since and until and until < since:
        raise InvalidError("until is before since.", field="until", hint="Swap them.")
    if as_of_seq and as_of_seq > (size := await services.ledger.size(tenant)):
        if query.cursor:
            raise BadCursorError
        raise InvalidError(
            f"The log has only {size} records, so this answer could still change.",
            field="as_of_seq",
            hint="Use the as_of_seq of an earlier answer.",
        )
    is_current = await services.views.catch_up(tenant, "spend")
    with suppress(UnavailableError):
        await services.authenticator.save_last_seen()

    def read(tx: Transaction) -> SpendReport:
        folded = read_cursor(tx, tenant, "view/spend")
        # Totals are quicker to read than single calls, and say the same until the log moves on.
        earlier = as_of_seq if as_of_seq is not None and as_of_seq < folded else None
        through = folded if earlier is None else earlier
        in_range = _shares(tx, tenant, replace(query, as_of_seq=earlier), zone, since, until)
        totals, groups, labels = _add_up(query, zone, _wanted(tx, principal, query, in_range))
        end = skipped + (query.limit or (SESSIONS_PER_PAGE if "session" in query.group_by else len(groups)))
        # Telemetry gives only estimates, and holds nothing from after it arrived.
        sources = services.uncounted_usage if query.provenance == "estimated" else ()
        reasons = [reason for read_reasons in sources for reason in read_reasons(tx, tenant)]
        return SpendReport(
            totals=totals,
            groups=groups[skipped:end],
            provenance=query.provenance,
            as_of_seq=through,
            tokens=_reporters(tx, tenant),
            stale=not is_current,
            timezone=zone.key,
            uncounted=[UncountedUsage(**asdict(it)) for it in reasons if not since or it.last_seen >= since],
            damaged=damaged_ranges(tx, tenant),
            labels=sorted(labels)[:MAX_LABELS],
            cursor=f"{end}-{through}" if end < len(groups) else None,
            has_more=end < len(groups),
        )

    return await services.store.read(read)


def hidden_cost_sources(tx: Transaction, principal: Principal) -> set[str]:
    return hidden_sources(tx, principal, api.READ, "cost.sampled", CHARGES.sources(principal.tenant))


def _position(query: SpendQuery) -> tuple[int, int | None]:
    """How many groups came before this page, and the record as of which they were counted."""
    if not query.cursor:
        return 0, query.as_of_seq
    if found := _CURSOR.fullmatch(query.cursor):
        return int(found[1]), int(found[2])
    raise BadCursorError


def _scope(query: SpendQuery) -> list[tuple[str, str]]:
    if not all("=" in each for each in query.scope):
        raise InvalidError("scope is not NAME=VALUE.", field="scope", hint="Write, say, agent=triage.")
    return [each.partition("=")[::2] for each in query.scope]


def _wanted(tx: Transaction, principal: Principal, query: SpendQuery, in_range: Iterable[Share]) -> Iterator[Share]:
    """The shares that the caller asked for and may see."""
    hidden = hidden_cost_sources(tx, principal)
    scope = [(dimension(name, field="scope"), value) for name, value in _scope(query)]
    for share in in_range:
        in_scope = all((read(share.charge) or "") == value for read, value in scope)
        if in_scope and share.charge.provenance == query.provenance and share.source not in hidden:
            yield share


def _add_up(
    query: SpendQuery, zone: ZoneInfo, wanted: Iterable[Share]
) -> tuple[SpendTotals, list[SpendGroup], set[str]]:
    """The totals, the groups in order, and the names of the labels that were met."""
    names = list(dict.fromkeys(query.group_by))
    readers = [_reader(name, zone) for name in names]
    labels: set[str] = set()
    parts: defaultdict[tuple[str | None, ...], list[Sequence[int]]] = defaultdict(list)
    for share in wanted:
        parts[tuple(read(share) for read in readers)].append(share.numbers)
        labels.update(name for name, _ in share.charge.labels)
    sums = {key: _sum(many) for key, many in giving_way(parts.items())}
    # A correction that moved a call elsewhere leaves a group of zeros behind.
    groups = [
        SpendGroup(**dict(zip(AMOUNTS, total, strict=True)), key=dict(zip(names, key, strict=True)))
        for key, total in giving_way(sums.items())
        if names and any(total)
    ]
    groups.sort(
        key=lambda group: ([*map(group.key.get, CALENDAR_UNITS)], -group.cost_micro_usd, -group.calls, str(group.key))
    )
    return SpendTotals(*_sum([[0] * len(AMOUNTS), *sums.values()])), groups, labels


def _reader(name: str, zone: ZoneInfo) -> Callable[[Share], str | None]:
    if name in CALENDAR_UNITS:
        return lambda share: period_name(name, share.period, zone)
    read = dimension(name, field="group_by", also=CALENDAR_UNITS)
    return lambda share: read(share.charge)


def _shares(
    tx: Transaction, tenant: Tenant, query: SpendQuery, zone: ZoneInfo, since: datetime | None, until: datetime | None
) -> Iterable[Share]:
    start, end = to_micros(since) if since else EARLIEST, to_micros(until) if until else LATEST
    by_session = "session" in (*query.group_by, *dict(_scope(query)))
    units = [unit for unit in CALENDAR_UNITS if unit in query.group_by]
    if not units:
        return shares(tx, tenant, start, end, by_session=by_session, as_of_seq=query.as_of_seq)
    unit = units[0] if len(units) == 1 else "day"  # a week can lie in two months
    return shares_by_period(tx, tenant, start, end, unit, zone, by_session=by_session, as_of_seq=query.as_of_seq)


def _sum(many: Sequence[Sequence[int]]) -> list[int]:
    return [sum(column) for column in zip(*many, strict=True)]


def _reporters(tx: Transaction, tenant: Tenant) -> list[Reporter]:
    """The quietest first."""
    query = sa.select(tokens).filter_by(tenant_id=tenant.id, revoked_at=None, is_sign_in=None)
    query = query.where(tokens.c.role.in_(_PUBLISHING_ROLES)).order_by(tokens.c.last_seen_at.nulls_first(), tokens.c.id)
    return [from_row(Reporter, row) for row in tx.rows(query)]
