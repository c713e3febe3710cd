import asyncio
import csv
import io
import json
import os
import signal
import sys
from functools import partial
from subprocess import PIPE

import pytest

from tests.support.facts import an_event

pytestmark = pytest.mark.one_database


async def test_events_shows_the_latest_unless_told_where_to_begin(cli, owner):
    await owner.publish(*(an_event(id=f"e{n}") for n in range(5)), an_event("edge.observed", source="db"))

    async def ids(*options):
        return [event["ID"] for event in (await cli("events", "--type", "cost.*", "--json", *options)).json]

    assert await ids("--limit", 2) == ["e3", "e4"]
    assert await ids("--limit", 2, "--from-seq", 1) == ["e0", "e1"]
    assert len(await ids("--limit", 2, "--all", "--since", "2026-08")) == 5
    assert await ids("--until", "2026-08-23") == []

    table = await cli("events", "--limit", 2)
    assert "claude-sonnet-4-5, 1,200 in, 300 out, $0.0081" in table.out
    assert "--all" in table.err
    [row] = csv.DictReader(io.StringIO((await cli("events", "--source", "db", "--csv")).out))
    assert json.loads(row["Payload"])["ResourceRef"] == "billing.invoices"
    assert "Did you mean cost.sampled" in (await cli("tail", "--type", "cost.sample")).err


async def test_tail_prints_the_last_few_then_follows_and_stops_quietly(server, tmp_path):
    await server.owner.publish(*(an_event(id=name) for name in "abc"))
    environment = os.environ | {"FACTBUS_URL": server.url, "FACTBUS_TOKEN": server.owner_token}
    command = [sys.executable, "-m", "factbus", "tail", "--type", "cost.sampled", "-n", "1", "--json"]
    hear_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    interrupted = await asyncio.create_subprocess_exec(
        *command, env=environment, stdout=PIPE, stderr=PIPE, preexec_fn=hear_ctrl_c
    )
    unread, unheard = os.pipe()
    os.close(unread)
    cut_off = await asyncio.create_subprocess_exec(*command, env=environment, stdout=unheard, stderr=PIPE)
    os.close(unheard)
    try:
        assert json.loads(await interrupted.stdout.readline())["ID"] == "c"
        await server.owner.publish(an_event("edge.observed"), an_event(id="d"))
        assert json.loads(await interrupted.stdout.readline())["ID"] == "d"
    finally:
        interrupted.send_signal(signal.SIGINT)
    for process, status in ((interrupted, 130), (cut_off, 141)):
        _, said = await process.communicate()
        assert (process.returncode, said) == (status, b"Following the log. Ctrl-C stops.\n")
