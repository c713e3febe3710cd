"""Spans, beside Arize Phoenix on SQLite.

Phoenix is installed once, in `.venv/phoenix`. It listens on every address, so both servers run in a network namespace
that has only loopback. It gets a new home, and an environment that holds nothing else.
"""

import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import httpx

from benchmarks import loads
from benchmarks.floors import send_spans, serving
from benchmarks.harness import SCALE, medians, report, scratch, send
from benchmarks.processes import pss_megabytes

PACKAGES = ("arize-phoenix==20.26.1", "opentelemetry-sdk<1.46")
ENVIRONMENT = Path(".venv/phoenix").absolute()
EXPORTS = max(int(12 * SCALE), 1)
EXPORTS_TO_PHOENIX = max(int(3 * SCALE), 1)  # fewer, since it takes much longer over each
SPANS_PER_EXPORT = loads.RUNS_PER_EXPORT * loads.SPANS_PER_RUN

_URL = "http://127.0.0.1:6006"
_ISOLATED = ("unshare", "--user", "--map-root-user", "--net")
_LONGEST_WAIT_SECONDS = 300


def why_not() -> str | None:
    """Install Phoenix if it is missing. Returns what keeps it from running here, if anything does."""
    if not (shutil.which("unshare") and shutil.which("ip")):
        return "it needs Linux's `unshare` and `ip`"
    if subprocess.run([*_ISOLATED, "ip", "link", "set", "lo", "up"], check=False).returncode:
        return "this machine allows no network namespace"
    if not (installed := ENVIRONMENT / "installed").exists() or installed.read_text().split() != [*PACKAGES]:
        subprocess.run([sys.executable, "-m", "venv", "--clear", ENVIRONMENT], check=True)
        if subprocess.run([ENVIRONMENT / "bin/pip", "install", "--quiet", *PACKAGES], check=False).returncode:
            return "it could not be installed"
        installed.write_text("\n".join(PACKAGES))
    return None


@contextmanager
def phoenix() -> Iterator[SimpleNamespace]:
    with scratch() as home, (home / "log").open("wb") as log:
        command = [ENVIRONMENT / "bin/phoenix", "serve"]
        process = subprocess.Popen(command, env={"HOME": str(home)}, cwd=home, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
            while not _is_ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"Phoenix did not start: {(home / 'log').read_text()[-4000:]}")
                time.sleep(0.2)
            yield SimpleNamespace(url=_URL, headers={}, pid=process.pid, database=home / ".phoenix/phoenix.db")
        finally:
            process.kill()
            process.wait()


def _is_ready() -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"{_URL}/readyz", trust_env=False).is_success
    return False


def into_phoenix(server: SimpleNamespace, exports: list[bytes]) -> dict[str, float]:
    """Spans a second, until they are answered and until they are in its database."""

    def stored() -> int:
        with closing(sqlite3.connect(f"file:{server.database}?mode=ro", uri=True, timeout=60)) as database:
            return int(database.execute("SELECT count(*) FROM spans").fetchone()[0])

    spans = len(exports) * SPANS_PER_EXPORT
    wanted, began = stored() + spans, time.perf_counter()
    answered = send(server, exports, path="/v1/traces", content_type="application/x-protobuf")
    while stored() < wanted:
        assert time.perf_counter() < began + _LONGEST_WAIT_SECONDS, f"Phoenix stored {stored():,} of {wanted:,}."
        time.sleep(0.05)
    return {"answered": spans / answered, "stored": spans / (time.perf_counter() - began)}


def compare() -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("This network namespace has more than loopback, so Phoenix was not run.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    starts = count(1, EXPORTS)

    def into_factbus() -> float:
        exports, began = loads.span_exports(EXPORTS, start=next(starts)), time.perf_counter()
        send_spans(ours, exports)
        return EXPORTS * SPANS_PER_EXPORT / (time.perf_counter() - began)

    with phoenix() as theirs, serving(None) as ours:
        into_factbus()
        into_phoenix(theirs, loads.span_exports(1))
        found = medians(
            factbus=into_factbus,
            phoenix=lambda: into_phoenix(theirs, loads.span_exports(EXPORTS_TO_PHOENIX, start=next(starts))),
        )
        memory = pss_megabytes(ours.process.pid), pss_megabytes(theirs.pid)
    print("Phoenix answers before it stores. It keeps whole spans, messages included, which factbus does not.")
    report("factbus, until spend counts the spans", found["factbus"], unit="a second")
    report("Phoenix, until it has answered", found["phoenix answered"], unit="a second")
    report("Phoenix, until the spans are in its database", found["phoenix stored"], unit="a second")
    report("factbus / Phoenix, stored", found["factbus"] / found["phoenix stored"], unit="times")
    report("Memory (PSS) afterwards, factbus", memory[0], unit="MB")
    report("Memory (PSS) afterwards, Phoenix", memory[1], unit="MB")


if __name__ == "__main__":
    if "--isolated" in sys.argv:
        compare()
    elif reason := why_not():
        print(f"Phoenix was skipped: {reason}.")
    else:
        again = [*_ISOLATED, sys.executable, "-m", "benchmarks.phoenix", "--isolated"]
        sys.exit(subprocess.run(again, check=False).returncode)
