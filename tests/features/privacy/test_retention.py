"""Retention destroys only what is due, whatever the clock does."""

from datetime import timedelta

import pytest
import sqlalchemy as sa

from factbus.clock import AmbiguousUnitError, parse_duration
from factbus.features.privacy.ages import read_clocks
from factbus.features.privacy.tables import clock_readings
from factbus.ledger.tables import records
from tests.support.cli import run_cli
from tests.support.facts import an_event, eventually

YEAR = timedelta(days=365)

pytestmark = pytest.mark.settings(retain="90d")


async def readings(server):
    return set(await server.services.store.read(lambda tx: tx.scalars(sa.select(clock_readings.c.uptime))))


async def run_for(server, **duration):
    """Let time pass, then wait for a whole sweep: three more readings, as the first may predate the jump."""

    async def swept():
        server.clock.advance(minutes=10)
        return len(await readings(server) - before) >= 3

    server.clock.advance(**duration)
    before = await readings(server)
    await eventually(swept)


async def kept(server):
    return [event["ID"] for event in await server.owner.events("cost.sampled")]


async def restart_with_clock(server, shift, **changes):
    """Returns once the first sweep has read the clocks: moving them in mid-reading would look like a jump."""

    async def has_read():
        return len(await readings(server) - before) >= 2  # one at start-up, and the sweep's

    before = await readings(server)
    await server.stop()
    server.clock.shift += shift
    await server.restart(**changes)
    if server.settings.retain:
        await eventually(has_read)


def long_ago(id):
    return an_event(id=id, OccurredAt="2020-01-01T00:00:00Z")


@pytest.mark.parametrize("retain_then", ["90d", None])
async def test_what_arrived_while_the_clock_was_behind_is_kept_for_its_whole_term(server, retain_then):
    await restart_with_clock(server, -YEAR, retain=retain_then)
    await server.owner.publish(long_ago("young"), {"schema_version": "2.0.0", "event_id": "held"})
    await restart_with_clock(server, YEAR, retain="90d")
    await run_for(server, days=85)
    assert await kept(server) == ["young"]
    assert (await server.owner.ok("GET", "/v1/quarantine"))["items"]
    await run_for(server, days=6)
    assert await kept(server) == []


@pytest.mark.one_database
async def test_events_own_times_show_that_the_clock_was_behind_from_the_first_start(start_server, clock):
    sent_at = clock.now().isoformat()
    clock.shift -= YEAR
    server = await start_server()
    await server.owner.publish(an_event(id="young", OccurredAt=sent_at), long_ago("also"))
    await restart_with_clock(server, YEAR, retain="90d")
    await run_for(server, days=30)
    assert await kept(server) == ["young", "also"]


@pytest.mark.parametrize("began_behind", [False, True])
async def test_a_clock_that_is_behind_now_does_not_vouch_for_one_that_was_further_behind(
    start_server, clock, began_behind
):
    clock.shift -= 3 * YEAR * began_behind
    server = await start_server(retain="90d")
    await restart_with_clock(server, 3 * YEAR * began_behind)
    await server.owner.publish(long_ago("first"))
    await restart_with_clock(server, -2 * YEAR)
    await server.owner.publish(long_ago("second"))
    await restart_with_clock(server, YEAR)
    await run_for(server, days=2)
    assert await kept(server) == ["first", "second"]
    await run_for(server, days=89)
    assert await kept(server) == []


async def test_a_jump_under_a_running_server_never_counts(server, clock):
    await server.owner.publish(long_ago("young"))
    await run_for(server, hours=1)
    clock.shift += YEAR
    await run_for(server, days=30)
    await server.restart()
    await run_for(server, days=50)
    assert await kept(server) == ["young"]
    assert "jumped 36" in (await server.owner.events("finding.reported"))[0]["Payload"]["Title"]
    await run_for(server, days=11)
    assert await kept(server) == []


