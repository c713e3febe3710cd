"""The official clients and npm's reference server, with the gate between them."""

import asyncio
import json
import os
import subprocess
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from tests.support.approvals import add_policy, decide, next_pending
from tests.support.facts import unavailable

pytestmark = pytest.mark.one_database

HERE = Path(__file__).parent
EVERYTHING = HERE.parents[1] / "node_modules/@modelcontextprotocol/server-everything/dist/index.js"


@pytest.fixture(params=["stdio", "http"])
async def everything(request, owner):
    """The gate's arguments for the reference server, under a policy that denies and one that holds."""
    if not EVERYTHING.exists():
        unavailable("Run `npm install --prefix tests`")
    await add_policy(owner, {"action": "mcp__bank__get-env"}, effect="deny")
    spec = {"match": {"action": "mcp__bank__get-sum", "arguments": {"a": {"above": 1000}}}}
    await owner.ok("POST", "/v1/m/governance/policies", {"name": "sums", "kind": "approval", "spec": spec})
    if request.param == "stdio":
        yield "--", "node", EVERYTHING
        return
    arguments = "--require", HERE / "on_loopback.cjs", EVERYTHING, "streamableHttp"
    process = await asyncio.create_subprocess_exec("node", *arguments, stdout=subprocess.PIPE)
    yield "--url", f"http://127.0.0.1:{int((await process.stdout.readline()).split()[1])}/mcp"
    process.kill()
    await process.wait()


async def test_the_python_client(gates, everything, approver):
    command, *args = gates.command(*everything)
    progress = []

    async def on_progress(done, total, _message):
        progress.append((done, total))

    async with Client(StdioServerParameters(command=command, args=args, env=gates.env)) as client:
        assert "echo" in [tool.name for tool in (await client.list_tools()).tools]
        resource = (await client.list_resources()).resources[0]
        assert (await client.read_resource(resource.uri)).contents

        held = asyncio.create_task(client.call_tool("get-sum", {"a": 2000, "b": 3}))
        asked = await next_pending(approver)
        text = "two\nlines\u2028" + "é" * 40_000
        assert (await client.call_tool("echo", {"message": text})).content[0].text == f"Echo: {text}"
        await client.call_tool("trigger-long-running-operation", {"duration": 0.2, "steps": 2}, None, on_progress)
        assert (1, 2) in progress
        assert (await client.call_tool("get-env", {})).is_error
        await decide(approver, asked)
        assert "2003" in (await held).content[0].text

        abandoned = asyncio.create_task(client.call_tool("get-sum", {"a": 2000, "b": 3}))
        await next_pending(approver)
        abandoned.cancel()
        rejections = await gates.payloads("tool.rejected", 2)
    assert [it["reason_code"] for it in rejections] == ["policy_denied", "approval_canceled"]
    assert len(await gates.payloads("tool.completed", 3)) == 3
    assert (await gates.timeline())["gaps"] == []


async def test_the_typescript_client(gates, everything, approver):
    client = await asyncio.create_subprocess_exec(
        *("node", HERE / "typescript_client.mjs", *gates.command(*everything)),
        env=os.environ | gates.env,
        stdout=subprocess.PIPE,
    )
    gates.started.append(client)
    asked = await next_pending(approver)
    await decide(approver, asked)
    seen = json.loads((await client.communicate())[0])

    assert "get-sum" in seen["tools"]
    assert seen["prompts"] > 0
    assert "sampled by the client" in seen["sampled"]["content"][0]["text"]
    assert seen["denied"]["isError"] is True
    assert "2003" in seen["held"]["content"][0]["text"]
    assert asked["id"] in seen["progress"][0]["message"]
    assert len(await gates.payloads("tool.completed", 2)) == 2
