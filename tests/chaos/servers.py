"""`factbus serve` in a process that is forked from one which has done the imports, as those are most of a start."""

import ctypes
import multiprocessing
import os
import select
import signal
import sys
from contextlib import suppress
from functools import cache
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

from factbus.cli import main
from tests.chaos.clocks import clock_library
from tests.support.servers import ServerProcess

ORPHAN_SECONDS = 30


class ForkedServer(ServerProcess):
    """It runs on `clock`, if it has one."""

    def __init__(self, data, *options, clock=None):
        super().__init__(data, *options)
        self.clock = clock

    def launch(self):
        (self.data / "server.url").unlink(missing_ok=True)
        places = ["--data", str(self.data), "--listen", self.url.partition("://")[2], "--grpc-listen", "off"]
        self.log.touch()
        self.process = _Process(["serve", *places, *self.options], self.log, self.clock and self.clock.file)

    def kill(self):
        """Kill the main process alone. Its workers must then end by themselves."""
        if not self.process or self.process.poll() is not None:
            return
        self.process.send_signal(signal.SIGSTOP)  # so that it starts no other while they are listed
        workers = list(map(Worker, self._children()))
        super().kill()
        for worker in workers:
            with worker:
                has_ended = worker.wait(ORPHAN_SECONDS)
                worker.send_signal(signal.SIGKILL)
            assert has_ended, "a worker outlived its server"

    def workers(self):
        """The log also names those of earlier starts, whose ids may have passed to other processes."""
        return [pid for pid in super().workers() if pid in self._children()]

    def _children(self):
        pids = []
        for thread in Path(f"/proc/{self.process.pid}/task").glob("*"):
            with suppress(FileNotFoundError, ProcessLookupError):
                pids += (thread / "children").read_text().split()
        return list(map(int, pids))


class Worker:
    """A process that is not our child, held by a descriptor so that its id cannot come to mean another."""

    def __init__(self, pid):
        self._descriptor = os.pidfd_open(pid)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._descriptor)

    def send_signal(self, number):
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._descriptor, number)

    def wait(self, seconds):
        """Whether it ended."""
        return bool(select.select([self._descriptor], [], [], seconds)[0])


class _Process:
    """As much of `subprocess.Popen` as `ServerProcess` uses."""

    def __init__(self, *arguments):
        self._process = _forking().Process(target=_serve, args=arguments)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self._process.kill()


@cache
def _forking():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.chaos.preloaded", __name__])
    with mock.patch.dict(os.environ, LD_PRELOAD=str(clock_library())):
        forkserver.ensure_running()
    return context


def _serve(arguments, log, clock_file):
    with log.open("ab") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    if clock_file:
        os.environ["STEPPED_CLOCK"] = str(clock_file)
        ctypes.CDLL(None).follow_stepped_clock()
    sys.exit(main(arguments))
