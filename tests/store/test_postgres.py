"""PostgreSQL as it is run in production: with a standby, behind a pooler, and with its own settings."""

import asyncio
import time
from contextlib import suppress

import psycopg
import pytest
import sqlalchemy as sa

from factbus.errors import InvalidError
from factbus.store import postgres as connections
from factbus.store import signals
from factbus.store.failures import StoreUnavailableError
from factbus.store.opening import open_store
from factbus.store.postgres_urls import parse_url
from factbus.store.tables import duties
from tests.support import pgbouncer
from tests.support.console import Visitor
from tests.support.edges import ACCEPTED, RETRY, until_it_accepts, write_through_every_edge
from tests.support.facts import an_event, eventually, unavailable
from tests.support.postgres import PostgresPair

pytestmark = pytest.mark.one_database("postgres")


def name_of(url):
    return url.rpartition("/")[2]


def setting(name):
    return lambda tx: tx.scalar(sa.select(sa.func.current_setting(name)))


async def until_replicated(pair):
    caught_up = "SELECT 1 FROM pg_stat_replication WHERE flush_lsn = pg_current_wal_lsn()"
    await eventually(lambda: pair.primary.execute(caught_up))


@pytest.fixture(params=["session", "transaction"])
def pooler(request, postgres):
    if not pgbouncer.find_pgbouncer():
        unavailable(pgbouncer.HOW_TO_GET)
    with pgbouncer.PgBouncer(postgres, request.param) as running:
        yield running


@pytest.fixture
def pair(postgres):
    with PostgresPair() as running:
        yield running


async def test_servers_ask_for_a_retry_during_a_switchover_and_then_follow_the_primary(pair, start_server, receiver):
    server = await start_server(database=pair.url(), grpc_listen="127.0.0.1:0")
    # As behind an address that moves late, or never.
    stranded = await start_server(database=pair.primary.url(), grpc_listen="127.0.0.1:0")
    hook = {"name": "hook", "endpoint": receiver.url, "event_types": ["finding.reported"]}
    await server.owner.ok("POST", "/v1/m/eventing/subscriptions", hook)
    async with Visitor(server.url) as visitor, Visitor(stranded.url) as other_visitor:
        assert await write_through_every_edge(server, visitor) == ACCEPTED
        await server.owner.publish(an_event("finding.reported", id="before"))

        await asyncio.to_thread(pair.demote)
        assert await write_through_every_edge(server, visitor) == RETRY
        assert (await visitor.get("/console/events")).status_code == 503

        await asyncio.to_thread(pair.promote)
        assert await write_through_every_edge(server, visitor) == ACCEPTED
        assert await write_through_every_edge(stranded, other_visitor) == RETRY
        assert (await stranded.owner.get("/v1/events")).status_code == 503  # a standby may lack a revocation

        await asyncio.to_thread(pair.switch_over)
        assert await write_through_every_edge(stranded, other_visitor) == ACCEPTED
        await server.owner.publish(an_event("finding.reported", id="after"))

    assert [event["ID"] for event in await server.owner.events("finding.reported")] == ["before", "after"]
    await eventually(lambda: any(b'"after"' in request.body for request in receiver.requests))


async def test_a_server_follows_a_switchover_between_hosts_that_each_have_a_pooler(pair, start_server):
    if not pgbouncer.find_pgbouncer():
        unavailable(pgbouncer.HOW_TO_GET)
    with pgbouncer.PgBouncer(pair.standby, "transaction") as a, pgbouncer.PgBouncer(pair.primary, "transaction") as b:
        hosts = f"127.0.0.1:{a.port},127.0.0.1:{b.port}"
        server = await start_server(database=f"postgresql://factbus@{hosts}/postgres?target_session_attrs=read-write")
        await server.owner.publish(an_event())
        await asyncio.to_thread(pair.switch_over)
        await until_it_accepts(server)
        assert len(await server.owner.events("cost.sampled")) == 2
        await server.stop()


async def test_connections_leave_an_old_primary_that_was_only_made_read_only(pair, start_server):
    server = await start_server(database=pair.url())
    producer = await server.caller("producer")
    await producer.publish(an_event())
    await until_replicated(pair)
    pair.primary.execute("ALTER SYSTEM SET default_transaction_read_only = on")
    pair.primary.execute("SELECT pg_reload_conf()")
    await asyncio.to_thread(pair.standby.promote)

    await server.owner.ok("DELETE", f"/v1/tokens/{producer.token_id}")
    assert (await producer.post("/v1/events", json=an_event())).status_code == 401
    await server.owner.publish(an_event())
    assert len(await server.owner.events("cost.sampled")) == 2


async def test_a_server_stops_when_a_failover_has_lost_what_it_accepted(pair, start_server):
    server = await start_server(database=pair.url())
    await server.owner.publish(an_event(id="kept"))
    await until_replicated(pair)
    await asyncio.to_thread(pair.standby.stop)
    await server.owner.publish(an_event(id="lost"))
    pair.primary.crash()
    await asyncio.to_thread(pair.standby.start)
    await asyncio.to_thread(pair.promote)

    refused = await server.owner.post("/v1/events", json=an_event(id="next"))
    assert refused.status_code == 503
    await eventually(lambda: server.services.ledger.has_gone_back)
    assert (await server.owner.get("/readyz")).status_code == 503
    await server.restart()
    assert [event["ID"] for event in await server.owner.events("cost.sampled")] == ["kept"]


