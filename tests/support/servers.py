"""Real servers on loopback: in the test's own event loop, or as a process that can be killed."""

import json
import signal
import subprocess
import sys
import time
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

import httpx

from factbus.server.running import run_server


class Caller(httpx.AsyncClient):
    """An HTTP client with a token. `ok` returns the decoded answer of a request that must succeed."""

    def __init__(self, url, token):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        super().__init__(base_url=url, headers=headers, timeout=60, verify=False, trust_env=False)
        self.token = token

    async def ok(self, method, path, body=None, **query):
        answer = await self.request(method, path, json=body, params=query or None)
        assert answer.is_success, f"{answer.status_code} {answer.text}"
        return answer.json() if answer.content else None

    async def publish(self, *events):
        """Publish events that must all be taken, and return their results."""
        answer = await self.ok("POST", "/v1/events", list(events))
        assert not answer["rejected"], answer
        return answer["results"]

    async def events(self, type=None, **query):
        """Every event that matches."""
        found, query = [], {"from_seq": 1, "limit": 1000, **({"type": type} if type else {}), **query}
        while True:
            page = await self.ok("GET", "/v1/events", **query)
            found += page["items"]
            if not page["has_more"]:
                return found
            query["from_seq"] = page["next_seq"]


class Server:
    """`owner` calls it with the first token, and `services` reaches inside it."""

    def __init__(self, settings, clock):
        self.settings = settings
        self.clock = clock
        self.data = settings.folder
        self._running = AsyncExitStack()
        self._callers = []

    async def start(self):
        self.services = await self._running.enter_async_context(run_server(self.settings, self.clock))
        self.url = self.services.url
        token_file = self.data / "owner.token"
        self.owner_token = token_file.read_text().strip() if token_file.exists() else None
        self.owner = self.using(self.owner_token)
        return self

    async def stop(self):
        await self._running.aclose()

    async def close(self):
        for caller in self._callers:
            await caller.aclose()
        await self.stop()

    async def restart(self, **changes):
        """Stop, and start again on the same data and port."""
        await self.stop()
        self.settings = replace(self.settings, **{"listen": self.url.partition("://")[2], **changes})
        await self.start()

    def using(self, token):
        self._callers.append(Caller(self.url, token))
        return self._callers[-1]

    async def caller(self, role, **fields):
        """A caller with a new token, whose id is its `token_id`."""
        issued = await self.owner.ok("POST", "/v1/tokens", {"name": role, "role": role, **fields})
        caller = self.using(issued["token"])
        caller.token_id = issued["id"]
        return caller

    async def tenant(self, name):
        """The owner of a new tenant."""
        return self.using((await self.owner.ok("POST", "/v1/tenants", {"name": name}))["token"])


def is_running(pid):
    """False also for a process that has ended and that nobody has waited for."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


class ServerProcess:
    """`factbus serve` as users run it, within a `with` block. It keeps its port across restarts."""

    def __init__(self, data, *options, prefix=()):
        self.data = data
        self.options = [str(option) for option in options]
        self.prefix = prefix
        self.log = data.with_suffix(".log")
        self.url = "http://127.0.0.1:0"
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    @property
    def owner_token(self):
        return (self.data / "owner.token").read_text().strip()

    def workers(self):
        """The process ids of the workers that are ready."""
        started = [line for line in self.log.read_text().splitlines() if '"worker_process_started"' in line]
        return [pid for pid in (json.loads(line)["pid"] for line in started) if is_running(pid)]

    def launch(self):
        (self.data / "server.url").unlink(missing_ok=True)
        places = ["--data", self.data, "--listen", self.url.partition("://")[2], "--grpc-listen", "off"]
        command = [*self.prefix, sys.executable, "-m", "factbus", "serve", *places, *self.options]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, stdin=subprocess.DEVNULL)

    def wait_until_ready(self):
        ready, deadline = self.data / "server.url", time.monotonic() + 90
        while not ready.exists():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"The server did not start:\n{self.log.read_text()[-4000:]}")
            time.sleep(0.02)
        self.url = ready.read_text().strip()
        return self

    def start(self):
        self.launch()
        return self.wait_until_ready()

    def terminate(self):
        """Send SIGTERM, and return the exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(timeout=60)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
