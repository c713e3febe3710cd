"""For each step named on standard input, run a server that archives and is killed on reaching it. Prints the signal.

It forks, so that the imports are paid for once.
"""

import asyncio
import os
import signal
import sys
from datetime import timedelta
from pathlib import Path

from factbus.clock import Clock
from factbus.features.archive import places, writing
from factbus.features.archive.archiver import Archiver
from factbus.server.feature import load_features
from factbus.server.logs import configure_logs
from factbus.server.running import run_server
from factbus.server.settings import Settings

# Where the process dies, and at which call.
STEPS = {
    "planned": (writing, "_encode", 1),
    "drafted": (places, "move_durably", 1),
    "written": (writing, "_count_as_archived", 1),
    "listed": (writing, "_delete_rows", 1),
    "half deleted": (writing, "_delete_rows", 2),
    "deleted": (writing, "_finish", 1),
}


def die_at(module, name, call):
    real, calls = getattr(module, name), iter(range(1, 1000))

    def dying(*arguments):
        if next(calls) == call:
            os.kill(os.getpid(), signal.SIGKILL)
        return real(*arguments)

    setattr(module, name, dying)


async def archive(data, folder):
    clock = Clock()
    clock.shift += timedelta(days=31)
    async with run_server(
        Settings(data=Path(data), archive=folder, listen="127.0.0.1:0", grpc_listen="off"), clock
    ) as services:
        await services[Archiver].move_due(clock.now() - timedelta(days=30))


if __name__ == "__main__":
    configure_logs("error")
    load_features()
    writing._ROWS_PER_DELETE = 32
    for line in sys.stdin:
        if not (child := os.fork()):
            die_at(*STEPS[line.strip()])
            asyncio.run(archive(*sys.argv[1:]))
            os._exit(0)
        print(os.WTERMSIG(os.waitpid(child, 0)[1]), flush=True)
