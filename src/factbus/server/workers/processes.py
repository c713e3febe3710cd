"""Starting and ending worker processes.

The first ones are forked before the server has a thread, a port or a database. So they start at no cost, and share
the memory of its modules. A replacement is a new interpreter, because a process with threads cannot safely fork.
"""

import gc
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from factbus.server.workers import worker


class WorkerProcess(NamedTuple):
    """With our ends of its sockets: one for calls, and one on which any byte means that what it caches has changed."""

    pid: int
    calls: socket.socket
    changes: socket.socket

    def note_change(self) -> None:
        """Unlike a call, this is never queued in our memory, so the worker can see it as soon as we return."""
        with suppress(OSError):  # it has bytes to read already, or has gone
            self.changes.send(b"!", socket.MSG_DONTWAIT)

    def kill(self) -> None:
        os.kill(self.pid, signal.SIGKILL)

    def end(self) -> int:
        """Kill it if it is still running, and return its exit status."""
        self.kill()
        self.calls.close()
        self.changes.close()
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


@contextmanager
def forked_workers(count: int) -> Iterator[list[WorkerProcess]]:
    gc.freeze()  # or each process's first collection would copy every shared page
    started: list[WorkerProcess] = []
    with ExitStack() as our_sockets:
        for _ in range(count):
            (calls, its_calls), (changes, its_changes) = socket.socketpair(), socket.socketpair()
            our_sockets.enter_context(calls)
            our_sockets.enter_context(changes)
            with its_calls, its_changes:
                if not (pid := os.fork()):
                    our_sockets.close()  # or no worker would see its socket close when the main process is killed
                    worker.run(its_calls, its_changes)
            started.append(WorkerProcess(pid, calls, changes))
        yield started


def spawn_worker() -> WorkerProcess:
    (calls, its_calls), (changes, its_changes) = socket.socketpair(), socket.socketpair()
    with its_calls, its_changes:
        its_calls.set_inheritable(True)
        its_changes.set_inheritable(True)
        command = [sys.executable, "-P", "-m", __package__, str(its_calls.fileno()), str(its_changes.fileno())]
        return WorkerProcess(os.posix_spawn(sys.executable, command, os.environ), calls, changes)
