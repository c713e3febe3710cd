import asyncio
from contextlib import asynccontextmanager

import httpx
import pytest
from structlog.testing import capture_logs

from factbus.server.http import listener

pytestmark = pytest.mark.one_database


@asynccontextmanager
async def connected(server):
    url = httpx.URL(server.url)
    reader, writer = await asyncio.open_connection(url.host, url.port)
    try:
        async with asyncio.timeout(20):
            yield reader, writer
    finally:
        writer.close()


@pytest.mark.parametrize(
    "sent",
    ["", "GET /healthz HT", "POST /v1/events HTTP/1.1\r\nAuthorization: Bearer TOKEN\r\nContent-Length: 9\r\n\r\n["],
)
async def test_a_caller_who_falls_silent_loses_the_connection(start_server, monkeypatch, sent):
    monkeypatch.setattr(listener, "SILENCE_SECONDS", 0.05)
    server = await start_server()
    async with connected(server) as (reader, writer):
        writer.write(sent.replace("TOKEN", server.owner.token).encode())
        assert await reader.read() == b""


async def test_a_caller_who_hangs_up_partway_through_a_body_is_no_error_of_ours(server):
    head = f"POST /v1/tokens HTTP/1.1\r\nAuthorization: Bearer {server.owner_token}\r\nContent-Length: 9\r\n"
    with capture_logs() as logs:
        async with connected(server) as (reader, writer):
            writer.write(f"{head}Expect: 100-continue\r\n\r\n".encode())
            assert b"100 Continue" in await reader.readline()
        await server.stop()
    assert "request_failed" not in [entry["event"] for entry in logs]


async def test_a_header_that_never_ends_is_cut_off(server):
    async def send_64_megabytes(writer):
        for _ in range(1024):
            writer.write(b"a" * 2**16)
            await writer.drain()

    async with connected(server) as (_, writer):
        writer.write(b"GET /healthz HTTP/1.1\r\nCookie: ")
        with pytest.raises(ConnectionError):
            await send_64_megabytes(writer)
