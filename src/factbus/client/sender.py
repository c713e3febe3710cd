"""The thread that empties a spool."""

import atexit
import random
import threading
import time
from pathlib import Path

from factbus.client.connection import BlockingConnection, Target
from factbus.client.http import Http
from factbus.client.modes import Async, finish
from factbus.client.off_main import Wakeup
from factbus.client.sending import BATCH_EVENTS, forward, log
from factbus.client.spool import Backlogged, Spool, other_backlogs, take_over
from factbus.errors import FactbusError, UnavailableError

IDLE_SECONDS = 2  # How soon we notice what a dead process left in a shared spool.
GATHER_SECONDS = 0.02
LINGER_SECONDS = 0.2  # After a small batch. A busy producer's events cost the server far less in large ones.
LONGEST_PAUSE_SECONDS = 5
EXIT_SECONDS = 2


class SpoolSender:
    def __init__(self, spool: Spool, target: Target) -> None:
        self.spool = spool
        self._target = target
        self._thread: threading.Thread | None = None
        self._grown = Wakeup()
        self._flushing = Wakeup()
        self._stopped = False
        self._others: dict[str, Path] = {}
        self._is_taking_over = False

    def resume(self, *, with_stranded: bool) -> None:
        """Send what earlier processes left. `with_stranded` also looks in the spools of other tokens."""
        self._others = other_backlogs(self.spool) if with_stranded else {}
        self._is_taking_over = bool(self._others)
        if self._others or self.spool.span():
            self.wake()

    def wake(self) -> None:
        """Say that the spool has grown. This starts the thread, and starts it again in a forked child."""
        if not (self._stopped or (self._thread and self._thread.is_alive())):
            self._grown, self._flushing = Wakeup(), Wakeup()
            self._thread = thread = threading.Thread(target=self._run, name="factbus-spool", daemon=True)
            thread.start()
            atexit.register(self.stop, EXIT_SECONDS)
        self._grown.set()

    def flush(self, timeout: float) -> Backlogged:
        """Wait for what is in the spool now. Other producers may go on adding to it."""
        deadline = time.monotonic() + timeout
        while self._is_taking_over and time.monotonic() < deadline:
            self.wake()
            time.sleep(0.005)
        wanted = self.spool.span()
        while (waiting := self.spool.span()) and waiting.start < wanted.stop and time.monotonic() < deadline:
            self.wake()
            self._flushing.set()
            time.sleep(0.005)
        return self.spool.count()

    def stop(self, timeout: float) -> Backlogged:
        left = self.flush(0 if self._stopped else timeout)
        if left.waiting and not self._stopped:
            log.warning("%d events are not sent yet. They wait in %s for its next user.", left.waiting, self.spool.path)
        self._stopped = True
        self._grown.set()
        self._flushing.set()
        atexit.unregister(self.stop)
        self.spool.close()
        return left

    def _run(self) -> None:
        connection = BlockingConnection(self._target)
        http = Http(connection, Async)
        pause = 0.0
        while not self._stopped:
            self._grown.wait(0)
            try:
                self._take_over(http)
                sent = finish(forward(self.spool, http))
            except Exception as error:
                self.spool.sync()
                if not pause:
                    log.warning("Events will wait in %s. %s", self.spool.path, error)
                pause = min(pause * 2 or 0.1, LONGEST_PAUSE_SECONDS)
                time.sleep(0.1)  # Even a flush must not hammer a server that is in trouble.
                self._flushing.wait(0)
                self._flushing.wait(pause * random.uniform(0.5, 1))
                continue
            pause = 0
            if 0 < sent < BATCH_EVENTS // 5:
                self._flushing.wait(LINGER_SECONDS)
            if not sent and self._grown.wait(IDLE_SECONDS):
                time.sleep(GATHER_SECONDS)
        finish(connection.close())
        self.spool.close()

    def _take_over(self, http: Http[Async]) -> None:
        try:
            finish(take_over(self.spool, self._others, http))
        except UnavailableError:
            raise
        except FactbusError as error:
            log.warning("Events that were spooled under other tokens stay in %s. %s", self.spool.path.parent, error)
        finally:
            self._is_taking_over = False
        self._others = {}
