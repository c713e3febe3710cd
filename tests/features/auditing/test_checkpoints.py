import asyncio
import json
import os
import shutil
import subprocess
from base64 import b64decode, b64encode
from functools import partial
from pathlib import Path

import pytest
import rfc8785
import sqlalchemy as sa

from factbus.ledger.tables import signing_keys
from factbus.proofs.checkpoint import Checkpoint
from factbus.proofs.merkle import verify_consistency
from factbus.proofs.notes import Signer, VerifierKey
from tests.support.facts import an_event, eventually, unavailable

GO_LIBRARIES = Path("/usr/share/gocode")


async def checkpoint_of(caller):
    return Checkpoint.parse((await caller.get("/v1/ledger/checkpoint")).raise_for_status().text)


async def records_of(caller, **query):
    return (await caller.get("/v1/ledger/records", params=query)).raise_for_status().content.split(b"\n")[:-1]


@pytest.mark.one_database
async def test_go_accepts_our_checkpoints_and_proofs(auditor, owner):
    if not shutil.which("go") or not (GO_LIBRARIES / "src/golang.org/x/mod").is_dir():
        unavailable("Go and its x/mod are not here: apt install golang-go golang-golang-x-mod-dev")
    await auditor.publish(10)
    earlier = await checkpoint_of(owner)
    await auditor.publish(30)
    later = await checkpoint_of(owner)

    async def proof(kind, **query):
        return (await owner.ok("GET", f"/v1/ledger/proofs/{kind}", **query))["hashes"]

    records = [json.loads(line) for line in await records_of(owner)]
    headers = [{name: record[name] for name in record.keys() - {"salt", "payload"}} for record in records]
    given = {
        "Key": auditor.key,
        "Earlier": str(earlier),
        "Later": str(later),
        "Consistency": await proof("consistency", **{"from": earlier.size, "to": later.size}),
        "Headers": [b64encode(rfc8785.dumps(header)).decode() for header in headers],
        "Inclusions": [await proof("inclusion", seq=header["sequence"], size=later.size) for header in headers],
    }
    program = auditor.folder / "check"
    build = ["go", "build", "-o", program, Path(__file__).with_name("check_with_go.go")]
    subprocess.run(build, env=os.environ | {"GO111MODULE": "off", "GOPATH": str(GO_LIBRARIES)}, check=True)

    def go(given):
        return subprocess.run([program], input=json.dumps(given), capture_output=True, text=True)

    assert go(given).stdout == str(later.size)
    assert go(given | {"Headers": given["Headers"][::-1]}).returncode == 1


async def test_checkpoints_taken_while_the_log_grows_cover_what_was_accepted_and_agree(auditor, owner):
    async def publish_and_sign():
        [result] = await auditor.publish(1)
        checkpoint = await checkpoint_of(owner)
        assert checkpoint.size >= result["seq"]
        return checkpoint

    *earlier, last = sorted(await asyncio.gather(*(publish_and_sign() for _ in range(20))), key=lambda it: it.size)
    for checkpoint in earlier:
        checkpoint.note.verify([VerifierKey.parse(auditor.key)])
        proof = await owner.ok("GET", "/v1/ledger/proofs/consistency", **{"from": checkpoint.size, "to": last.size})
        verify_consistency(checkpoint.size, last.size, [*map(b64decode, proof["hashes"])], checkpoint.root, last.root)


async def test_a_checkpoint_is_recorded_each_minute_in_which_the_log_grew_otherwise(server, auditor, owner, clock):
    busy = await server.tenant("busy")

    async def recorded(caller, count):
        clock.advance(seconds=61)
        return len(await caller.events("ledger.checkpointed")) >= count

    await eventually(lambda: recorded(owner, 1))
    for _ in range(2):  # The busy tenant's checkpoints show that two more rounds have passed.
        so_far = len(await busy.events("ledger.checkpointed"))
        await busy.publish(an_event())
        await eventually(partial(recorded, busy, so_far + 1))
    [event] = await owner.events("ledger.checkpointed")
    checkpoint = Checkpoint.parse(event["Payload"]["note"])
    checkpoint.note.verify([VerifierKey.parse(auditor.key)])
    assert checkpoint.size == event["Seq"] - 1


