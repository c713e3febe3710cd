"""The demo's own `factbus serve`, in a process of its own."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from factbus.errors import FactbusError

FACTBUS = (sys.executable, "-P", "-m", "factbus")
START_SECONDS = 60
STOP_SECONDS = 20


@dataclass(frozen=True)
class Server:
    url: str
    owner_token: str
    data: Path
    process: subprocess.Popen[bytes]


def clean_environment() -> dict[str, str]:
    """Without the user's own settings, one of which could point the demo at a database that matters."""
    return {name: value for name, value in os.environ.items() if not name.startswith("FACTBUS_")}


@contextmanager
def serving(data: Path, listen: str, log: Path) -> Iterator[Server]:
    options = {
        "--data": str(data),
        "--listen": listen,
        "--grpc-listen": "127.0.0.1:0",
        "--allow-endpoint": "127.0.0.1/32",
        "--retry-delays": "1s,2s,10s",
        "--workers": "1",
    }
    command = [*FACTBUS, "serve", *(word for option in options.items() for word in option)]
    with log.open("wb") as output:
        process = subprocess.Popen(command, env=clean_environment(), stdout=output, stderr=output)
    try:
        url = _await_url(data / "server.url", process, log)
        yield Server(url, (data / "owner.token").read_text("utf-8").strip(), data, process)
    finally:
        process.terminate()
        try:
            process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _await_url(path: Path, process: subprocess.Popen[bytes], log: Path) -> str:
    deadline = time.monotonic() + START_SECONDS
    while not path.exists():
        if process.poll() is not None or time.monotonic() > deadline:
            last_words = "\n".join(log.read_text("utf-8").splitlines()[-5:])
            raise FactbusError(f"The demo's server did not start.\n{last_words}")
        time.sleep(0.05)
    return path.read_text("utf-8").strip()
