"""The archive at a million costs, 20 to a session: its size, its speed, and what it costs intake and readers.

The log is loaded once, while nothing is due. Then the server restarts with everything due, and archives by itself:
at first undisturbed, and then while the last three tenths of the costs pour in.
"""

import sqlite3
import time
from contextlib import closing
from statistics import median

import msgspec

from benchmarks.harness import BATCH, encode_batches, factbus, report, scaled, scratch, send
from benchmarks.loads import STEPS_PER_RUN, costs_in_sessions, evidence_event
from benchmarks.processes import sampling_memory

TENTH = scaled(100_000)
RUNS_PER_TENTH = 3
UNDISTURBED = 0.5  # the share of the log that is archived before intake starts again
TABLES_SHOWN = 8
VIEWS = ("/v1/search?q=x", "/v1/executions", "/v1/m/finops/spend")

cost_event = costs_in_sessions(20)


def run_steps(run):
    return [evidence_event(run * STEPS_PER_RUN + step) for step in range(STEPS_PER_RUN)]


def tenth(number, runs):
    """Its requests, with a few runs spread among the costs. Adds those to `runs`."""
    bodies = encode_batches(TENTH, cost_event, start=number * TENTH)
    for place in range(RUNS_PER_TENTH):
        steps = run_steps(len(runs))
        bodies.insert(place * TENTH // BATCH // RUNS_PER_TENTH, msgspec.json.encode(steps))
        runs.append(steps[0]["execution_id"])
    return bodies


def get(server, path):
    return server.api.get(path).raise_for_status().json()


def wait_for_views(server):
    while any(get(server, view)["stale"] for view in VIEWS):
        pass


def archived(server):
    return get(server, "/v1/archive")["logs"][0]["archived"]


def restart(server, hot):
    server.terminate()
    server.options[-1] = hot
    server.start()


def measure_moving(server, count):
    """Records a second, until that many are archived."""
    began = time.perf_counter()  # The server starts within a second, which counts against it.
    with sampling_memory(server.process.pid) as memory:
        while (done := archived(server)) < count:
            time.sleep(0.25)
    rate, half = done / (time.perf_counter() - began), len(memory) // 2
    early, late = max(memory[: half or 1]), max(memory[half:])
    report("the server's most memory in the first half of archiving", early, unit="MB")
    report("and in the second", late, unit="MB")
    report("second / first", late / early, unit="times", at_most=1.2)
    return rate


def measure_disk(server, folder, events):
    """The server must have stopped. A table's bytes include its indexes."""
    in_files, in_data = (
        sum(each.stat().st_size for each in top.rglob("*") if each.is_file()) for top in (folder, server.data)
    )
    report(
        "disk for each event once archived, database included", (in_files + in_data) / events, unit="bytes", at_most=350
    )
    report("  in Parquet", in_files / events, unit="bytes")
    report("  in the database", in_data / events, unit="bytes")
    with closing(sqlite3.connect(server.data / "factbus.db")) as database:
        tables = database.execute(
            "SELECT tbl_name, sum(pgsize) FROM dbstat('main', 1) JOIN sqlite_schema USING (name)"
            " GROUP BY 1 ORDER BY 2 DESC"
        ).fetchall()[:TABLES_SHOWN]
    for table, size in [*tables, ("everything else", in_data - sum(size for _, size in tables))]:
        report(f"    {table}", size / events, unit="bytes")


def measure_opening(server, old_runs):
    """Each run is opened once, so that nothing of it is cached. The first of each kind warms the server."""
    new_runs = [run_steps(len(old_runs) + number) for number in range(len(old_runs))]
    send(server, map(msgspec.json.encode, new_runs))
    wait_for_views(server)

    def milliseconds(run):
        began = time.perf_counter()
        assert len(get(server, f"/v1/executions/{run}")["steps"]) == STEPS_PER_RUN
        return 1000 * (time.perf_counter() - began)

    pairs = [
        (milliseconds(old), milliseconds(new[0]["execution_id"])) for old, new in zip(old_runs, new_runs, strict=True)
    ]
    old, new = map(median, zip(*pairs[1:], strict=True))
    report("opening a recent run", new, unit="ms")
    report("opening an archived run", old, unit="ms")
    report("archived / recent", old / new, unit="times", at_most=5)


def main():
    with scratch() as folder, factbus("--archive", folder, "--hot", "30d") as server:
        runs = []
        seconds = sum(send(server, tenth(number, runs)) for number in range(5))
        baseline, last = ([body for number in some for body in tenth(number, runs)] for some in ((5, 6), (7, 8, 9)))
        wait_for_views(server)
        alone = send(server, baseline)
        intake = 7 * TENTH / (seconds + alone)
        report(f"intake of {7 * TENTH:,} costs", intake, unit="events/s")
        wait_for_views(server)

        restart(server, hot="1s")
        send(server, [msgspec.json.encode(run_steps(-1))])  # so that intake is as warm as it was before
        moving = measure_moving(server, UNDISTURBED * 7 * TENTH)
        report("archiving", moving, unit="events/s")
        report("archiving / intake", moving / intake, unit="times", at_least=1)

        before = archived(server)
        beside = send(server, last)
        report("intake of two tenths, alone", 2 * TENTH / alone, unit="events/s")
        report("intake of the next three, while archiving", 3 * TENTH / beside, unit="events/s")
        report("archiving meanwhile, in whole segments", (archived(server) - before) / beside, unit="events/s")
        report("intake while archiving / alone", (3 / beside) / (2 / alone), unit="times", at_least=0.7)

        wait_for_views(server)
        time.sleep(1)  # until the last of them is due
        while server.api.post("/v1/archive/run").raise_for_status().json()["has_more"]:
            pass
        events = archived(server)
        assert get(server, VIEWS[-1])["totals"]["calls"] == 10 * TENTH <= events
        server.terminate()
        measure_disk(server, folder, events)
        restart(server, hot="30d")
        measure_opening(server, runs)


if __name__ == "__main__":
    main()
