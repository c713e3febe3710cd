"""Runs the command line once for each line of input, which names the call before which SIGKILL ends it."""

import os
import signal
import sys
from itertools import count
from pkgutil import resolve_name
from unittest import mock

import factbus.features.keys.cli  # noqa: F401 - loaded once, and not in each child
from factbus.cli import main


def run_until(target, number):
    real, calls = resolve_name(target), count(1)

    def call(*arguments, **options):
        if next(calls) == int(number):
            os.kill(os.getpid(), signal.SIGKILL)
        return real(*arguments, **options)

    with mock.patch(target, call):
        os._exit(main(sys.argv[1:]))


if __name__ == "__main__":
    for line in sys.stdin:
        if not (child := os.fork()):
            run_until(*line.split())
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
