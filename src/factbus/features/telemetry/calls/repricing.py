"""Applying today's price list to a past period: each sample whose cost changes is reversed and recorded again."""

from collections.abc import Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from factbus.access.principal import Principal
from factbus.connectors.pricing import priced
from factbus.errors import InvalidError
from factbus.events.payloads import CostSample
from factbus.events.payloads.fields import Time
from factbus.features.prices.api import REPRICE, RepricePeriod, RepriceResult
from factbus.features.prices.rules import PriceList
from factbus.features.prices.service import PriceCache
from factbus.features.telemetry.calls.reports import key_of
from factbus.features.telemetry.calls.samples import COST, CostCorrections, CostEntry, read_entries, undoes_spend
from factbus.features.telemetry.calls.tables import find_reversed
from factbus.ledger.archived.gaps import scan_to_gap
from factbus.ledger.change import Change
from factbus.ledger.queries import Selection
from factbus.operations.handlers import serves
from factbus.server.services import Services
from factbus.store.transaction import Transaction

# A long period must not hold the tenant's head for long. If it fails halfway, running it again does the rest.
SAMPLES_PER_COMMIT = 250


class _PriceChange(Struct):
    entry: CostEntry
    repriced: CostSample


@serves(REPRICE)
async def reprice(services: Services, principal: Principal, period: RepricePeriod) -> RepriceResult:
    """Apply the price list to past calls, through reversals. It also needs `ingest:admin`."""
    principal.require("ingest:admin", COST)
    if period.until and period.until <= period.since:
        raise InvalidError("until is not after since.", field="until", hint="Leave it out to reprice up to now.")
    tenant, result = principal.tenant, RepriceResult()
    prices, last = await services[PriceCache].get(tenant), await services.ledger.size(tenant)
    if not period.dry_run:
        bounds = {name: time.isoformat() for name in ("since", "until") if (time := getattr(period, name))}
        await services.ledger.change(
            tenant, lambda change: change.record_admin("prices.applied", tenant.name, **bounds), by=principal.id
        )
    reached = 0
    while reached < last:
        find = partial(_find_changes, principal, prices, period, reached + 1, last)
        changes, unreadable, reached = await services.store.read(find)
        if changes and not period.dry_run:
            changes = await services.ledger.change(tenant, partial(_record_changes, changes), by=principal.id)
        result.repriced += len(changes)
        result.before_micro_usd += sum(it.entry.sample.cost_micro_usd for it in changes)
        result.after_micro_usd += sum(it.repriced.cost_micro_usd for it in changes)
        result.unreadable += unreadable
    return result


def _find_changes(
    principal: Principal, prices: PriceList, period: RepricePeriod, first: int, last: int, tx: Transaction
) -> tuple[list[_PriceChange], int, int]:
    """One page's changes, how many of its samples in the period cannot be read, and the position that it reached."""

    def is_within(time: Time) -> bool:
        return period.since <= time and (period.until is None or time < period.until)

    # Spend goes by the payload's time, which the envelope's may differ from, so the query cannot select by time.
    records, reached = scan_to_gap(
        tx, principal.tenant, first, last, limit=SAMPLES_PER_COMMIT, selection=Selection(types=(COST,))
    )
    changes, unreadable = [], 0
    for record in records:
        if not principal.may("ingest:admin", COST, record.source):
            continue
        if (entry := CostEntry.sealed(record)) is None:
            unreadable += is_within(record.header.event_time)
        elif is_within(entry.sample.occurred_at) and not undoes_spend(entry.sample):
            old, new = entry.sample, prices.apply(_with_price_source(entry))
            if (old.cost_micro_usd, bool(old.unpriced)) != (new.cost_micro_usd, bool(new.unpriced)):
                changes.append(_PriceChange(entry, new))
    gone = find_reversed(tx, principal.tenant, [it.entry.id for it in changes])
    return [it for it in changes if it.entry.id not in gone], unreadable, reached


def _record_changes(changes: Sequence[_PriceChange], change: Change) -> list[_PriceChange]:
    """Record those whose samples have not been reversed or erased since they were read."""
    ids = [it.entry.id for it in changes]
    standing = read_entries(change.tx, change.tenant, ids).keys() - find_reversed(change.tx, change.tenant, ids).keys()
    corrections, made = CostCorrections(change.tx, change.tenant), [it for it in changes if it.entry.id in standing]
    for it in made:
        id = corrections.record(it.repriced, like=it.entry, key=key_of("repriced", it.entry.id), by=change.token_id)
        corrections.reverse(it.entry, by=change.token_id, replaced_by=id)
    if made:
        change.append(corrections.finish())
    return made


def _with_price_source(entry: CostEntry) -> CostSample:
    """Release 1 stored no price source. Its telemetry had the list price if there was one, and its SDK by default."""
    sample = entry.sample
    if sample.price_source or sample.unpriced or not entry.context.execution_id:
        return sample
    listed = priced(sample)
    was_listed = not listed.unpriced and (entry.source == "otel" or listed.cost_micro_usd == sample.cost_micro_usd)
    return replace(sample, price_source="list") if was_listed else sample
