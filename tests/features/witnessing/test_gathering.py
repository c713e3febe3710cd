"""A server and its witnesses."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
from datetime import datetime
from pathlib import Path
from zipfile import ZipFile

import pytest

from factbus.errors import InvalidError
from factbus.features.auditing import checkpointing
from factbus.features.witnessing import asking
from factbus.proofs.cosignatures import Cosigner
from factbus.proofs.notes import Signer
from factbus.server.settings import Settings
from tests.support.facts import an_event, eventually, unavailable

GO_LIBRARIES = Path("/usr/share/gocode")


@pytest.fixture(autouse=True)
def nothing_happens_unasked(monkeypatch):
    """However slow the machine, no log grows by itself and no request times out."""
    monkeypatch.setattr(checkpointing, "RECORD_SECONDS", 10**6)
    monkeypatch.setattr(asking, "ANSWER_SECONDS", 10**6)


async def log_key(caller):
    return (await caller.ok("GET", "/v1/ledger/key"))["verifier_key"]


async def rounds_until(clock, look):
    async def after_a_round():
        clock.advance(seconds=5)
        await asyncio.sleep(0.2)
        return await look()

    return await eventually(after_a_round)


async def cosigned(clock, caller, *witnesses):
    """Wait until these have cosigned the whole log, and return its size."""

    async def size():
        answer = await caller.ok("GET", "/v1/ledger/witnesses")
        sizes = {each["key"]: each["size"] for each in answer["witnesses"]}
        return all(sizes[str(each.key)] == answer["size"] for each in witnesses) and answer["size"]

    return await rounds_until(clock, size)


async def findings(caller):
    found = (event["Payload"] for event in await caller.events("finding.reported"))
    return [(each["Kind"], each["Severity"], each["Title"]) for each in found]


async def test_exports_say_who_witnessed_how_much_while_one_witness_fails(
    server, clock, cli, visit, start_witness, tmp_path
):
    key, export = await log_key(server.owner), tmp_path / "export.zip"
    one, two = start_witness("one", key), start_witness("two", key)
    await server.restart(witness=(one.option, two.option))
    await server.owner.publish(*(an_event() for _ in range(20)))
    early = await cosigned(clock, server.owner, one, two)
    assert (await cli("ledger", "checkpoint", "--witnessed")).out.count("\n— ") == 3

    two.stop()
    clock.advance(minutes=10)
    await cli("ledger", "rotate-key")
    await cosigned(clock, server.owner, one)
    assert (await findings(server.owner), (await cli("ledger", "checkpoint")).out.count("\n— one ")) == ([], 1)
    clock.advance(minutes=5)
    await rounds_until(clock, lambda: findings(server.owner))
    await server.restart()
    late = await cosigned(clock, server.owner, one)
    title = "The witness two has fallen behind. It cannot be reached"
    assert await findings(server.owner) == [("witness_behind", "medium", title)]
    assert (await cli("ledger", "witnesses")).code == 1
    page = await (await visit(server.owner_token)).read("/console/ledger")
    assert f"It cannot be reached. {early} of {late}" in page

    async def verify(*options, **selection):
        export.write_bytes((await server.owner.get("/v1/ledger/export", params=selection)).content)
        pins = ["--key", key, "--witness", one.state / "witness.vkey", "--witness", two.key]
        return (await cli("verify", export, *pins, "--json", *options)).json

    assert (await verify())["contents"]["quorum"]["last_seq"] == early
    assert (await verify("--quorum", 1))["contents"]["quorum"]["last_seq"] >= late
    assert (await verify(from_seq=early + 1))["verdict"] == "unanchored"
    assert [each["size"] for each in (await verify(to_seq=5))["contents"]["witnessed"]] == [early, early]

    two.start(key)
    await cosigned(clock, server.owner, one, two)
    assert (await cli("ledger", "witnesses")).code == 0
    await server.restart(witness=())
    assert (await verify(to_seq=late))["contents"]["quorum"]["last_seq"] == late


@pytest.mark.one_database
async def test_go_and_the_report_agree_on_a_cosignature(server, clock, cli, start_witness, tmp_path):
    if not shutil.which("go") or not (GO_LIBRARIES / "src/golang.org/x/mod").is_dir():
        unavailable("Go and its x/mod are not here: apt install golang-go golang-golang-x-mod-dev")
    key, export, page = await log_key(server.owner), tmp_path / "export.zip", tmp_path / "report.html"
    witness = start_witness("auditor.example", key)
    await server.restart(witness=(witness.option,))
    await server.owner.publish(*(an_event() for _ in range(10)))
    await cosigned(clock, server.owner, witness)
    witness.stop()
    await server.owner.publish(*(an_event() for _ in range(7)))
    await cli("export", export)
    with ZipFile(export) as zipped:
        [given] = json.loads(zipped.read("manifest.json"))["witnessed"]
        given |= {"key": key, "later": zipped.read("checkpoint").decode()}
    build = ["go", "build", "-o", tmp_path / "check", Path(__file__).with_name("check_cosignatures.go")]
    subprocess.run(build, env=os.environ | {"GO111MODULE": "off", "GOPATH": str(GO_LIBRARIES)}, check=True)

    def go(given):
        return subprocess.run([tmp_path / "check"], input=json.dumps(given), capture_output=True, text=True)

    ran = await cli("verify", export, "--key", key, "--witness", witness.key, "--json", "--html", page)
    size, time = (
        ran.json["contents"]["quorum"]["last_seq"],
        datetime.fromisoformat(ran.json["contents"]["quorum"]["time"]),
    )
    assert go(given).stdout == f"{size} {time.timestamp():.0f}"
    assert go(given | {"witness": str(Cosigner("auditor.example", bytes(32)).key)}).returncode == 1
    text = " ".join(page.read_text().split())
    assert f"records 1 to {size} by {time.day} {time:%B %Y at %H:%M:%S}" in text
    assert f"No witness has cosigned the records after {size}" in text
    assert "operator's word" not in text
    await cli("verify", export, "--key", key, "--html", page)
    assert "operator's word" in page.read_text()


@pytest.mark.one_database
async def test_each_tenant_has_its_own_witnesses_and_a_silent_one_delays_nobody(server, clock, start_witness):
    acme, key = await server.tenant("acme"), await log_key(server.owner)
    shared, private = start_witness("shared", key), start_witness("private", await log_key(acme))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        never = f"http://127.0.0.1:{silent.getsockname()[1]}={Cosigner('silent', bytes(32)).key}"
        await server.restart(witness=(never, shared.option, f"acme={private.option}"))
        for _ in range(2):
            await server.owner.publish(an_event())
            await cosigned(clock, server.owner, shared)
            await cosigned(clock, acme, private)
        [(kind, _, title)] = await rounds_until(clock, lambda: findings(acme))
        assert (kind, "shared refuses to cosign. It does not know this log" in title) == ("witness_refused", True)
        listed = (await server.owner.ok("GET", "/v1/ledger/witnesses"))["witnesses"]
        assert [(each["name"], each["problem"]) for each in listed] == [("silent", None), ("shared", None)]
        shared.start(key, await log_key(acme))
        await cosigned(clock, acme, shared)


@pytest.mark.one_database
async def test_a_restore_that_the_server_missed_is_refused_until_the_witness_is_given_the_new_key(
    server, clock, cli, start_witness, tmp_path
):
    key, export = await log_key(server.owner), tmp_path / "export.zip"
    witness = start_witness("w", key)
    await server.stop()
    shutil.copytree(server.data, tmp_path / "snapshot")
    await server.restart(witness=(witness.option,))
    await server.owner.publish(*(an_event() for _ in range(30)))
    await cosigned(clock, server.owner, witness)
    await server.stop()
    shutil.rmtree(server.data)
    shutil.copytree(tmp_path / "snapshot", server.data)
    await server.restart()

    async def next_finding(count):
        async def rest():
            return (await findings(server.owner))[count:]

        [(_, severity, title)] = await rounds_until(clock, rest)
        return severity, title.partition(". It ")[2]

    assert await next_finding(0) == ("critical", "has cosigned more records than the log now has")
    await server.owner.publish(*(an_event() for _ in range(60)))
    assert await next_finding(1) == ("critical", "has cosigned another history of this log")
    assert "each witness's operator" in (await cli("ledger", "accept-restore", "--unnoticed")).out
    assert "since its restore" in (await next_finding(2))[1]
    await cli("export", export)
    assert (await cli("verify", export, "--key", key, "--witness", witness.key)).code == 3

    witness.start(key, await log_key(server.owner))
    await cosigned(clock, server.owner, witness)
    await cli("export", export)
    ran = await cli("verify", export, "--key", key, "--witness", witness.key)
    assert (ran.code, "only since the last restore" in ran.out) == (0, True)


@pytest.mark.one_database
async def test_a_cosignature_by_another_key_is_not_kept(server, clock, cli, start_witness):
    witness = start_witness("w", await log_key(server.owner))
    await server.restart(witness=(f"{witness.url}/={Cosigner('w', bytes(32)).key}",))
    [(_, _, title)] = await rounds_until(clock, lambda: findings(server.owner))
    assert "does not cosign with the key in --witness" in title
    assert "No witness has cosigned" in (await cli("ledger", "checkpoint", "--witnessed")).err


def test_a_wrong_witness_option_is_explained():
    key = Cosigner("w", bytes(32)).key
    for options, words in [
        (["https://w.example"], "is not URL=VKEY"),
        ([f"w.example={key}"], "is not URL=VKEY"),
        ([f"https://w.example={Signer('log', bytes(32)).key}"], "a log's key"),
        ([f"https://w.example={str(key)[:-4]}"], "not a witness's key"),
        ([f"https://a.example={key}", f"https://b.example={key}"], "one key twice"),
    ]:
        with pytest.raises(InvalidError, match=words):
            Settings(witness=tuple(options)).check()
