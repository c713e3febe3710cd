"""Pin a release: `python -m tests.releases.record NUMBER`, with that release installed, fills `tests/releases/NUMBER`.

The keys and tokens in the files were made for them, and guard nothing.
"""

import asyncio
import json
import lzma
import shutil
import sys
import tarfile
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from factbus import Client, CostSample, Event
from tests.releases import surface
from tests.releases.tour import printed_shapes
from tests.support.cli import run_cli
from tests.support.postgres import PostgresServer
from tests.support.receiver import Receiver
from tests.support.servers import Caller, ServerProcess

SUBSCRIPTIONS = "/v1/m/eventing/subscriptions"
# Their answers are about the moment of asking, not about what is stored.
MOMENTARY = {"/v1/events/stream", "/v1/ledger", "/v1/ledger/checkpoint", "/v1/ledger/export"}


async def record(out, scratch):
    data = scratch / "data"
    demo = await asyncio.create_subprocess_exec(sys.executable, "-m", "factbus", "demo", "--data", data, "--json")
    assert await demo.wait() == 0
    async with Receiver() as receiver:
        options = "--allow-endpoint", "127.0.0.1/32", "--retry-delays", "1h"
        with PostgresServer() as postgres:
            moved, database = shutil.copytree(data, scratch / "moved"), postgres.create_database()
            succeed("copy-database", database, "--data", moved)
            with ServerProcess(moved, *options, "--database", database) as server:
                await leave_deliveries_waiting(server, receiver, out / "postgres-answers.json.xz")
                succeed("backup", out / "postgres-backup.zip", "--include-key", "--data", moved, "--database", database)
        with ServerProcess(data, *options) as server:
            await leave_deliveries_waiting(server, receiver, out / "sqlite-answers.json.xz")
            assert server.terminate() == 0
            leave_events_in_spool(server, out / "spool.db", scratch)
        with tarfile.open(out / "sqlite-data.tar.xz", "w:xz") as archive:
            archive.add(data, ".")

        receiver.answers(200)
        with ServerProcess(data, *options) as server:
            async with Caller(server.url, server.owner_token) as owner:
                surface.write(out / "routes.tsv", surface.routes(await owner.ok("GET", "/openapi.json")))
                surface.write(out / "names.tsv", surface.names((await owner.get("/metrics")).text))
            shapes = asyncio.to_thread(printed_shapes, server.url, server.owner_token, data, scratch, receiver.url)
            surface.write(out / "printed.tsv", await shapes)
    surface.write(out / "commands.tsv", surface.commands())
    surface.write(out / "python.tsv", surface.python(scratch))


def succeed(*arguments):
    ran = run_cli(*arguments)
    assert ran.code == 0, ran.err


def cost(number):
    usage = {"input_tokens": 100, "output_tokens": 10, "cost_micro_usd": 150, "occurred_at": datetime.now(UTC)}
    sample = CostSample(provider_ref="anthropic", model_ref="claude-haiku-4-5", **usage)
    return Event.of(sample, id=f"pinned-{number}", source="gateway")


async def leave_deliveries_waiting(server, receiver, file):
    """One dead letter, two deliveries that wait for a retry, and two events that a paused subscription has not read."""
    async with Caller(server.url, server.owner_token) as owner:
        wanted = {"name": "waiting", "endpoint": receiver.url, "event_types": ["cost.sampled"]}
        subscription = await owner.ok("POST", SUBSCRIPTIONS, wanted)
        receiver.decides(lambda request: 400 if request.json()["ID"] == "pinned-1" else 503)
        with Client(server.url, server.owner_token, spool=server.data.with_suffix(".spool")) as client:
            client.publish_many(map(cost, (1, 2, 3)))
            while len(await attempted(owner, subscription)) < 3:
                await asyncio.sleep(0.1)
            await owner.ok("PATCH", f"{SUBSCRIPTIONS}/{subscription['id']}", {"enabled": False})
            client.publish_many(map(cost, (4, 5)))
        kept = {
            "at": datetime.now(UTC).isoformat(),
            "token": server.owner_token,
            "subscription": subscription,
            "checkpoint": (await owner.get("/v1/ledger/checkpoint")).text,
        }
        file.write_bytes(lzma.compress(json.dumps(kept | {"answers": await all_answers(owner)}).encode()))


async def attempted(owner, subscription):
    page = await owner.ok("GET", "/v1/m/eventing/deliveries", subscription=subscription["id"])
    return [it for it in page["items"] if it["attempts"] and it["status"] != "delivering"]


async def all_answers(owner):
    """What every route that lists something says, and every route that shows one of the things listed."""
    answers = {}
    for path, methods in (await owner.ok("GET", "/openapi.json"))["paths"].items():
        collection, has_id, rest = path.partition("/{id}")
        if "get" not in methods or not path.startswith("/v1/") or path in MOMENTARY or "{" in collection + rest:
            continue
        takes = {it["name"] for it in methods["get"].get("parameters", ())}
        if has_id:
            listed = (await owner.ok("GET", collection))["items"][:10]
            paths = [f"{collection}/{it.get('id') or it['execution_id']}{rest}" for it in listed]
        else:
            paths = [f"{path}?limit=1000" if "limit" in takes else path]
        for each in paths:
            if (answer := await owner.get(each)).is_success:
                answers[each] = answer.text.splitlines() if path == "/v1/ledger/records" else answer.json()
    return answers


def leave_events_in_spool(stopped_server, file, scratch):
    client = Client(stopped_server.url, stopped_server.owner_token, spool=scratch / "waiting.db")
    client.emit(cost(6))
    with client.execution(actor="agent:packer", id="spooled-run") as run, run.tool("scale.weigh", input={"parcel": 1}):
        pass
    assert client.close(timeout=0).waiting
    shutil.copy(scratch / "waiting.db", file)


if __name__ == "__main__":
    folder = Path(__file__).parent / sys.argv[1]
    folder.mkdir()
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(record(folder, Path(temporary)))
