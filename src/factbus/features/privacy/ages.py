"""How old records are, when the wall clock may be wrong now or may have been wrong when they arrived.

A record is old enough if it passes either of two tests, and then so is every record before it:

1. Servers have been running for that long since it arrived. This uptime comes from a clock that cannot be set.
2. It arrived that long ago by the wall clock, which also counts the time that servers were off. Here:
   - time that passed while no server ran counts only after `PROBATION` of uptime, as the clock may be ahead;
   - a record does not count if an earlier time stamp or event time in the log shows that the clock was behind;
   - a record does not count if the clock has since jumped forwards under a running server;
   - a record dated in the future is passed over, unless the clock may be behind now: it has been set back, or no
     earlier record has a past date.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import msgspec
import sqlalchemy as sa

from factbus.features.privacy.tables import clock_readings
from factbus.ledger.rows import stored_headers, stored_rows
from factbus.ledger.tenants import Tenant
from factbus.ledger.tree import read_head
from factbus.store.columns import from_micros
from factbus.store.transaction import Transaction

PROBATION = timedelta(days=1)

_MICROSECOND = timedelta(microseconds=1)
_OUT_OF_ORDER = timedelta(seconds=10)  # a transaction may read the time before it gets the head's lock
_PRODUCERS_ERROR = timedelta(days=1)  # such as a local time sent as UTC
_BATCH_SIZE = 1000
_NO_TIME = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class ExpiryLimits:
    """What one reading of the clocks says is old enough."""

    now: datetime
    size: int
    uptime: timedelta
    unexplained: timedelta  # how much further the wall clock has moved than uptime, since the last reading
    was_set_back: bool  # since a reading that is still kept
    by_uptime: int  # the last record that passes the first test
    cutoff: datetime  # for the second test
    cutoff_outside_log: datetime | None  # for what has a time but no position: it must pass both tests


def read_clocks(tx: Transaction, tenant: Tenant, *, own: timedelta, since: timedelta, age: timedelta) -> ExpiryLimits:
    """Store a reading, and drop those that are too old to matter.

    `own` is the uptime at this server's last reading, which was `since` ago. Both are zero when it has just started.
    """
    size, reading = read_head(tx, tenant, lock=True).size, clock_readings.c
    ours = reading.tenant_id == tenant.id
    last = tx.row(sa.select(clock_readings).where(ours).order_by(reading.uptime.desc()).limit(1))
    if last is None:  # The newest record is all that is known of when a server last ran.
        first = {"uptime": 0, "wall_time": _arrival(tx, tenant, size) or tx.now, "size": size}
        [last] = tx.rows(sa.insert(clock_readings).values(tenant_id=tenant.id, **first).returning(clock_readings))
    uptime = max(last.uptime + 1, (own + since) // _MICROSECOND)
    unexplained = tx.now - last.wall_time - (uptime - last.uptime) * _MICROSECOND
    if gained := uptime - last.uptime - 1:
        # A server that started since could not know the uptime, and put too little. Its records would expire young.
        by_others = reading.uptime > own // _MICROSECOND
        tx.execute(sa.update(clock_readings).where(ours, by_others).values(uptime=reading.uptime + gained))
    tx.execute(sa.insert(clock_readings).values(tenant_id=tenant.id, uptime=uptime, wall_time=tx.now, size=size))

    def newest_older_than(span: timedelta) -> int | None:
        old = reading.uptime <= uptime - span // _MICROSECOND
        found: int | None = tx.scalar(sa.select(sa.func.max(reading.uptime)).where(ours, old))
        return found

    # Each reading on probation, moved on by the uptime since, is a guess at the time. The earliest is the safe one.
    offset = sa.type_coerce(reading.wall_time, sa.BigInteger) - reading.uptime
    on_probation = reading.uptime >= (newest_older_than(min(PROBATION, age)) or 0)
    cutoff = from_micros(tx.scalar(sa.select(sa.func.min(offset)).where(ours, on_probation)) + uptime) - age
    was_set_back = from_micros(tx.scalar(sa.select(sa.func.max(offset)).where(ours)) + uptime) > tx.now + _OUT_OF_ORDER
    by_uptime, outside_log = 0, None
    if (oldest := newest_older_than(age)) is not None:
        tx.execute(sa.delete(clock_readings).where(ours, reading.uptime < oldest))
        by_uptime = tx.scalar(sa.select(reading.size).where(ours, reading.uptime == oldest))
        earliest = tx.scalar(sa.select(sa.func.min(reading.wall_time)).where(ours, reading.uptime > oldest))
        outside_log = min(cutoff, earliest)
    return ExpiryLimits(tx.now, size, uptime * _MICROSECOND, unexplained, was_set_back, by_uptime, cutoff, outside_log)


class ArrivalScan:
    """The second test, applied to a log in order. `old_enough` is the last record that has passed it."""

    def __init__(self, tenant: Tenant, *, after: int) -> None:
        self.old_enough = 0
        self._tenant = tenant
        self._after = after
        self._position = max(after - 1, 0)  # The record at `after` is read again, for its times alone.
        self._latest = _NO_TIME  # the latest time that the log shows to have been reached

    def advance(self, tx: Transaction, limits: ExpiryLimits) -> bool:
        """Look at the next records, and say whether to go on."""
        last = min(self._position + _BATCH_SIZE, size := read_head(tx, self._tenant).size)
        for seq, header, *_, micros in stored_rows(tx, self._tenant, range(self._position + 1, last + 1)):
            arrival = _observed_at(header)
            if arrival and arrival <= limits.now:  # Times that are still to come are wrong, and prove nothing.
                if arrival >= limits.cutoff:
                    return False
                self._latest = max(self._latest, arrival)
                if micros is not None and (event_time := from_micros(micros)) <= limits.now + _PRODUCERS_ERROR:
                    self._latest = max(self._latest, event_time - _PRODUCERS_ERROR)
                if seq > self._after and arrival >= self._latest - _OUT_OF_ORDER:
                    self.old_enough = seq
            elif arrival and (limits.was_set_back or (self._latest == _NO_TIME and seq > limits.by_uptime)):
                return False  # Its date may be the right one, and the next date too early.
            self._position = seq
        self._position = max(self._position, last)
        return last < size


def is_old_enough(tx: Transaction, tenant: Tenant, seq: int, limits: ExpiryLimits) -> bool:
    """For a record that has passed a test before, so that only the age that is asked for can have changed."""
    return seq <= limits.by_uptime or (_arrival(tx, tenant, seq) or limits.now) < limits.cutoff


class _Stamped(msgspec.Struct):
    observed_at: datetime


def _arrival(tx: Transaction, tenant: Tenant, seq: int) -> datetime | None:
    return _observed_at(stored_headers(tx, tenant, [seq]).get(seq, b""))


def _observed_at(header: bytes) -> datetime | None:
    """None if the header is damaged."""
    try:
        return msgspec.json.decode(header, type=_Stamped).observed_at.astimezone(UTC)
    except ValueError:
        return None