@pytest.mark.one_database
@pytest.mark.parametrize("retain_before", ["90d", None])
async def test_a_start_with_the_clock_ahead_destroys_nothing_and_holds_nothing_up(start_server, retain_before):
    server = await start_server(retain=retain_before)
    await server.owner.publish(long_ago("before"))
    await restart_with_clock(server, YEAR, retain="90d")
    await server.owner.publish(long_ago("meanwhile"))
    await server.restart()
    await run_for(server, hours=6)
    await restart_with_clock(server, -YEAR)
    await run_for(server, days=30)
    assert await kept(server) == ["before", "meanwhile"]
    await run_for(server, days=61)
    assert await kept(server) == []


async def test_a_server_that_starts_beside_another_makes_no_record_seem_older(start_server):
    server, hour, zero = await start_server(), timedelta(hours=1), timedelta()
    tenant = await server.services.ledger.tenant("default")

    async def read(own=zero, since=zero):
        return await server.services.store.write(lambda tx: read_clocks(tx, tenant, own=own, since=since, age=2 * hour))

    first = await read()
    await server.owner.publish(an_event())  # nearly an hour later, just before the second server starts
    second = await read()
    first = await read(first.uptime, hour)
    first = await read(first.uptime, 1.5 * hour)
    assert first.by_uptime == second.size - 1
    assert (await read(first.uptime, 0.5 * hour)).by_uptime == second.size


async def test_a_server_that_was_off_catches_up_after_a_day(server):
    await server.owner.publish(long_ago("old"), an_event(id="far", OccurredAt="2999-01-01T00:00:00Z"))
    await restart_with_clock(server, timedelta(days=100))
    await server.owner.publish(long_ago("new"))
    await run_for(server, hours=25)
    assert await kept(server) == ["new"]


@pytest.mark.one_database
async def test_a_first_retention_expires_an_old_log_at_once_though_a_row_is_missing(start_server, clock):
    server = await start_server()
    _, lost, _ = await server.owner.publish(long_ago("a"), long_ago("b"), long_ago("c"))
    clock.advance(days=100)
    await server.owner.publish(long_ago("new"))
    await server.owner.ok("GET", "/v1/m/finops/spend")
    await server.services.views.catch_up(await server.services.ledger.tenant("default"))
    await server.services.store.write(lambda tx: tx.execute(sa.delete(records).filter_by(seq=lost["seq"])))
    await server.restart(retain="90d")
    await run_for(server, minutes=1)
    assert await kept(server) == ["new"]


@pytest.mark.parametrize("text", ["1M", "3 M", "1y6M", "1.5M", "2mo", "6 months"])
def test_months_are_never_read_as_minutes(text):
    with pytest.raises(AmbiguousUnitError):
        parse_duration(text, field="age")


def test_units_that_can_mean_only_one_thing_are_read_in_either_case():
    read = [parse_duration(text, field="age").total_seconds() for text in ("5m", "1H30M", "2M30S", "1D", "500MS")]
    assert read == [300, 5400, 150, 86_400, 0.5]


@pytest.mark.parametrize(
    "command", ["serve --retain 1M", "events --since 3M", "tokens create ci --role viewer --expires-in 6M"]
)
def test_a_refused_unit_names_the_cure(command):
    ran = run_cli(*command.split())
    assert (ran.code, "30d" in ran.err) == (2, True), ran.err


@pytest.mark.parametrize(("encoding", "said"), [("utf-8-sig", "30d"), ("utf-16", "UTF-16"), ("cp1252", "Windows-1252")])
def test_a_config_file_is_utf_8_with_or_without_its_mark(tmp_path, encoding, said):
    (tmp_path / "server.toml").write_text('# Café\nretain = "1M"\n', encoding)
    ran = run_cli("serve", "--config", tmp_path / "server.toml")
    assert (ran.code, said in ran.err) == (2, True), ran.err
