"""What one tenant holds or wastes is not taken from another."""

import asyncio
import threading
from contextlib import AsyncExitStack

import pytest

from factbus.features.events import following, reading
from factbus.intake import schema_process
from factbus.intake.body_limiter import BodyLimiter
from factbus.server import open_requests
from factbus.server.http import unsent
from factbus.server.threads import FairExecutor
from factbus.store.sharing import working_for
from tests.support.facts import TIME, an_event, eventually

STREAM = "/v1/events/stream"


@pytest.fixture
async def stall(server):
    """Sends the start of a request, and then neither sends nor reads."""
    async with AsyncExitStack() as stack:

        async def start(caller, line, *headers, body=b""):
            reader, writer = await asyncio.open_connection(*server.url.partition("://")[2].split(":"))
            stack.callback(lambda: writer.transport.abort())  # and keeps the writer, which closes when collected
            head = [f"{line} HTTP/1.1", "Host: factbus", f"Authorization: Bearer {caller.token}", *headers]
            writer.write("\r\n".join([*head, "", ""]).encode() + body)
            return reader, writer

        yield start


async def status_is(status, request):
    async def look():
        return (await request()).status_code == status

    await eventually(look)


@pytest.mark.one_database
@pytest.mark.parametrize("path", ["/v1/events", "/v1/tokens"])
async def test_stalled_uploads_use_up_only_their_own_tenants_share(server, stall, path):
    noisy = await server.tenant("noisy")
    server.services.body_limiter = BodyLimiter(30_000)
    for _ in range(3):
        await stall(noisy, f"POST {path}", "Content-Length: 20000", body=b" " * 10_000)
    await eventually(lambda: server.services.body_limiter._held["noisy"] == 30_000, seconds=5)
    assert (await noisy.post("/v1/events", json=an_event())).status_code == 503
    await server.owner.publish(*(an_event() for _ in range(30)))


@pytest.mark.one_database
async def test_open_requests_and_streams_are_limited_by_tenant_and_given_back(server, stall, monkeypatch):
    monkeypatch.setattr(open_requests, "MAX_OPEN_REQUESTS", 3)
    monkeypatch.setattr(following, "MAX_STREAMS", 2)
    await server.restart()
    noisy = await server.tenant("noisy")

    async def stream_status():
        reader, writer = await stall(noisy, f"GET {STREAM}")
        await reader.readuntil(b"}}" if (status := int((await reader.readline()).split()[1])) == 503 else b"data:")
        return status, writer

    opened = [await stream_status() for _ in range(3)]
    assert [status for status, _ in opened] == [200, 200, 503]
    await stall(noisy, "GET /v1/events?wait=20&type=cost.sampled")
    await status_is(503, lambda: noisy.get("/v1/ledger"))
    await server.owner.publish(an_event())

    opened[0][1].transport.abort()

    async def has_room():
        return (await stream_status())[0] == 200

    await eventually(has_room, seconds=5)


@pytest.mark.one_database
async def test_answers_that_nobody_reads_are_dropped_oldest_first(server, stall, monkeypatch):
    monkeypatch.setattr(unsent, "MAX_UNSENT_BYTES", 1)
    schema = {"type": "custom.note", "version": "1", "schema": {"type": "object"}}
    await server.owner.ok("POST", "/v1/schemas", schema)
    await server.owner.publish(*({"Type": "custom.note", "Payload": {"n": n, "x": "- " * 30_000}} for n in range(130)))
    readers = []
    for _ in range(2):
        reader, _ = await stall(server.owner, "GET /v1/events?limit=1000", "Connection: close")
        head = await reader.readuntil(b"\r\n\r\n")
        readers.append(reader)
    length = int(head.partition(b"content-length: ")[2].split()[0])
    assert len(await readers[1].read()) == length
    with pytest.raises((ConnectionError, asyncio.IncompleteReadError)):
        await readers[0].readexactly(length)


