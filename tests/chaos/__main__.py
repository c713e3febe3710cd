"""`make chaos`: one part of the fault run for each seed, and then the totals."""

import argparse
import asyncio
import json
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

from tests.chaos.cluster import Layout
from tests.chaos.logs import unexpected_errors
from tests.chaos.run import Part


def run_part(seed, rounds):
    """Returns its result. The files of a part that fails, or whose servers logged an error, are kept."""
    folder, layout, began = Path(tempfile.mkdtemp(prefix=f"factbus-chaos-{seed}-")), Layout.of(seed), time.monotonic()
    print(f"Seed {seed}: {layout}. The servers' logs are in {folder}.")
    part = Part(folder, layout, seed=seed, announce=lambda name: print(f"{time.monotonic() - began:6.0f} s  {name}"))
    commit = subprocess.check_output(["git", "describe", "--always", "--dirty", "--exclude=*"], text=True).strip()
    result = {"seed": seed, "rounds": rounds, "commit": commit, "layout": str(layout), "passed": True}
    try:
        asyncio.run(part.upgrade(kills=2 * rounds))
        asyncio.run(part.run(rounds=rounds, longest_seconds=10))
    except Exception:
        traceback.print_exc()
        result["passed"] = False
    if errors := unexpected_errors(folder):
        part.counts["unexpected errors logged"] = len(errors)
        print(f"The servers logged errors. The first: {errors[0]}")
    elif result["passed"]:
        shutil.rmtree(folder)
    return result | {"seconds": round(time.monotonic() - began), "faults": part.faults, "counts": part.counts}


def print_totals(results):
    passed = [result for result in results if result["passed"]]
    faults, counts = (sum((Counter(result[key]) for result in passed), Counter()) for key in ("faults", "counts"))
    for name, count in [*sorted(faults.items()), ("faults in all", faults.total()), *counts.items()]:
        print(f"{name:<40}{count:>10,}")
    print(f"Every promise held in {len(passed)} of {len(results)} parts. The totals are of those.")
    for result in (it for it in results if not it["passed"]):
        print(f"Seed {result['seed']} failed at {result['commit']}, after {sum(result['faults'].values())} faults.")


parser = argparse.ArgumentParser(prog="make chaos ARGS=...")
parser.add_argument("--seeds", type=int, nargs="*", default=[1, 2, 3], help="a seed fixes the layout and the faults")
parser.add_argument("--rounds", type=int, default=3, help="how many times a part goes through its faults")
parser.add_argument("--results", type=Path, help="a file to add each part's result to, and to take the totals from")
options = parser.parse_args()

signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its servers are stopped too
results = []
for seed in options.seeds:
    results.append(run_part(seed, options.rounds))
    if options.results:
        with options.results.open("a") as file:
            print(json.dumps(results[-1]), file=file)
print_totals(list(map(json.loads, options.results.read_text().splitlines())) if options.results else results)
sys.exit(not all(result["passed"] for result in results))