async def test_a_primary_that_is_read_only_can_be_read_even_after_a_restart(postgres, database, start_server):
    def make_read_only(value):
        postgres.execute(f"ALTER DATABASE {name_of(database)} SET default_transaction_read_only = {value}")
        postgres.execute(
            f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name_of(database)}'"
        )

    server = await start_server(grpc_listen="127.0.0.1:0", retain="90d")
    await server.owner.publish(an_event(id="kept"))
    make_read_only("on")
    await server.restart()
    async with Visitor(server.url) as visitor:
        assert await write_through_every_edge(server, visitor) == RETRY
        assert [event["ID"] for event in await server.owner.events("cost.sampled")] == ["kept"]
        postgres.execute(f"ALTER DATABASE {name_of(database)} RESET ALL")
        await until_it_accepts(server)
        assert await write_through_every_edge(server, visitor) == ACCEPTED


async def test_two_servers_work_behind_pgbouncer(pooler, database, start_server, monkeypatch):
    monkeypatch.setattr(signals, "WAKE_ALL_SECONDS", 600)
    url = pooler.url(name_of(database))
    polling = await start_server(database=url)
    listening = await start_server(database=url, database_direct=database)
    # More than psycopg needs to prepare a statement, and at once, so that they get different connections.
    await asyncio.gather(*(server.owner.publish(an_event(Actor="ana")) for server in [polling, listening] * 10))
    for _ in range(8):
        await polling.owner.publish(an_event())

    for writer, waiter in [(polling, listening), (listening, polling)]:
        with waiter.services.store.signals.watch("news") as woken:
            await writer.services.store.write(lambda tx: tx.signal("news"))
            await eventually(woken.is_set)

    erased = await polling.owner.ok("POST", "/v1/privacy/erasures", {"subject": "ana"})
    assert (erased["records"], erased["vacuumed"]) == (20, True)
    assert await polling.services.store.write(setting("lock_timeout")) == "4s"
    with psycopg.connect(url) as neighbour:
        left = "SELECT current_setting('lock_timeout'), (SELECT count(*) FROM pg_prepared_statements)"
        assert neighbour.execute(left).fetchone() == ("0", 0)

    pooler.crash()
    assert (await polling.owner.post("/v1/events", json=an_event())).status_code == 503
    await asyncio.to_thread(pooler.start)
    await polling.owner.publish(an_event())


async def test_synchronous_commit_is_raised_but_never_lowered(postgres, database, tmp_path):
    used = {}
    for configured in ("off", "local", "remote_write", "on", "remote_apply"):
        postgres.execute(f"ALTER DATABASE {name_of(database)} SET synchronous_commit = {configured}")
        async with open_store(tmp_path, database=database) as store:
            used[configured] = await store.write(setting("synchronous_commit"))
    assert used == {"off": "on", "local": "on", "remote_write": "on", "on": "on", "remote_apply": "remote_apply"}


async def test_a_transaction_may_compute_for_long_but_one_that_falls_silent_is_ended(database, tmp_path, monkeypatch):
    monkeypatch.setattr(connections, "IDLE_SECONDS", 1)

    def compute(tx):
        time.sleep(1.5)
        return tx.scalar(sa.select(sa.func.count()).select_from(duties))

    async with open_store(tmp_path, database=database) as store:
        assert await asyncio.gather(store.read(compute), store.write(compute)) == [0, 0]
        monkeypatch.setattr(connections.PostgresConnection, "keep_alive", lambda _: None)  # as if it were paused
        with pytest.raises(StoreUnavailableError):
            await store.write(compute)


async def test_a_store_closes_although_the_driver_loses_its_cancellation(database, tmp_path, monkeypatch):
    monkeypatch.setattr(signals, "WAKE_ALL_SECONDS", 0.01)
    listening = asyncio.Event()

    async def listen(*_):
        listening.set()
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()

    monkeypatch.setattr(connections, "listen", listen)
    async with asyncio.timeout(20) as deadline, open_store(tmp_path, database=database):
        await listening.wait()
    assert not deadline.expired()


@pytest.mark.parametrize(
    ("url", "password", "parameters"),
    [
        ("postgres://a:1,[::1]:2/db", None, {"host": "a,::1", "port": "1,2"}),
        ("postgresql://a,b/db?target_session_attrs=primary", None, {"host": "a,b", "target_session_attrs": "primary"}),
        ("postgresql+psycopg://me:a/b+c=%40@db/x\n", "a/b+c=@", {"user": "me", "host": "db", "dbname": "x"}),
        ("postgresql:///db?host=/run/postgresql&password=p", "p", {"host": "/run/postgresql"}),
        ("postgresql://%2Frun%2Fpostgresql/db", None, {"host": "/run/postgresql"}),
        ("postgresql://db?options=-c+search_path=bus", None, {"options": "-c search_path=bus"}),
        ("postgresql://db/x?connect_timeout=30", None, {"connect_timeout": "30"}),
    ],
)
def test_a_url_means_what_it_does_to_libpq(url, password, parameters):
    parsed = parse_url(url)
    assert (parsed.password, {name: parsed.query[name] for name in parameters}) == (password, parameters)


@pytest.mark.parametrize(
    "url",
    ["db:5432", "postgresql://me:s3cret@x@db/x", "postgresql://me:s3cret/x", "postgresql://me:s3cret@db?ssl_mod=1"],
)
def test_a_wrong_url_is_refused_without_its_password(url):
    with pytest.raises(InvalidError, match="not a PostgreSQL URL") as refusal:
        parse_url(url)
    assert "s3cret" not in str(refusal.value)
