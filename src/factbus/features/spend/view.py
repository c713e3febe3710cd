"""Folding cost samples into totals by hour, by day and by session, beside one narrow row for each call."""

from collections import defaultdict
from collections.abc import Iterable

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from factbus.events.payloads import CostSample
from factbus.events.record import Record
from factbus.features.spend.budget_totals import COST, Cost, drop_totals
from factbus.features.spend.budgets import count_against_budgets, report_crossing
from factbus.features.spend.charges import CHARGES, Charge
from factbus.features.spend.periods import DAY, HOUR
from factbus.features.spend.ranges import EARLIEST
from factbus.features.spend.tables import AMOUNTS, spend_calls, spend_totals
from factbus.ledger.change import Change
from factbus.ledger.cursors import read_cursor
from factbus.ledger.log import Ledger
from factbus.ledger.tenants import Tenant
from factbus.ledger.view_retention import (
    REDACTED,
    has_payload,
    mentions_of,
    split_expiry,
)
from factbus.store.columns import to_micros
from factbus.store.sums import add_on_conflict, capped, halves, wholes
from factbus.store.transaction import Transaction

Numbers = tuple[int, ...]  # in the order of AMOUNTS

_decode = msgspec.json.Decoder(CostSample).decode
_ADD = add_on_conflict(spend_totals, AMOUNTS)


class SpendView:
    name = "spend"
    types = frozenset({"cost.sampled", REDACTED})

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def apply(self, tx: Transaction, tenant: Tenant, records: list[Record]) -> None:
        samples, expired_through = split_expiry(records)
        has_notices = len(samples) < len(records)
        if samples and samples[0].seq <= read_cursor(tx, tenant, f"view/{self.name}"):
            samples = _not_yet_counted(tx, tenant, samples)
        if samples:
            self._add(tx, tenant, samples)
        CHARGES.expire(tx, tenant, expired_through)
        if has_notices:
            drop_totals(tx, tenant)

    def _add(self, tx: Transaction, tenant: Tenant, records: list[Record]) -> None:
        by_hour: defaultdict[tuple[str, Charge, int], list[tuple[int, int, Numbers]]] = defaultdict(list)
        for record in records:
            sample, header = _decode(record.payload or b""), record.header
            time = to_micros(sample.occurred_at)
            key = header.source.service, _charge(sample), time - time % HOUR
            by_hour[key].append((header.sequence, time, _numbers(sample)))

        # Hours and days leave the session out, or they would grow with the number of calls.
        coarse = {(source, charge): (source, replace(charge, session=None)) for source, charge, _ in by_hour}
        last_met: dict[tuple[str, Charge], int] = {}
        for (source, charge, _), samples in by_hour.items():
            for pair in ((source, charge), coarse[source, charge]):
                last_met[pair] = max(last_met.get(pair, 0), samples[-1][0])
        ids = CHARGES.number(tx, tenant, last_met)
        calls = []
        hours = []
        for (source, charge, hour), samples in by_hour.items():
            series = ids[source, charge]
            calls += [(tenant.id, hour, seq, time, series, *numbers) for seq, time, numbers in samples]
            hours.append((hour, series, ids[coarse[source, charge]], _sum([numbers for _, _, numbers in samples])))
        tx.insert_rows(spend_calls, sorted(calls))
        _add_totals(tx, tenant, hours)

        # Budgets are checked after the whole batch, or a sample would cross one just before its reversal.
        costs = (
            Cost(charge, time, numbers[COST])
            for (_, charge, _), samples in by_hour.items()
            for _, time, numbers in samples
        )
        for budget, period in count_against_budgets(tx, tenant, costs, arrived_at=records[-1].header.observed_at):
            report_crossing(self._ledger.begin(tx, tenant), budget, period)

    def reset(self, tx: Transaction, tenant: Tenant) -> None:
        """Keep the calls whose payloads are gone, and the totals of the days that have only such calls."""
        calls, totals = spend_calls.c, spend_totals.c
        own, is_live = calls.tenant_id == tenant.id, has_payload(tenant, calls.seq)
        days = sa.select(_day_of(calls.start)).where(own)
        settled = days.except_(days.where(is_live))
        tx.execute(sa.delete(spend_totals).filter_by(tenant_id=tenant.id).where(_day_of(totals.start).not_in(settled)))
        tx.execute(sa.delete(spend_calls).where(own, is_live))
        in_totals = sa.select(totals.series).filter_by(tenant_id=tenant.id)
        CHARGES.reset(tx, tenant, keeping=[sa.select(calls.series).where(own), in_totals])
        _total_kept_calls(tx, tenant)
        drop_totals(tx, tenant)


