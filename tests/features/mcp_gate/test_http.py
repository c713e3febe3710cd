"""The gate in front of servers on streamable HTTP: the official Python one, and one that fails."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager
from typing import Annotated

import pytest
import uvicorn
from mcp import Client, StdioServerParameters
from mcp.server.mcpserver import MCPServer
from pydantic import Field
from starlette.applications import Starlette
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from factbus.features.mcp_gate.http_wire import EventStreamParser


@asynccontextmanager
async def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        task = asyncio.create_task(server._serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            await task


@pytest.mark.one_database
async def test_the_sessionless_protocol_gets_its_headers_and_its_cancellation(gates):
    bank, began, stopped = MCPServer("bank", log_level="ERROR"), asyncio.Event(), asyncio.Event()

    @bank.tool()
    async def balance(branch: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Branch"})]) -> str:
        return branch

    @bank.tool()
    async def audit() -> None:
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    async with serving(bank.streamable_http_app()) as url:
        command, *args = gates.command("--url", url)
        async with Client(StdioServerParameters(command=command, args=args, env=gates.env)) as client:
            assert client.protocol_version >= "2026"
            await client.list_tools()
            assert (await client.call_tool("balance", {"branch": "Zürich"})).content[0].text == "Zürich"
            auditing = asyncio.create_task(client.call_tool("audit", {}))
            await began.wait()
            auditing.cancel()
            await stopped.wait()
    assert [it["reason_code"] for it in await gates.payloads("tool.outcome_unknown")] == ["canceled"]


@pytest.mark.one_database
async def test_a_call_is_posted_once_whatever_becomes_of_its_answer(gates):
    called, sessions = [], []

    async def endpoint(request):
        assert request.headers["Authorization"] == "Bearer bank-key"
        if request.headers.get("Last-Event-ID") == "7":
            return events(b'data: {"jsonrpc":"2.0","id":"resumed",\r\ndata: "result":{"content":[]}}\r\n\r\n')
        if request.method != "POST":
            return Response(status_code=405)
        message = await request.json()
        if message["method"] == "initialize":
            sessions.append(f"s{len(sessions)}")
            answer = {"id": message["id"], "result": {"protocolVersion": "2025-11-25"}}
            return JSONResponse(answer, headers={"Mcp-Session-Id": sessions[-1]})
        assert (request.headers["Mcp-Session-Id"], request.headers["MCP-Protocol-Version"]) == (
            sessions[-1],
            "2025-11-25",
        )
        if message["method"] != "tools/call":
            return Response(status_code=202)
        called.append(name := message["params"]["name"])
        if name.isdigit():
            return Response(status_code=int(name))
        if name == "plain":
            return Response(json.dumps({"id": name, "result": {"content": []}}, indent=2))
        return events(b"retry: 1\nid: 7\ndata:\n\n" if name == "resumed" else b'data: {"id": "cut", "res')

    def events(body):
        return Response(body, media_type="text/event-stream")

    routes = [Route("/mcp/", endpoint, methods=["GET", "POST", "DELETE"])]
    routes.append(Route("/mcp", lambda _: RedirectResponse("/mcp/"), methods=["POST"]))
    names = ["resumed", "cut", "504", "401", "404", "plain"]
    async with serving(Starlette(routes=routes)) as url:
        gate = await gates.start("--url", url, "--header", "Authorization: Bearer ${KEY}", KEY="bank-key")
        await gate.request("initialize")
        gate.send({"method": "notifications/initialized"})
        answers = [await gate.ask(name, name) for name in names]
    answers.append(await gate.ask("gone", "gone"))
    await gate.end()

    assert (called, sessions) == (names, ["s0", "s1"])
    assert [answer["id"] for answer in answers] == [*names, "gone"]
    assert "--header" in answers[3]["result"]["content"][0]["text"]
    await gates.payloads("tool.failed", 3)
    outcomes = [it["outcome"] for it in (await gates.timeline())["operations"]]
    assert outcomes == ["succeeded", "unknown", "unknown", "failed", "failed", "succeeded", "failed"]


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_an_event_stream_reads_the_same_however_it_is_cut(line_end):
    stream = b': hello\nid: 1\ndata: {"a":\ndata: "\xe2\x80\xa8"}\n\ndata: 2\n\nid: 3\ndata: half'.replace(
        b"\n", line_end
    )
    for size in range(1, len(stream)):
        parser = EventStreamParser()
        events = [data for at in range(0, len(stream), size) for data in parser.feed(stream[at : at + size])]
        assert ([*map(json.loads, events)], parser.last_id) == ([{"a": "\u2028"}, 2], b"1")
