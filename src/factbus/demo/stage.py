"""What a scene has to work with: the server, tokens for its cast, the real commands, and a voice."""

import shlex
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from factbus.client.clients import Client
from factbus.demo.receiver import Receiver
from factbus.demo.server import FACTBUS, Server, clean_environment
from factbus.errors import FactbusError

PATIENCE_SECONDS = 30
T = TypeVar("T")


class Stage:
    def __init__(self, server: Server, folder: Path, cleanup: ExitStack, say: Callable[..., None]) -> None:
        self.url = server.url
        self.folder = folder
        self.cleanup = cleanup
        self.receiver = Receiver()
        cleanup.callback(self.receiver.close)
        self.results: dict[str, object] = {}
        self.owner_token = server.owner_token
        self._say = say
        self._title: str | None = None
        self._tokens: dict[str, str] = {}
        self._clients: dict[str, Client] = {}
        self.owner = self._client(server.owner_token, "owner")

    def token(self, name: str, role: str, *, user: str | None = None, agent: str | None = None) -> str:
        """The token of a member of the cast, made when that name first appears."""
        if name not in self._tokens:
            wanted = {"name": name, "role": role, "user": user, "agent": agent}
            given = {field: value for field, value in wanted.items() if value}
            self._tokens[name] = self.owner.http.post("/v1/tokens", given)["token"]
        return self._tokens[name]

    def agent(self, name: str) -> Client:
        return self._client(self.token(name, "agent", agent=name), name)

    def person(self, name: str, role: str = "approver") -> Client:
        return self._client(self.token(name, role, user=name), name)

    def begin(self, title: str) -> None:
        """The title is shown with the scene's first line, so a scene that has nothing to say leaves no trace."""
        self._title = title

    def tell(self, text: str) -> None:
        """Something that has just happened, and was checked."""
        self._line(("  ✓ ", "green"), text)

    def warn(self, text: str) -> None:
        """Something that went wrong on purpose, or was skipped."""
        self._line(("  ! ", "yellow"), text)

    def detail(self, text: str) -> None:
        self._line((f"    {text}", "dim"))

    def show_command(self, *arguments: str) -> None:
        self._line(("  $ ", "dim"), (f"factbus {shlex.join(arguments)}", "cyan"))

    def run(self, *arguments: str, expect: int = 0, show: bool = True) -> str:
        """Run a real command as the owner, in the demo's scratch folder. This costs a process start."""
        reach = {"FACTBUS_URL": self.url, "FACTBUS_TOKEN": self.owner_token, "PYTHONUTF8": "1"}
        ran = subprocess.run(
            [*FACTBUS, *arguments],
            env=clean_environment() | reach,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=2 * PATIENCE_SECONDS,
        )
        if ran.returncode != expect:
            raise FactbusError(f"`factbus {arguments[0]}` exited with {ran.returncode}, not {expect}:\n{ran.stdout}")
        if show:
            self.show_command(*arguments)
            for line in ran.stdout.splitlines():
                self._line(f"    {line}".rstrip())
        return ran.stdout

    def wait_for(self, what: str, look: Callable[[], T | None]) -> T:
        """Poll until `look` returns something true."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (found := look()):
            if time.monotonic() > deadline:
                raise FactbusError(f"The demo waited in vain for {what}.")
            time.sleep(0.05)
        return found

    def _client(self, token: str, name: str) -> Client:
        if name not in self._clients:
            client = Client(self.url, token, spool=self.folder / "spools" / f"{name}.db")
            self._clients[name] = self.cleanup.enter_context(client)
        return self._clients[name]

    def _line(self, *parts: str | tuple[str, str]) -> None:
        if self._title:
            self._say("")
            self._say((self._title, "bold"))
            self._title = None
        self._say(*parts)
