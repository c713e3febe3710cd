"""The gate's lifetime: it serves one client on standard input and output, until either side or a signal ends it."""

import asyncio
import signal
import sys
import threading
from contextlib import suppress

from factbus.client.connection import AsyncConnection, Target
from factbus.client.modes import Async
from factbus.client.sender import EXIT_SECONDS, SpoolSender
from factbus.client.spool import default_spool
from factbus.errors import FactbusError
from factbus.features.approvals.client.gatekeeper import Gatekeeper
from factbus.features.mcp_gate.definitions import ToolDefinitions
from factbus.features.mcp_gate.evidence import GateRun
from factbus.features.mcp_gate.local_rules import LocalRuleSource, is_local
from factbus.features.mcp_gate.messages import MAX_MESSAGE_BYTES
from factbus.features.mcp_gate.relay import McpRelay
from factbus.features.mcp_gate.upstream import LostAnswer, Upstream

# How long the server may go on once the client's input has ended: if it owes no answer, and if it does.
GRACE_SECONDS = 1
LONGEST_GRACE_SECONDS = 60
READ_AHEAD_LINES = 1000

_SERVER_EXITED = LostAnswer("server_exited", "The MCP server ended before it answered.", may_have_run=True)
_GATE_STOPPED = LostAnswer("gate_stopped", "The gate was stopped before the MCP server answered.", may_have_run=True)


async def serve_gate(name: str, upstream: Upstream, target: Target) -> int:
    """Returns the server's exit status if it was the first to end, and otherwise 0."""
    sender = SpoolSender(default_spool(target.token, "spools"), target)
    sender.resume(with_stranded=True)
    connection, run = AsyncConnection(target), GateRun(name, sender)
    keeper = Gatekeeper(connection, Async)
    if is_local(target):
        keeper.source = LocalRuleSource(target)
    relay = McpRelay(upstream, _write_line, keeper, run, ToolDefinitions(run, target.url))
    try:
        await upstream.start(relay)
        return await _relay_until_end(relay, upstream)
    finally:
        sender.stop(EXIT_SECONDS)
        await connection.close()


async def _relay_until_end(relay: McpRelay, upstream: Upstream) -> int:
    signalled = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    client = asyncio.create_task(_serve_client(relay, upstream))
    server = asyncio.create_task(upstream.wait())
    await asyncio.wait([client, server, asyncio.create_task(signalled.wait())], return_when=asyncio.FIRST_COMPLETED)
    has_exited = server.done()
    client.cancel()
    await relay.withdraw_holds()
    relay.abandon(_SERVER_EXITED if has_exited else _GATE_STOPPED)
    await upstream.close()
    server.cancel()
    with suppress(asyncio.CancelledError):
        await client
    return server.result() if has_exited else 0


async def _serve_client(relay: McpRelay, upstream: Upstream) -> None:
    lines: asyncio.Queue[bytes] = asyncio.Queue()
    room = threading.Semaphore(READ_AHEAD_LINES)
    loop = asyncio.get_running_loop()

    def read() -> None:
        """In a thread, because asyncio cannot watch an ordinary file."""
        with open(sys.stdin.fileno(), "rb", closefd=False) as stdin, suppress(RuntimeError):  # the loop has closed
            while room.acquire() and (line := stdin.readline(MAX_MESSAGE_BYTES + 1)):
                loop.call_soon_threadsafe(lines.put_nowait, line)
            loop.call_soon_threadsafe(lines.put_nowait, b"")

    threading.Thread(target=read, daemon=True).start()
    while line := await lines.get():
        room.release()
        if len(line) > MAX_MESSAGE_BYTES:
            raise FactbusError(f"The client sent a message of more than {MAX_MESSAGE_BYTES >> 20} MiB.")
        if line.strip():
            await relay.from_client(line)
    await relay.withdraw_holds()
    for _ in range(LONGEST_GRACE_SECONDS // GRACE_SECONDS):
        await upstream.finish(GRACE_SECONDS)
        if not relay.expects_answers:
            break


def _write_line(raw: bytes) -> None:
    # A client that has gone is noticed at the end of its input. Outcomes are recorded until then.
    with suppress(BrokenPipeError):
        sys.stdout.buffer.write(raw + b"\n")
        sys.stdout.buffer.flush()
