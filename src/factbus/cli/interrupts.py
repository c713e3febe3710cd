"""Letting a command clean up when it is told to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def stopping_as_interrupt() -> Iterator[None]:
    """In the block, the first SIGINT, SIGTERM or SIGHUP raises `KeyboardInterrupt`, and later ones are ignored."""

    def interrupt(*_: object) -> None:
        for number in _STOPPING:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    on_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, interrupt) for number in _STOPPING if on_main_thread}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