@pytest.mark.one_database
async def test_each_tenant_has_its_own_origin_and_key(server, auditor):
    key = await (await server.tenant("Acme")).ok("GET", "/v1/ledger/key")
    assert key["origin"] == f"factbus/{server.services.store.installation_id}/Acme/1"
    assert VerifierKey.parse(key["verifier_key"]).public_key != VerifierKey.parse(auditor.key).public_key


@pytest.mark.one_database
async def test_a_reader_gets_only_the_header_of_what_they_may_not_read(server, owner):
    [edge, _] = await owner.publish(an_event("edge.observed"), an_event())
    lines = await records_of(await server.caller("viewer"), from_seq=edge["seq"], limit=2)
    assert ["payload" in json.loads(line) for line in lines] == [False, True]
    assert await records_of(owner, from_seq=1000) == []


@pytest.mark.one_database
async def test_the_ledger_needs_its_permissions(server):
    producer, editor = await server.caller("producer"), await server.caller("editor")
    for path in (
        "",
        "/key",
        "/checkpoint",
        "/records",
        "/export",
        "/proofs/inclusion?seq=1",
        "/proofs/consistency?from=1",
    ):
        assert (await producer.get(f"/v1/ledger{path}")).status_code == 403
    for path in ("rotate-key", "accept-restore?unnoticed=true"):
        assert (await editor.post(f"/v1/ledger/{path}")).status_code == 403


async def test_a_wrong_request_names_its_field(owner):
    for request, field in {
        "proofs/inclusion": "seq",
        "proofs/inclusion?seq=0": "seq",
        "proofs/inclusion?seq=2&size=1": "seq",
        "proofs/inclusion?seq=1&size=999": "size",
        f"proofs/inclusion?seq={10**30}": "seq",
        "proofs/consistency?from=999": "from",
        "proofs/consistency?from=1&to=999": "to",
        "records?limit=1001": "limit",
        "export?from_seq=5&to_seq=4": "to_seq",
        "export?since=2026-08-23T10:00:00": "since",
        "export?since=2026-08-23&until=2026-08-23": "until",
        "export?actor=": "actor",
    }.items():
        answer = await owner.get(f"/v1/ledger/{request}")
        assert (answer.status_code, answer.json()["error"]["field"]) == (400, field), request


async def test_a_holder_of_the_first_key_follows_two_rotations(server, auditor, owner, cli):
    before = (await auditor.export()).rename(auditor.folder / "before.zip")
    second = (await cli("ledger", "rotate-key")).out.strip()
    await auditor.publish(2)
    third = (await cli("ledger", "rotate-key")).out.strip()
    await server.restart()

    assert (await auditor.verified()).signed_by == third
    assert (await server.owner.ok("GET", "/v1/ledger/key"))["earlier_keys"] == [auditor.key, second]
    unknown = await cli("verify", before, "--key", third)
    assert (unknown.code, "unknown key" in unknown.out) == (3, True)
    recorded = [event["Payload"] for event in await server.owner.events("admin.recorded")]
    assert [it["details"]["verifier_key"] for it in recorded if it["action"] == "signing_key.rotated"] == [
        second,
        third,
    ]

    store = server.services.store
    retired, stored = await store.read(lambda tx: tx.scalars(sa.select(signing_keys.c.seed).order_by("number")))
    key = VerifierKey.parse(third)
    assert retired is None
    assert all(Signer(key.name, stored[at : at + 32]).key != key for at in range(len(stored) - 31))


@pytest.mark.one_database
async def test_the_commands_print_what_the_routes_answer(auditor, owner, cli):
    await owner.publish(an_event(ModelRef="line\u2028break\x85"), an_event())
    checkpoint = await checkpoint_of(owner)
    assert (await cli("ledger", "key")).out == f"{auditor.key}\n"
    assert (await cli("ledger", "checkpoint")).out == str(checkpoint)
    assert (await cli("ledger", "status", "--json")).json["size"] == checkpoint.size
    assert (await cli("ledger", "records")).out.encode().split(b"\n")[:-1] == await records_of(owner)
    inclusion = await owner.ok("GET", "/v1/ledger/proofs/inclusion", seq=2)
    assert (await cli("ledger", "inclusion", 2)).out.split() == inclusion["hashes"]
    consistency = await owner.ok("GET", "/v1/ledger/proofs/consistency", **{"from": 1})
    assert (await cli("ledger", "consistency", 1, "--json")).json == {"from": 1, "to": checkpoint.size} | consistency