@pytest.mark.one_database
async def test_a_stream_of_large_events_comes_in_small_pages_and_whole(server, monkeypatch):
    monkeypatch.setattr(reading, "STREAM_PAGE_BYTES", 5000)
    await server.owner.publish(*(an_event() for _ in range(40)))
    principal = await server.services.authenticator.authenticate(f"Bearer {server.owner_token}")
    pages = reading.follow_events(server.services, principal, reading.api.StreamQuery(), from_seq=1)
    seqs, size = [], await server.services.ledger.size(principal.tenant)
    while len(seqs) < size:
        page = await anext(pages)
        assert len(page.records) <= 5
        seqs += [record.seq for record in page.records]
    await pages.aclose()
    assert seqs == list(range(1, size + 1))


async def test_a_reader_that_matches_nothing_runs_no_query_until_something_does(server, monkeypatch):
    searches, search = [], reading.scan_filtered
    monkeypatch.setattr(reading, "scan_filtered", lambda tx, **named: searches.append(1) or search(tx, **named))
    waiting = asyncio.create_task(server.owner.ok("GET", "/v1/events", type="edge.*", wait=20))
    await eventually(lambda: searches)
    for _ in range(20):
        await server.owner.publish(an_event())
    [sent] = await server.owner.publish(an_event("edge.observed"))
    assert [event["ID"] for event in (await waiting)["items"]] == [sent["id"]]
    assert len(searches) < 10


@pytest.mark.one_database
async def test_a_costly_schema_is_checked_apart_and_stopped_when_it_takes_too_long(server, monkeypatch):
    monkeypatch.setattr(schema_process, "MAX_CPU_SECONDS", 0.3)

    def register(version, *patterns):
        schema = {"type": "object", "properties": {"x": {"allOf": [{"pattern": each} for each in patterns]}}}
        return server.owner.post("/v1/schemas", json={"type": "custom.note", "version": version, "schema": schema})

    refused = (await register("1", r"\p{L}{1,500}")).json()["error"]
    assert (refused["code"], refused["field"]) == ("invalid_schema", "schema.properties.x.allOf[0].pattern")
    assert (await register("1", *(f"a[ab]{{{2000 + n}}}c|!$" for n in range(20)))).is_success
    slow = "".join(f"{n:b}" for n in range(5000)).translate({48: "a", 49: "b"}) + "!"
    envelope = {"schema_version": "1.0.0", "event_type": "custom.note", "event_time": TIME}
    events = [envelope | {"payload": {"x": text}} for text in ("fits!", slow, "does not", "fits too!")]
    results = (await server.owner.post("/v1/events", json=events)).json()["results"]
    errors = [result.get("error") and (result["error"]["code"], result["error"]["field"]) for result in results]
    assert errors == [None, ("schema_too_slow", "payload"), ("invalid", "payload.x"), None]


async def test_an_edit_or_a_redaction_leaves_what_is_held_for_other_tenants(server):
    services, noisy = server.services, await server.tenant("noisy")
    own, other = [await services.ledger.tenant(name) for name in ("default", "noisy")]

    async def held():
        await server.owner.ok("GET", "/v1/ledger")
        principal = await services.authenticator.authenticate(f"Bearer {server.owner_token}")
        return principal, services.ledger.redactions_of(own), await services.store.revision(own.id)

    before = await held()
    issued = await noisy.ok("POST", "/v1/tokens", {"name": "brief", "role": "viewer"})
    await noisy.ok("DELETE", f"/v1/tokens/{issued['id']}")
    await services.store.write(lambda tx: services.ledger.note_redaction(tx, other.id))
    services.store.signals._wake_all()
    after = await held()
    assert after[0] is before[0]
    assert after[1:] == before[1:]
    assert services.ledger.redactions_of(other) > 0


@pytest.mark.one_database
async def test_the_writers_time_is_exported_by_tenant(server):
    noisy = await server.tenant("noisy")
    await noisy.publish(an_event())
    sample = server.services.metrics.get_sample_value
    assert sample("factbus_writer_wait_seconds_count", {"tenant": "noisy"}) >= 1
    assert sample("factbus_writer_seconds_total", {"tenant": "noisy"}) > 0


def test_one_tenant_cannot_take_every_worker_thread():
    released = threading.Event()
    with FairExecutor(threads=3) as executor:
        try:
            with working_for("noisy"):
                slow = [executor.submit(released.wait) for _ in range(9)]
            with working_for("quiet"):
                assert executor.submit(str, 1).result(timeout=10) == "1"
        finally:
            released.set()
        assert all(each.result(timeout=10) for each in slow)
