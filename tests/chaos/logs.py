"""What a server's log says it is doing, so that a kill can be aimed and then shown to have hit."""

import asyncio
import json
import time


class LogTail:
    """The lines that a server writes from now on."""

    def __init__(self, server):
        self._server = server
        self._start = server.log.stat().st_size if server.log.exists() else 0

    def events(self):
        with self._server.log.open("rb") as log:
            log.seek(self._start)
            return [entry["event"] for entry in _entries(log)]

    def is_during(self, work):
        """Whether the work has started, and has since neither finished nor failed."""
        marks = {f"{work}_started", f"{work}_finished", "worker_interrupted", "archive_waiting"}
        return [event for event in self.events() if event in marks][-1:] == [f"{work}_started"]


def unexpected_errors(folder):
    """In the logs of this folder's servers. An outage is a warning, but for a checkpoint that finds the disk full."""
    logged = [entry for log in folder.glob("*.log") for entry in _entries(log.read_bytes().splitlines(keepends=True))]
    return [it for it in logged if it["level"] in {"error", "critical"} and it["event"] != "checkpoint_not_kept"]


def _entries(lines):
    return [json.loads(line) for line in lines if line.startswith(b"{") and line.endswith(b"}\n")]


class Aim:
    """Kills servers at a random point of some work. It learns how long each kind of work takes from its misses."""

    def __init__(self, chance):
        self._chance = chance
        self._longest_delay = {}

    async def kill_during(self, work, tails, *, seconds):
        """Kill the first server of `tails` that starts the work, and return it. None if all are left running."""
        deadline = time.monotonic() + seconds
        while not (busy := [server for server, tail in tails.items() if tail.is_during(work)]):
            if time.monotonic() > deadline:
                return None
            await asyncio.sleep(0.01)
        server, longest = busy[0], self._longest_delay.get(work, 0.5)
        began = time.monotonic()
        until = began + self._chance.uniform(0, longest)
        while tails[server].is_during(work):
            if time.monotonic() >= until:
                server.kill()
                self._longest_delay[work] = longest * 1.5
                return server
            await asyncio.sleep(0.005)
        self._longest_delay[work] = time.monotonic() - began
        return None