def erase_from_spend(change: Change, subject: str) -> None:
    CHARGES.erase(change.tx, change.tenant, mentions_of(subject, change.tenant))
    drop_totals(change.tx, change.tenant)


def _not_yet_counted(tx: Transaction, tenant: Tenant, repaired: list[Record]) -> list[Record]:
    """Leave out repaired records whose calls are still there, which a rebuild kept while they were damaged."""
    among = spend_calls.c.seq.between(repaired[0].seq, repaired[-1].seq)
    counted = set(tx.scalars(sa.select(spend_calls.c.seq).filter_by(tenant_id=tenant.id).where(among)))
    return [record for record in repaired if record.seq not in counted]


def _add_totals(tx: Transaction, tenant: Tenant, hours: Iterable[tuple[int, int, int, Numbers]]) -> None:
    """Each of `hours` is its start, a series, the same series without its session, and their numbers."""
    totals: defaultdict[tuple[str, int, int], list[Numbers]] = defaultdict(list)
    for hour, series, coarse_series, numbers in hours:
        day = hour - hour % DAY
        totals["hour", hour, coarse_series].append(numbers)
        totals["day", day, coarse_series].append(numbers)
        totals["session", day, series].append(numbers)
    tx.insert_rows(spend_totals, [(tenant.id, *key, *_sum(totals[key])) for key in sorted(totals)], on_conflict=_ADD)


def _total_kept_calls(tx: Transaction, tenant: Tenant) -> None:
    """Add up the calls of each day that has no totals."""
    calls = spend_calls.c
    totalled = sa.select(spend_totals.c.start).filter_by(tenant_id=tenant.id, grain="day")
    summed = (
        sa.select(calls.start, calls.series, *(half for name in AMOUNTS for half in halves(calls[name])))
        .where(calls.tenant_id == tenant.id, _day_of(calls.start).not_in(totalled))
        .group_by(calls.start, calls.series)
        .subquery()
    )
    about = (CHARGES.look_up(tenant, column, summed.c.series) for column in ("source", "names", "last_seq"))
    hours = []
    last_met: dict[tuple[str, Charge], int] = {}
    for source, names, last_seq, hour, series, *parts in tx.rows(sa.select(*about, summed)):
        coarse = source, replace(CHARGES.decode(names), session=None)
        last_met[coarse] = max(last_met.get(coarse, 0), last_seq)
        hours.append((hour, series, coarse, tuple(map(capped, wholes(parts)))))
    ids = CHARGES.number(tx, tenant, last_met)
    _add_totals(tx, tenant, ((hour, series, ids[coarse], numbers) for hour, series, coarse, numbers in hours))


def _day_of(time: sa.ColumnElement[int]) -> sa.ColumnElement[int]:
    return time - (time - EARLIEST) % DAY  # SQL's remainder is negative before 1970


def _charge(sample: CostSample) -> Charge:
    return Charge(
        sample.provenance or "estimated",
        sample.provider_ref,
        sample.model_ref,
        sample.agent_ref or None,
        sample.actor or None,
        sample.session_ref or None,
        tuple(sample.labels.items()) if sample.labels else (),  # canonical JSON has sorted them
    )


def _numbers(sample: CostSample) -> Numbers:
    """A reversal's numbers are already negative, and it takes its call back too."""
    call = -1 if sample.reverses else 1
    has_usage = not sample.unpriced or sample.input_tokens or sample.output_tokens
    return (
        call if has_usage else 0,
        sample.input_tokens,
        sample.output_tokens,
        sample.cache_read_tokens or 0,
        (sample.cache_creation_5m_tokens or 0) + (sample.cache_creation_1h_tokens or 0),
        sample.cost_micro_usd,
        call if has_usage and sample.unpriced else 0,
        0 if has_usage else call,
    )


def _sum(many: list[Numbers]) -> Numbers:
    return many[0] if len(many) == 1 else tuple(map(capped, map(sum, zip(*many, strict=True))))
