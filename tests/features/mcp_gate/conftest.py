import asyncio
import json
import os
import sys
from pathlib import Path

import pytest

from tests.support.facts import eventually

PIPE = asyncio.subprocess.PIPE


class RawClient:
    """A `factbus gate` process, spoken to line by line."""

    def __init__(self, process):
        self.process = process

    def send(self, message):
        line = message if isinstance(message, bytes) else json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(line + b"\n")

    def call(self, id, name, arguments=None, **more):
        self.send({"id": id, "method": "tools/call", "params": {"name": name, "arguments": arguments or {}, **more}})

    async def next(self):
        return json.loads(await asyncio.wait_for(self.process.stdout.readline(), 60))

    async def ask(self, id, name, arguments=None, **more):
        self.call(id, name, arguments, **more)
        return await self.next()

    async def request(self, method, **params):
        self.send({"id": method, "method": method, "params": params})
        return await self.next()

    async def end(self):
        self.process.stdin.close()
        return await self.process.wait()


class Gates:
    """Starts gates named `bank`, for the agent `teller`. By default they stand in front of the scripted server."""

    def __init__(self, server, token, folder):
        self.owner = server.owner
        self.env = {"FACTBUS_URL": server.url, "FACTBUS_TOKEN": token, "XDG_STATE_HOME": str(folder / "state")}
        self.started = []
        self._heard = folder / "heard.jsonl"
        self._scripted = ["--", sys.executable, str(Path(__file__).with_name("scripted_server.py")), str(self._heard)]

    def command(self, *target):
        return [sys.executable, "-m", "factbus", "gate", "--name", "bank", *map(str, target or self._scripted)]

    async def start(self, *target, **env):
        process = await asyncio.create_subprocess_exec(
            *self.command(*target), env=os.environ | self.env | env, stdin=PIPE, stdout=PIPE, limit=2**24
        )
        self.started.append(process)
        return RawClient(process)

    def heard(self):
        """The lines that reached the scripted server."""
        return self._heard.read_bytes().splitlines() if self._heard.exists() else []

    async def payloads(self, type, count=1):
        async def enough():
            found = [event["Payload"] for event in await self.owner.events(type)]
            return found if len(found) >= count else None

        return await eventually(enough)

    async def timeline(self):
        [run] = (await self.owner.ok("GET", "/v1/executions"))["items"]
        return await self.owner.ok("GET", f"/v1/executions/{run['id']}")


@pytest.fixture
async def gates(server, tmp_path):
    gates = Gates(server, (await server.caller("agent", agent="teller")).token, tmp_path)
    yield gates
    for process in gates.started:
        if process.returncode is None:
            process.terminate()
        await process.wait()


@pytest.fixture
async def approver(server):
    return await server.caller("approver", user="lee")
