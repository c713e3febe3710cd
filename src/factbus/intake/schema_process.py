"""Running a costly schema in a child process: the validator holds the interpreter, and cannot be interrupted.

A tenant has one child at work at a time. A child is killed by its own timer when a check takes too long, and ends
when its server does. Requests and answers are lines of JSON.
"""

import atexit
import os
import signal
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from queue import Empty, Full, Queue
from threading import Lock
from typing import Any

import msgspec

from factbus.errors import InvalidError, UnavailableError
from factbus.intake.tenant_schema import TenantSchema

MAX_CPU_SECONDS = 2.0

_NICENESS = 10
_idle: Queue[subprocess.Popen[bytes]] = Queue(maxsize=2)
_turns: dict[str, Lock] = defaultdict(Lock)


class CostlyCheckError(Exception):
    """The event's check must not run on the event loop. Admit it again in a thread."""


def problem_in_child(tenant: str, document: Any, payload: Any, path: str) -> InvalidError | None:
    """As `TenantSchema.problem`. At the path `schema`, what is wrong with the schema itself. This blocks."""
    request = msgspec.json.encode([MAX_CPU_SECONDS, msgspec.json.encode(document).decode(), payload, path])
    with _turns[tenant]:
        child = _idle_or_new_child()
        if not (answer := _ask(child, request)):
            _end(child)
            if child.returncode != -signal.SIGPROF:
                raise UnavailableError("The process that checks schemas has ended.", hint="Send the request again.")
            message = f"Checking {path} took over {MAX_CPU_SECONDS:g} seconds."
            hint = "In the schema, anchor patterns with ^, and use maxLength in place of a large count."
            return InvalidError(message, field=path, hint=hint, code="schema_too_slow")
        try:
            _idle.put_nowait(child)
        except Full:
            _end(child)
    problem = msgspec.json.decode(answer)
    return InvalidError(**problem) if problem else None


def _idle_or_new_child() -> subprocess.Popen[bytes]:
    try:
        return _idle.get_nowait()
    except Empty:
        # In a group of its own, so that Ctrl-C lets the server finish the request. In a session of its own, Linux
        # would ignore its niceness.
        command = [sys.executable, "-P", "-m", __name__]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0)


def _ask(child: subprocess.Popen[bytes], request: bytes) -> bytes:
    """Empty if the child has ended."""
    pipes: Any = child
    try:
        pipes.stdin.write(request + b"\n")
        pipes.stdin.flush()
    except BrokenPipeError:
        return b""
    return bytes(pipes.stdout.readline())


def _end(child: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), child:  # which closes its pipes, and waits
        pass


@atexit.register
def _end_idle_children() -> None:
    while not _idle.empty():
        _end(_idle.get())


@lru_cache(maxsize=2)
def _compiled(document: str) -> TenantSchema:
    return TenantSchema(msgspec.json.decode(document))


def _serve() -> None:
    os.nice(_NICENESS)
    for line in sys.stdin.buffer:
        seconds, document, payload, path = msgspec.json.decode(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            schema = _compiled(document)
            problem = None if path == "schema" else schema.problem(payload, path)
        except InvalidError as error:
            problem = error
        sys.stdout.buffer.write(msgspec.json.encode(problem and problem.describe()) + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
