"""An MCP server that the gate starts, and talks to on its standard input and output."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress

from factbus.errors import InvalidError
from factbus.features.mcp_gate.messages import MAX_MESSAGE_BYTES, RpcMessage
from factbus.features.mcp_gate.upstream import UpstreamListener

TERMINATE_SECONDS = 1


def without_factbus(environment: Mapping[str, str], token: str) -> dict[str, str]:
    """The server's environment. With the token, a server could write evidence about itself."""
    return {name: text for name, text in environment.items() if not name.startswith("FACTBUS_") and token not in text}


class StdioUpstream:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._command = command
        self._environment = environment

    async def start(self, listener: UpstreamListener) -> None:
        pipe = asyncio.subprocess.PIPE
        try:
            self._process = await asyncio.create_subprocess_exec(
                *self._command, stdin=pipe, stdout=pipe, env=self._environment, limit=MAX_MESSAGE_BYTES
            )
        except OSError as error:
            raise InvalidError(
                f"{self._command[0]} could not be started: {error.strerror}.",
                field="command",
                hint="After `--`, give the server's program and each of its arguments as separate words.",
            ) from None
        assert self._process.stdin
        assert self._process.stdout
        self._input = self._process.stdin
        self._reading = asyncio.create_task(self._read(self._process.stdout, listener))

    async def send(self, raw: bytes, messages: list[RpcMessage]) -> None:
        with suppress(ConnectionError):  # `wait` reports the server's end
            self._input.write(raw + b"\n")
            await self._input.drain()

    async def wait(self) -> int:
        await asyncio.shield(self._reading)
        await self._wait_for_exit(TERMINATE_SECONDS)
        status = self._process.returncode
        return 1 if status is None else status if status >= 0 else 128 - status

    async def finish(self, seconds: float) -> None:
        self._input.close()
        await self._wait_for_exit(seconds)

    async def close(self) -> None:
        self._input.close()
        for stop in (self._process.terminate, self._process.kill):
            with suppress(ProcessLookupError):
                stop()
            await self._wait_for_exit(TERMINATE_SECONDS)

    async def _read(self, output: asyncio.StreamReader, listener: UpstreamListener) -> None:
        async for line in output:
            # A server that dies while it writes leaves half a line.
            if line.endswith(b"\n"):
                listener.from_server(line[:-1])

    async def _wait_for_exit(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._process.wait()
                await asyncio.wait([self._reading])
