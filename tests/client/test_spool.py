import asyncio
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime

import pytest

from factbus import AsyncClient, Backlogged, Client, ObservedText, SpoolError
from tests.support.facts import an_event, eventually

pytestmark = pytest.mark.one_database

# Four processes, three of them forked from a client in use, emit until they are killed. An id is printed once emitted.
PRODUCER = """
import os, signal, sys
from factbus import Client, ObservedText

facts = Client(sys.argv[1], sys.argv[2], spool=sys.argv[3])
print(facts.emit(ObservedText(surface="input", text="before the fork")), flush=True)
os.fork(), os.fork()
for _ in range(100):
    os.write(1, f"{facts.emit(ObservedText(surface='input', text='the same each time'))}\\n".encode())
os.kill(os.getpid(), signal.SIGKILL)
"""


async def test_events_wait_out_an_outage_and_keep_their_order_and_time(server, facts):
    await server.stop()
    ids = [facts.emit(ObservedText(surface="input", text="hello")) for _ in range(3)]
    emitted_by = datetime.now(UTC)
    assert await facts.flush(timeout=0.05) == Backlogged(waiting=3, refused=0)

    await server.restart()
    events = await eventually(lambda: server.owner.events("guardrail.observed"))
    assert [event["ID"] for event in events] == ids
    assert datetime.fromisoformat(events[-1]["Time"]) <= emitted_by


@pytest.mark.parametrize("server_is_up", [False, True])
async def test_what_killed_processes_emitted_arrives_exactly_once(server, tmp_path, server_is_up):
    reach = [server.url, server.owner_token, tmp_path / "shared.db"]
    if not server_is_up:
        await server.stop()
    killed = await asyncio.to_thread(subprocess.run, [sys.executable, "-c", PRODUCER, *reach], capture_output=True)
    emitted = killed.stdout.decode().split()
    assert (killed.returncode, len(emitted)) == (-signal.SIGKILL, 401), killed.stderr

    await server.restart()
    assert await AsyncClient(*reach[:2], spool=reach[2]).close(timeout=30) == Backlogged(waiting=0, refused=0)
    assert sorted(event["ID"] for event in await server.owner.events("guardrail.observed")) == sorted(emitted)


async def test_a_refused_event_is_set_aside_and_reported_and_blocks_nothing(server, facts, caplog):
    facts.emit(an_event(id="before"))
    facts.emit(an_event(id="bad", InputTokens="many"))
    await facts.emit(an_event(id="after"))
    assert await facts.close(timeout=30) == Backlogged(waiting=0, refused=1)

    assert [event["ID"] for event in await server.owner.events("cost.sampled")] == ["before", "after"]
    [refused] = facts.refused(clear=True)
    assert (refused.event["ID"], refused.error.field) == ("bad", "Payload.InputTokens")
    assert "InputTokens" in caplog.text
    assert facts.refused() == []


async def test_a_wrong_token_is_no_reason_to_set_events_aside(server, tmp_path, caplog):
    viewer = await server.caller("viewer")
    mistaken = AsyncClient(server.url, viewer.token, spool=tmp_path / "spool.db")
    mistaken.emit(an_event(id="kept"))
    await eventually(lambda: "ingest:write" in caplog.text)
    assert await mistaken.close(timeout=0) == Backlogged(waiting=1, refused=0)

    await AsyncClient(server.url, server.owner_token, spool=tmp_path / "spool.db").close(timeout=30)
    assert [event["ID"] for event in await server.owner.events("cost.sampled")] == ["kept"]


async def test_what_a_replaced_token_left_is_sent_by_its_agent_and_by_no_other(server, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    other_tenant = await server.tenant("other")

    async def token(owner, agent, user="dana"):
        return await owner.ok("POST", "/v1/tokens", {"name": "a", "role": "agent", "agent": agent, "user": user})

    old = await token(server.owner, "reviewer")
    await server.owner.ok("DELETE", f"/v1/tokens/{old['id']}")
    before = AsyncClient(server.url, old["token"])
    before.emit(an_event(id="stranded"))
    assert (await before.close(timeout=0)).waiting == 1

    for holder in (other_tenant, "reviewer"), (server.owner, "writer"), (server.owner, "reviewer", "lee"):
        await AsyncClient(server.url, (await token(*holder))["token"]).close(timeout=30)
        assert await holder[0].events("cost.sampled") == []
    await AsyncClient(server.url, (await token(server.owner, "reviewer"))["token"]).close(timeout=30)
    assert [event["ID"] for event in await server.owner.events("cost.sampled")] == ["stranded"]


# The signal arrives while the event is being written, with the spool locked.
STOPPED_PRODUCER = """
import signal, sys, threading
from factbus import Client, ObservedText
from factbus.client.wire import stamped

facts = Client(sys.argv[1], sys.argv[2], spool=sys.argv[3])

def stop(*_):
    facts.emit(ObservedText(surface="input", text="stopping"))
    sys.exit(facts.close(timeout=30).waiting)

def events():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
    yield stamped(ObservedText(surface="input", text="working"))[1]

signal.signal(signal.SIGTERM, stop)
facts._sender.spool.add(events())
signal.pause()
"""


async def test_a_signal_handler_may_emit_and_close_in_the_middle_of_an_emit(server, tmp_path):
    command = [sys.executable, "-c", STOPPED_PRODUCER, server.url, server.owner_token, tmp_path / "spool.db"]
    stopped = await asyncio.to_thread(subprocess.run, command, capture_output=True, timeout=60)
    assert (stopped.returncode, stopped.stderr) == (0, b"")
    assert len(await server.owner.events("guardrail.observed")) == 2


async def test_an_event_with_an_empty_id_is_given_one(server, facts):
    ids = [facts.emit(an_event() | {"ID": ""}) for _ in range(2)]
    await facts.flush(timeout=30)
    assert [event["ID"] for event in await server.owner.events("cost.sampled")] == ids


async def test_a_spool_is_private_to_its_user(facts, tmp_path):
    facts.emit(an_event())
    assert {path.stat().st_mode & 0o077 for path in tmp_path.glob("spool.db*")} == {0}


def test_a_file_that_is_something_else_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        shop.execute("CREATE TABLE orders (id)")
    (tmp_path / "notes.txt").write_text("Not a database. " * 20)
    for path in (tmp_path / "shop.db", tmp_path / "notes.txt"):
        before = path.read_bytes()
        with pytest.raises(SpoolError, match=path.name):
            Client("http://127.0.0.1:9", "token", spool=path)
        assert path.read_bytes() == before
