"""Runs the benchmarks named on the command line, or all of them. Nothing else should be using the machine."""

import subprocess
import sys

for name in sys.argv[1:] or (
    "floors",
    "phoenix",
    "throughput",
    "responsiveness",
    "growth",
    "isolation",
    "neighbours",
    "views",
    "search",
    "evidence",
    "archive",
    "gate",
):
    print(f"\n== {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
